package main

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/bench/internal/report"
)

const (
	snapshotRate               = 1000
	lateP99      report.Metric = "p99 of the last tenth, ms"
)

func snapshotPlan(l *lab) plan {
	const held, free = "snapshot held", "no snapshot"
	span := l.span(10 * time.Minute)
	return plan{
		title:   report.Sprintf("%d a second with a snapshot held open for %s", snapshotRate, span),
		columns: []report.Metric{p99, lateP99, p50, slowest, offered},
		charted: []report.Metric{p99},
		entrants: []entrant{
			{held, dispatcher, l.streamFor(span, true)},
			// Two minutes take in autovacuum's cycle.
			{free, dispatcher, l.streamFor(l.span(2*time.Minute), false)},
		},
		targets: []report.Target{
			// Keeping up: the load was really offered, and no backlog had grown by the end.
			{Metric: offered, Of: held, Must: 0.98 * snapshotRate},
			{Metric: lateP99, Of: held, AtMost: true, Must: 1000},
			{Metric: p99, Of: held, Against: free, AtMost: true, Aim: 1.1},
		},
	}
}

func (l *lab) streamFor(span time.Duration, hold bool) measure {
	count := int(span.Seconds() * snapshotRate)
	body := func(ctx context.Context, v *live) (report.Figures, error) {
		var figures report.Figures
		stream := func() error {
			delays, reached, err := v.stream(ctx, count, snapshotRate)
			if err == nil {
				figures = latencyFigures(delays, reached)
				figures[lateP99] = quantile(delays[count*9/10:], 0.99)
			}
			return err
		}
		var err error
		if hold {
			err = v.db.holdingSnapshot(ctx, stream)
		} else {
			err = stream()
		}
		return figures, err
	}
	return func(ctx context.Context, c contender) (report.Figures, error) {
		return l.live(ctx, c, session{messages: count, body: body})
	}
}

// holdingSnapshot keeps dead rows from being removed during work, as a long report does.
func (db *database) holdingSnapshot(ctx context.Context, work func() error) error {
	return pgx.BeginTxFunc(ctx, db.pool, pgx.TxOptions{IsoLevel: pgx.RepeatableRead}, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `SELECT pg_current_snapshot()`); err != nil {
			return err
		}
		return work()
	})
}
