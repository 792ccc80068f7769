package report

import (
	"fmt"
	"strings"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// Sprintf formats with thousands separated.
func Sprintf(format string, args ...any) string {
	return message.NewPrinter(language.English).Sprintf(format, args...)
}

// Number formats a figure to a precision that suits its size.
func Number(value float64) string {
	switch {
	case value >= 100:
		return Sprintf("%.0f", value)
	case value >= 10:
		return Sprintf("%.1f", value)
	default:
		return Sprintf("%.2f", value)
	}
}

// Heading says how and where the figures were taken.
func (r *Report) Heading() string {
	text := fmt.Sprintf("`%s`\n\n- %s, %s\n- PostgreSQL %s: %s\n- %s\n- Figures are medians of interleaved rounds, and ratios the median of each round's ratio.\n",
		r.Command, r.Hardware, r.Go, r.PostgreSQL, r.Settings, r.Tuning)
	if r.Scale != 1 {
		text += fmt.Sprintf("- **At scale %g. The targets are set for scale 1.**\n", r.Scale)
	}
	return text
}

// Markdown is the scenario's figures and its targets, a table each.
func (r *Result) Markdown() string {
	var b strings.Builder
	line := func(cells ...string) { b.WriteString("| " + strings.Join(cells, " | ") + " |\n") }

	fmt.Fprintf(&b, "\n### %s: %s\n\nRounds: %d.\n\n", r.Name, r.Title, r.Rounds)
	head := []string{""}
	for _, metric := range r.Columns {
		head = append(head, string(metric))
	}
	line(head...)
	b.WriteString("|---|" + strings.Repeat("--:|", len(r.Columns)) + "\n")
	for _, row := range r.Rows {
		cells := make([]string, len(head))
		cells[0] = row.Name
		for i, metric := range r.Columns {
			if value, ok := row.Median[metric]; ok {
				cells[i+1] = Number(value)
			}
		}
		line(cells...)
	}

	if len(r.Verdicts) > 0 {
		b.WriteString("\n| Target | Result | Must | Aim |\n|---|--:|---|---|\n")
	}
	for _, v := range r.Verdicts {
		label := fmt.Sprintf("%s: %s", v.Metric, v.Of)
		if v.Against != "" {
			label += " ÷ " + v.Against
		}
		line(label, Number(v.Value), v.cell(v.Must, v.MustMet), v.cell(v.Aim, v.AimMet))
	}
	return b.String()
}

func (t Target) cell(bound float64, met *bool) string {
	if met == nil {
		return ""
	}
	sign, word := "≥", "**missed**"
	if t.AtMost {
		sign = "≤"
	}
	if *met {
		word = "met"
	}
	return fmt.Sprintf("%s %g: %s", sign, bound, word)
}
