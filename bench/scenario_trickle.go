package main

import (
	"context"
	"errors"
	"time"

	"github.com/outbox-dispatcher/dispatcher/bench/internal/hook"
	"github.com/outbox-dispatcher/dispatcher/bench/internal/report"
	"github.com/outbox-dispatcher/dispatcher/internal/duration"
)

const (
	insertP50    report.Metric = "insert p50, ms"
	postgresEach report.Metric = "PostgreSQL CPU ms/message"
	senderEach   report.Metric = "contender CPU ms/message"
)

func sparseTricklePlan(l *lab) plan {
	return l.tricklePlan(2, 20*time.Second, []report.Target{
		{Metric: p50, Of: dispatcher.name, Against: riverQueue.name, AtMost: true, Must: 1.6, Aim: 1},
		{Metric: p50, Of: released.name, Against: riverQueue.name},
	})
}

func denseTricklePlan(l *lab) plan {
	return l.tricklePlan(200, 10*time.Second, []report.Target{
		{Metric: p50, Of: dispatcher.name, Against: riverQueue.name, AtMost: true, Must: 1.3, Aim: 0.9},
		{Metric: p50, Of: released.name, Against: riverQueue.name},
		{Metric: postgresEach, Of: dispatcher.name, Against: riverQueue.name, AtMost: true, Must: 1.3, Aim: 0.8},
		{Metric: postgresEach, Of: released.name, Against: riverQueue.name},
	})
}

// trickle is a run of webhooks that arrive at random. Only the last stage is measured.
type trickle struct {
	// history is delivered and analysed first. On empty tables PostgreSQL would
	// cache plans that no server in production has.
	history int
	// burst opens the producers' connections, and prepares their statements.
	burst int
	// leadIn brings the contender to the state that this rate keeps it in.
	leadIn, measured []time.Duration
	// tail is the time that the last results get to be recorded in. Asking the
	// database instead would add to its CPU time.
	tail time.Duration
}

func (l *lab) tricklePlan(perSecond int, full time.Duration, targets []report.Target) plan {
	span := l.span(full)
	run := func(ctx context.Context, c contender) (report.Figures, error) {
		random := l.random()
		t := trickle{
			history: l.rows(10_000), burst: l.rows(10 * producerConnections),
			leadIn: arrivals(random, perSecond, l.span(3*time.Second)), measured: arrivals(random, perSecond, span),
			tail: l.span(300 * time.Millisecond),
		}
		return l.live(ctx, c, session{
			messages: 1 + t.history + t.burst + len(t.leadIn) + len(t.measured),
			body: func(ctx context.Context, v *live) (report.Figures, error) {
				if err := t.warmUp(ctx, c, v); err != nil {
					return nil, err
				}
				return t.measure(ctx, l, v)
			},
		})
	}
	return plan{
		title:    report.Sprintf("From the start of the insert to receipt, at random, %d a second for %s", perSecond, span),
		rounds:   headlineRounds,
		columns:  []report.Metric{p50, p99, insertP50, postgresEach, senderEach, walBytes},
		charted:  []report.Metric{p50, postgresEach},
		entrants: each(run, dispatcher, released, riverQueue),
		targets:  targets,
	}
}

func (t trickle) warmUp(ctx context.Context, c contender, v *live) error {
	if err := v.checkWaking(ctx, c.store.channel); err != nil {
		return err
	}
	if err := c.store.load(ctx, v.db, v.db.take(t.history), hook.BodySQL); err != nil {
		return err
	}
	if _, err := v.offer(ctx, make([]time.Duration, t.burst)); err != nil {
		return err
	}
	if err := v.fleet.awaitRecorded(ctx, c, v.db, v.receiver, v.db.next); err != nil {
		return err
	}
	if err := v.db.settle(ctx); err != nil {
		return err
	}
	_, err := v.offer(ctx, t.leadIn)
	return err
}

func (t trickle) measure(ctx context.Context, l *lab, v *live) (report.Figures, error) {
	before, metersErr := l.readMeters(ctx, v.db)
	senderBefore, _, costErr := v.fleet.cost()
	if err := errors.Join(metersErr, costErr); err != nil {
		return nil, err
	}
	inserts, err := v.offer(ctx, t.measured)
	if err != nil {
		return nil, err
	}
	if err := v.fleet.awaitArrivals(ctx, v.receiver, v.db.next); err != nil {
		return nil, err
	}
	if !duration.Sleep(ctx, t.tail) {
		return nil, ctx.Err()
	}
	after, metersErr := l.readMeters(ctx, v.db)
	senderAfter, _, costErr := v.fleet.cost()

	var delays, commits []float64
	for _, in := range inserts {
		delays = append(delays, milliseconds(v.receiver.Arrival(in.n).Sub(in.began)))
		commits = append(commits, milliseconds(in.committed.Sub(in.began)))
	}
	count := float64(len(inserts))
	return report.Figures{
		p50: quantile(delays, 0.5), p99: quantile(delays, 0.99), insertP50: quantile(commits, 0.5),
		postgresEach: 1000 * (after.postgresCPU - before.postgresCPU) / count,
		senderEach:   1000 * (senderAfter - senderBefore) / count,
		walBytes:     float64(after.wal-before.wal) / count,
	}, errors.Join(metersErr, costErr)
}
