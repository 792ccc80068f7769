package report

import (
	"strings"
	"testing"
)

func TestTargetsAreJudgedOnRatiosWithinARound(t *testing.T) {
	r := Result{Columns: []Metric{"rate"}, Rows: []Row{
		{Name: "a", Runs: []Figures{{"rate": 2000}, {"rate": 9000}, {"rate": 4000}}},
		{Name: "b", Runs: []Figures{{"rate": 1000}, {"rate": 3000}, {"rate": 4000}}},
	}}
	r.Judge([]Target{
		{Metric: "rate", Of: "a", Against: "b", Must: 1.7, Aim: 2.5},
		{Metric: "rate", Of: "a", AtMost: true, Must: 3000},
		{Metric: "rate", Of: "a", Against: "absent", Must: 1},
	})
	got := r.Markdown()
	for _, want := range []string{
		"| a | 4,000 |",
		"| rate: a ÷ b | 2.00 | ≥ 1.7: met | ≥ 2.5: **missed** |",
		"| rate: a | 4,000 | ≤ 3000: **missed** |  |",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("no %q in\n%s", want, got)
		}
	}
	if strings.Contains(got, "absent") {
		t.Errorf("a row that did not run was judged:\n%s", got)
	}
}
