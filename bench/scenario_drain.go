package main

import (
	"github.com/outbox-dispatcher/dispatcher/bench/internal/report"
)

// drainMessages is the usual backlog.
const drainMessages = 200_000

func drainPlan(l *lab) plan {
	count := l.rows(drainMessages)
	return plan{
		title:    report.Sprintf("Drain %d webhooks of 500 bytes", count),
		rounds:   headlineRounds,
		columns:  drainColumns,
		charted:  []report.Metric{rate, peakRSS, walBytes},
		entrants: each(l.drain(backlog{count: count}), dispatcher, released, riverQueue, loop, ceiling),
		targets: []report.Target{
			{Metric: rate, Of: dispatcher.name, Against: released.name, Must: 1.15},
			{Metric: rate, Of: dispatcher.name, Against: riverQueue.name, Aim: 2.5},
			{Metric: rate, Of: released.name, Against: riverQueue.name},
			{Metric: rate, Of: dispatcher.name, Against: loop.name, Must: 4},
			{Metric: rate, Of: dispatcher.name, Against: ceiling.name, Aim: 0.85},
			{Metric: peakRSS, Of: dispatcher.name, AtMost: true, Must: 100},
			{Metric: peakRSS, Of: dispatcher.name, Against: riverQueue.name, AtMost: true, Must: 0.5, Aim: 0.25},
			{Metric: walBytes, Of: dispatcher.name, Against: riverQueue.name, AtMost: true, Must: 0.6, Aim: 0.4},
		},
	}
}
