package dashboard

import (
	"fmt"
	"strings"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

// span is a stretch of time that the charts can show.
type span struct {
	Name, Label, Half, Per string
	length, step           time.Duration
}

var spans = []span{
	{"15m", "15 min", "7½ min", "10 seconds", 15 * time.Minute, outbox.ActivityBucket},
	{"1h", "1 h", "30 min", "minute", time.Hour, time.Minute},
	{"24h", "24 h", "12 h", "20 minutes", outbox.ActivitySpan, 20 * time.Minute},
}

// chart is drawn in a box one unit wide for each step and 100 high, which the
// page stretches. Its labels are HTML, so that they keep their size on a phone.
type chart struct {
	Label     string
	Span      span
	Top, Half int64
	Columns   []column
	// Line and Area are SVG paths.
	Line, Area string
}

// column is one step: its tooltip, and the heights of its stacked bars.
type column struct {
	Tip           string
	Sent, NotSent float64
}

func newChart(label string, s span, highest int64) chart {
	for scale := int64(1); ; scale *= 10 {
		for _, half := range []int64{1, 2, 3, 4, 5} {
			if 2*half*scale >= highest {
				return chart{Label: label, Span: s, Top: 2 * half * scale, Half: half * scale}
			}
		}
	}
}

// height is rounded, but a count above zero always gets a bar that can be seen.
func (c chart) height(n int64) float64 {
	if n == 0 {
		return 0
	}
	return max(1, float64(n*100/c.Top))
}

func clock(t time.Time) string { return t.UTC().Format(time.TimeOnly) + " UTC" }

func throughputChart(s span, points []outbox.Point) chart {
	var highest int64
	for _, p := range points {
		highest = max(highest, p.Sent+p.NotSent)
	}
	c := newChart("Messages settled per "+s.Per, s, highest)
	for _, p := range points {
		sent, notSent := c.height(p.Sent), c.height(p.NotSent)
		c.Columns = append(c.Columns, column{
			Tip:  fmt.Sprintf("%s: %s sent, %s not sent", clock(p.At), number(p.Sent), number(p.NotSent)),
			Sent: sent, NotSent: notSent,
		})
	}
	return c
}

// backlogChart leaves a gap where no daemon took a sample.
func backlogChart(s span, points []outbox.Point) chart {
	var highest int64
	for _, p := range points {
		if p.Backlog != nil {
			highest = max(highest, *p.Backlog)
		}
	}
	c := newChart("Messages due or in flight", s, highest)
	var line, area strings.Builder
	for x, p := range points {
		if p.Backlog == nil {
			c.Columns = append(c.Columns, column{Tip: clock(p.At) + ": no sample"})
			continue
		}
		c.Columns = append(c.Columns, column{Tip: clock(p.At) + ": " + number(*p.Backlog)})
		y := c.height(*p.Backlog)
		if x == 0 || points[x-1].Backlog == nil {
			fmt.Fprintf(&line, "M%d %g", x, y)
			fmt.Fprintf(&area, "M%d 0V%g", x, y)
		}
		segment := fmt.Sprintf("L%d.5 %g", x, y)
		line.WriteString(segment)
		area.WriteString(segment)
		if x == len(points)-1 || points[x+1].Backlog == nil {
			fmt.Fprintf(&line, "H%d", x+1)
			fmt.Fprintf(&area, "H%dV0Z", x+1)
		}
	}
	c.Line, c.Area = line.String(), area.String()
	return c
}
