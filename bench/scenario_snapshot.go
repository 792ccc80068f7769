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
	laterP99     report.Metric = "p99 two minutes later, ms"
)

func snapshotPlan(l *lab) plan {
	const held, free = "snapshot held", "no snapshot"
	// Two minutes take in autovacuum's cycle.
	span, cycle := l.span(10*time.Minute), l.span(2*time.Minute)
	return plan{
		title:   report.Sprintf("%d a second with a snapshot held open for %s", snapshotRate, span),
		columns: []report.Metric{p99, lateP99, laterP99, p50, slowest, offered},
		charted: []report.Metric{p99},
		entrants: []entrant{
			{held, dispatcher, l.streamUnderSnapshot(span, cycle)},
			{free, dispatcher, l.streamFreely(cycle)},
		},
		targets: []report.Target{
			// Keeping up: the load was really offered, and no backlog had grown by the end.
			{Metric: offered, Of: held, Must: 0.98 * snapshotRate},
			{Metric: lateP99, Of: held, AtMost: true, Must: 1000},
			{Metric: p99, Of: held, Against: free, AtMost: true, Aim: 1.1},
		},
	}
}

func (l *lab) streamFreely(span time.Duration) measure {
	return func(ctx context.Context, c contender) (report.Figures, error) {
		return l.live(ctx, c, session{messages: messagesIn(span), body: func(ctx context.Context, v *live) (report.Figures, error) {
			return v.streamFor(ctx, span)
		}})
	}
}

// streamUnderSnapshot goes on after the snapshot ends, to see whether the speed returns.
func (l *lab) streamUnderSnapshot(span, afterwards time.Duration) measure {
	body := func(ctx context.Context, v *live) (figures report.Figures, _ error) {
		if err := v.db.holdingSnapshot(ctx, func() (err error) {
			figures, err = v.streamFor(ctx, span)
			return err
		}); err != nil {
			return nil, err
		}
		later, err := v.streamFor(ctx, afterwards)
		figures[laterP99] = later[lateP99]
		return figures, err
	}
	return func(ctx context.Context, c contender) (report.Figures, error) {
		return l.live(ctx, c, session{messages: messagesIn(span) + messagesIn(afterwards), body: body})
	}
}

func messagesIn(span time.Duration) int { return int(span.Seconds() * snapshotRate) }

func (v *live) streamFor(ctx context.Context, span time.Duration) (report.Figures, error) {
	delays, reached, err := v.stream(ctx, messagesIn(span), snapshotRate)
	if err != nil {
		return nil, err
	}
	figures := latencyFigures(delays, reached)
	figures[lateP99] = quantile(delays[len(delays)*9/10:], 0.99)
	return figures, nil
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
