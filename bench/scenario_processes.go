package main

import (
	"github.com/outbox-dispatcher/dispatcher/bench/internal/report"
)

func processesPlan(l *lab) plan {
	const (
		one, two, four = "1 process", "2 processes", "4 processes"
		inFlight       = 100
	)
	count := l.rows(10_000)
	run := func(processes int) measure {
		return l.drain(backlog{count: count * processes, delay: slowReply, inFlight: inFlight, processes: processes})
	}
	return plan{
		title:    report.Sprintf("Processes with %d webhooks and %d in flight each, to a receiver that takes %s", count, inFlight, slowReply),
		columns:  drainColumns,
		charted:  []report.Metric{rate},
		entrants: []entrant{{one, dispatcher, run(1)}, {two, dispatcher, run(2)}, {four, dispatcher, run(4)}},
		targets:  []report.Target{{Metric: rate, Of: two, Against: one}, {Metric: rate, Of: four, Against: one}},
	}
}
