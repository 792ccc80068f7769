package report

import (
	"fmt"
	"html"
	"strings"
)

const (
	chartWidth = 760
	margin     = 20
	barsAt     = 190
	longestBar = 480
	rowHeight  = 24
)

// The chart brings its own background, so it reads even where the page's theme
// differs from the system's.
const chartStyle = `<style>
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.title { font-size: 15px; font-weight: 600 }
.note { fill: #59636e }
.page { fill: #ffffff } .ours { fill: #0969da } .other { fill: #9aa4af }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .note { fill: #9198a1 }
  .page { fill: #0d1117 } .ours { fill: #4493f8 } .other { fill: #59636e }
}
</style>
`

// Chart is an SVG with a panel of bars for each charted metric of each scenario.
func (r *Report) Chart() []byte {
	var b strings.Builder
	y := 0
	for _, result := range r.Results {
		y += 36
		text(&b, margin, y, `class="title"`, result.Title)
		for _, metric := range result.Charted {
			y = panel(&b, y, result.Rows, metric)
		}
	}
	y += 32
	text(&b, margin, y, `class="note"`, r.Hardware+", PostgreSQL "+r.PostgreSQL)
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img">
<title>Benchmark results</title>
%[3]s<rect class="page" width="%[1]d" height="%[2]d" rx="8"/>
%[4]s</svg>
`, chartWidth, y+margin, chartStyle, b.String())
}

// panel draws below y, and returns where it ended.
func panel(b *strings.Builder, y int, rows []Row, metric Metric) int {
	var largest float64
	for _, row := range rows {
		largest = max(largest, row.Median[metric])
	}
	if largest == 0 {
		return y
	}
	y += 28
	text(b, barsAt, y, `class="note"`, string(metric))
	for _, row := range rows {
		value, ok := row.Median[metric]
		if !ok {
			continue
		}
		y += rowHeight
		class, width := "other", max(1, int(value/largest*longestBar))
		if row.Ours {
			class = "ours"
		}
		text(b, barsAt-10, y, `text-anchor="end"`, row.Name)
		fmt.Fprintf(b, `<rect class="%s" x="%d" y="%d" width="%d" height="17" rx="2"/>`+"\n", class, barsAt, y-13, width)
		text(b, barsAt+width+8, y, "", Number(value))
	}
	return y
}

func text(b *strings.Builder, x, y int, attributes, content string) {
	fmt.Fprintf(b, `<text x="%d" y="%d" %s>%s</text>`+"\n", x, y, attributes, html.EscapeString(content))
}
