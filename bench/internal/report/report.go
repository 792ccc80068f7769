// Package report turns measurements into medians and verdicts, and writes them
// as Markdown, JSON and a chart.
package report

import (
	"slices"
)

// Metric names a figure, with its unit.
type Metric string

// Figures are what one run measured.
type Figures map[Metric]float64

// Report is one invocation's results.
type Report struct {
	Command    string   `json:"command"`
	Hardware   string   `json:"hardware"`
	Go         string   `json:"go"`
	PostgreSQL string   `json:"postgresql"`
	Settings   string   `json:"postgresql_settings"`
	Tuning     string   `json:"tuning"`
	Scale      float64  `json:"scale"`
	Results    []Result `json:"scenarios"`
}

// Result is one scenario's.
type Result struct {
	Name     string    `json:"name"`
	Title    string    `json:"title"`
	Rounds   int       `json:"rounds"`
	Columns  []Metric  `json:"-"`
	Charted  []Metric  `json:"-"`
	Rows     []Row     `json:"rows"`
	Verdicts []Verdict `json:"targets"`
}

// Row is one entrant's runs, in order.
type Row struct {
	Name string `json:"name"`
	// Ours marks the dispatcher's rows, which the chart picks out.
	Ours   bool      `json:"-"`
	Median Figures   `json:"median"`
	Runs   []Figures `json:"runs"`
}

// Target is a bound on the figure of the row Of or, with Against, on its ratio
// to that row's. A bound of zero is none.
type Target struct {
	Metric  Metric  `json:"metric"`
	Of      string  `json:"of"`
	Against string  `json:"against,omitempty"`
	AtMost  bool    `json:"at_most"`
	Must    float64 `json:"must,omitempty"`
	Aim     float64 `json:"aim,omitempty"`
}

// Verdict is a target and how it went. A bound that is not set has no answer.
type Verdict struct {
	Target
	Value   float64 `json:"value"`
	MustMet *bool   `json:"must_met,omitempty"`
	AimMet  *bool   `json:"aim_met,omitempty"`
}

// Judge fills in the medians, and a verdict for each target whose rows ran.
// Ratios are taken within each round, so that a machine's drift cancels out.
func (r *Result) Judge(targets []Target) {
	series := map[string]map[Metric][]float64{}
	for i, row := range r.Rows {
		values := map[Metric][]float64{}
		for _, run := range row.Runs {
			for metric, value := range run {
				values[metric] = append(values[metric], value)
			}
		}
		series[row.Name] = values
		r.Rows[i].Median = Figures{}
		for metric := range values {
			r.Rows[i].Median[metric] = median(values[metric])
		}
	}
	for _, t := range targets {
		values := series[t.Of][t.Metric]
		if t.Against != "" {
			values = ratios(values, series[t.Against][t.Metric])
		}
		if len(values) > 0 {
			value := median(values)
			r.Verdicts = append(r.Verdicts, Verdict{t, value, t.meets(value, t.Must), t.meets(value, t.Aim)})
		}
	}
}

func (t Target) meets(value, bound float64) *bool {
	switch {
	case bound == 0:
		return nil
	case t.AtMost:
		return new(value <= bound)
	default:
		return new(value >= bound)
	}
}

func ratios(of, against []float64) (each []float64) {
	for i := range min(len(of), len(against)) {
		if against[i] != 0 {
			each = append(each, of[i]/against[i])
		}
	}
	return each
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
