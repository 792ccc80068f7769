package main

import (
	"github.com/outbox-dispatcher/dispatcher/bench/internal/report"
)

func backlogPlan(l *lab) plan {
	const large, usual = "tenfold backlog", "usual backlog"
	count := l.rows(drainMessages)
	return plan{
		title:   report.Sprintf("Drain %d webhooks, against %d", 10*count, count),
		columns: drainColumns,
		charted: []report.Metric{rate, peakRSS},
		entrants: []entrant{
			{large, dispatcher, l.drain(backlog{count: 10 * count})},
			{usual, dispatcher, l.drain(backlog{count: count})},
		},
		targets: []report.Target{
			{Metric: rate, Of: large, Against: usual, Must: 0.9},
			// The same memory, give or take the collector's timing.
			{Metric: peakRSS, Of: large, Against: usual, AtMost: true, Must: 1.1},
		},
	}
}
