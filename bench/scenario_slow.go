package main

import (
	"time"

	"github.com/outbox-dispatcher/dispatcher/bench/internal/report"
)

const slowReply = 100 * time.Millisecond

// The loop sits this out: it would need a connection for each request in flight.
func slowPlan(l *lab) plan {
	b := backlog{count: l.rows(drainMessages), delay: slowReply, inFlight: 1000}
	return plan{
		title:    report.Sprintf("Drain %d webhooks to a receiver that takes %s, %d in flight", b.count, b.delay, b.inFlight),
		columns:  drainColumns,
		charted:  []report.Metric{rate},
		entrants: each(l.drain(b), dispatcher, riverQueue, ceiling),
		targets: []report.Target{
			{Metric: rate, Of: dispatcher.name, Against: ceiling.name, Must: 0.9, Aim: 0.97},
			{Metric: rate, Of: dispatcher.name, Against: riverQueue.name},
		},
	}
}
