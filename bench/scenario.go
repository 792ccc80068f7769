package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"slices"

	"github.com/outbox-dispatcher/dispatcher/bench/internal/report"
)

// scenarios are run in this order. Each is in a file, scenario_NAME.go.
var scenarios = []scenario{
	{"drain", drainPlan},
	{"slow", slowPlan},
	{"trickle-2", sparseTricklePlan},
	{"trickle-200", denseTricklePlan},
	{"bulk-email", bulkEmailPlan},
	{"producers", producersPlan},
	{"producers-live", liveProducersPlan},
	{"fan-out", fanOutPlan},
	{"idle", idlePlan},
	{"fleet", fleetPlan},
	{"history", historyPlan},
	{"backlog", backlogPlan},
	{"snapshot", snapshotPlan},
	{"providers", providersPlan},
	{"processes", processesPlan},
	{"limits", limitsPlan},
	{"sources", sourcesPlan},
	{"isolation", isolationPlan},
	{"tenants", tenantsPlan},
	{"claim", claimPlan},
	{"rate", ratePlan},
	{"operate", operatePlan},
	{"search", searchPlan},
}

// A scenario has this many rounds unless -runs is given. The headline
// scenarios judge ratios that are close to 1, and so need more.
const usualRounds, headlineRounds = 3, 5

type scenario struct {
	name string
	// plan only describes the work: the help calls it with an unopened lab.
	plan func(*lab) plan
}

type plan struct {
	title            string
	rounds           int // usualRounds if 0
	columns, charted []report.Metric
	entrants         []entrant
	targets          []report.Target
}

// entrant is a row of a scenario's table: a contender under some conditions.
type entrant struct {
	name      string
	contender contender
	measure   measure
}

// measure makes one run, from preparation to clean-up.
type measure func(context.Context, contender) (report.Figures, error)

// each enters several contenders under the same conditions.
func each(m measure, contenders ...contender) (entrants []entrant) {
	for _, c := range contenders {
		entrants = append(entrants, entrant{c.name, c, m})
	}
	return entrants
}

// enters reports whether a contender runs in any of the chosen scenarios.
func (l *lab) enters(c contender) bool {
	return l.admits(c) && slices.ContainsFunc(l.scenarios, func(s scenario) bool {
		return slices.ContainsFunc(s.plan(l).entrants, func(e entrant) bool { return e.contender.name == c.name })
	})
}

func (l *lab) play(ctx context.Context, s scenario) (report.Result, error) {
	p := s.plan(l)
	entrants := slices.DeleteFunc(p.entrants, func(e entrant) bool { return !l.admits(e.contender) })
	l.rounds = cmp.Or(l.runs, p.rounds, usualRounds)
	result := report.Result{Name: s.name, Title: p.title, Rounds: l.rounds, Columns: p.columns, Charted: p.charted}
	for _, e := range entrants {
		result.Rows = append(result.Rows, report.Row{Name: e.name, Ours: e.contender.name == dispatcher.name})
	}
	for l.round = range l.rounds {
		for turn := range entrants {
			// Each round starts one further on, so that nobody always goes first.
			i := (l.round + turn) % len(entrants)
			e := entrants[i]
			label := fmt.Sprintf("%s, %s, run %d of %d", s.name, e.name, l.round+1, l.rounds)
			figures, err := e.measure(ctx, e.contender)
			if err != nil {
				return result, fmt.Errorf("%s: %w", label, err)
			}
			log.Printf("%s: %s %s", label, report.Number(figures[p.columns[0]]), p.columns[0])
			result.Rows[i].Runs = append(result.Rows[i].Runs, figures)
		}
	}
	result.Judge(p.targets)
	return result, nil
}
