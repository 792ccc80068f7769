package main

import (
	"context"
	"time"

	"github.com/outbox-dispatcher/dispatcher/bench/internal/report"
)

func steadyPlan(l *lab) plan {
	const perSecond = 200
	span := l.span(30 * time.Second)
	count := int(span.Seconds() * perSecond)
	run := func(ctx context.Context, c contender) (report.Figures, error) {
		return l.live(ctx, c, session{messages: count, body: func(ctx context.Context, v *live) (report.Figures, error) {
			delays, reached, err := v.stream(ctx, count, perSecond)
			if err != nil {
				return nil, err
			}
			return latencyFigures(delays, reached), nil
		}})
	}
	return plan{
		title:    report.Sprintf("Commit to receipt at %d a second for %s", perSecond, span),
		columns:  []report.Metric{p99, p50, slowest, offered},
		charted:  []report.Metric{p99},
		entrants: each(run, dispatcher, riverQueue, loop),
		targets:  []report.Target{{Metric: p99, Of: dispatcher.name, AtMost: true, Must: 30, Aim: 10}},
	}
}
