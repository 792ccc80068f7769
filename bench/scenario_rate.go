package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/outbox-dispatcher/dispatcher/bench/internal/hook"
	"github.com/outbox-dispatcher/dispatcher/bench/internal/receiver"
	"github.com/outbox-dispatcher/dispatcher/bench/internal/report"
)

const busiestSecond report.Metric = "most in one second"

func ratePlan(l *lab) plan {
	const processes, perSecond = 3, 20
	count := max(2*perSecond, l.rows(30*perSecond))
	limited := dispatcher.with(fmt.Sprintf(`destinations:
  %s: {type: webhook, rate: %d, url: "${WEBHOOK_URL}", secret: "${WEBHOOK_SECRET}"}`, destinationName, perSecond))

	run := func(ctx context.Context, c contender) (report.Figures, error) {
		db, err := l.newDatabase(ctx, c)
		if err != nil {
			return nil, err
		}
		defer l.drop(ctx, db)
		r, err := receiver.Start(ctx, 0, count, 0)
		if err != nil {
			return nil, err
		}
		defer r.Close()
		j := job{batch: db.take(count), databaseURL: db.url, to: destination{"webhook", r.URL(), r.Secret()}}
		if err := c.store.load(ctx, db, j.batch, hook.BodySQL); err != nil {
			return nil, err
		}
		if _, err := l.timeDrain(ctx, c, db, j, processes, r); err != nil {
			return nil, err
		}
		arrivals := make([]time.Time, count)
		for n := range arrivals {
			arrivals[n] = r.Arrival(n)
		}
		return paceFigures(arrivals), nil
	}
	return plan{
		title:    report.Sprintf("%d processes at rate %d, with %d webhooks", processes, perSecond, count),
		columns:  []report.Metric{rate, busiestSecond},
		entrants: each(run, limited),
		targets: []report.Target{
			{Metric: rate, Of: dispatcher.name, Must: 0.9 * perSecond},
			{Metric: rate, Of: dispatcher.name, AtMost: true, Must: 1.1 * perSecond},
		},
	}
}

func paceFigures(arrivals []time.Time) report.Figures {
	slices.SortFunc(arrivals, time.Time.Compare)
	most, first := 0, 0
	for i, at := range arrivals {
		for at.Sub(arrivals[first]) >= time.Second {
			first++
		}
		most = max(most, i-first+1)
	}
	last := len(arrivals) - 1
	return report.Figures{rate: float64(last) / arrivals[last].Sub(arrivals[0]).Seconds(), busiestSecond: float64(most)}
}
