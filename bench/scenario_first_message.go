package main

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/outbox-dispatcher/dispatcher/bench/internal/report"
	"github.com/outbox-dispatcher/dispatcher/internal/duration"
)

func firstMessagePlan(l *lab) plan {
	const wait report.Metric = "commit to receipt, ms"
	span := l.span(time.Minute)
	body := func(ctx context.Context, v *live) (report.Figures, error) {
		// The extra part keeps the commit from falling in step with a poll.
		if !duration.Sleep(ctx, span+rand.N(time.Second)) {
			return nil, ctx.Err()
		}
		delays, _, err := v.stream(ctx, 1, 1000)
		if err != nil {
			return nil, err
		}
		return report.Figures{wait: delays[0]}, nil
	}
	run := func(ctx context.Context, c contender) (report.Figures, error) {
		return l.live(ctx, c, session{messages: 1, body: body})
	}
	return plan{
		title:    report.Sprintf("The first message after %s idle", span),
		columns:  []report.Metric{wait},
		charted:  []report.Metric{wait},
		entrants: each(run, dispatcher, riverQueue),
		targets:  []report.Target{{Metric: wait, Of: dispatcher.name, AtMost: true, Must: 300, Aim: 100}},
	}
}
