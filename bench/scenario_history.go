package main

import (
	"context"

	"github.com/outbox-dispatcher/dispatcher/bench/internal/report"
)

func historyPlan(l *lab) plan {
	const long, none = "with history", "no history"
	b := backlog{count: l.rows(drainMessages)}
	afterHistory := func(ctx context.Context, c contender) (report.Figures, error) {
		db, err := l.withHistory(ctx)
		if err != nil {
			return nil, err
		}
		figures, err := l.drainWebhooks(ctx, c, db, b)
		if err != nil {
			return nil, err
		}
		// Otherwise autovacuum would do this during somebody else's run.
		return figures, db.settle(ctx)
	}
	return plan{
		title:    report.Sprintf("Drain %d webhooks behind %d finished rows", b.count, l.rows(historyRows)),
		columns:  drainColumns,
		charted:  []report.Metric{rate},
		entrants: []entrant{{long, dispatcher, afterHistory}, {none, dispatcher, l.drain(b)}},
		targets:  []report.Target{{Metric: rate, Of: long, Against: none, Must: 0.85, Aim: 1}},
	}
}
