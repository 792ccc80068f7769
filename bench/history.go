package main

import (
	"context"
	"log"
	"runtime"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/outbox-dispatcher/dispatcher/bench/internal/hook"
	"github.com/outbox-dispatcher/dispatcher/bench/internal/report"
)

const historyRows = 5_000_000

// withHistory returns the dispatcher's database with a long history of sent
// webhooks. It is built once and shared, so callers take their numbers from it,
// leave nothing pending and do not drop it.
func (l *lab) withHistory(ctx context.Context) (*database, error) {
	if l.history != nil {
		return l.history, nil
	}
	db, err := l.newDatabase(ctx, dispatcher)
	if err != nil {
		return nil, err
	}
	l.history = db
	total, start := l.rows(historyRows), time.Now()
	log.Print(report.Sprintf("inserting %d finished rows", total))

	const chunk = 100_000
	group, filling := errgroup.WithContext(ctx)
	group.SetLimit(min(runtime.NumCPU(), 8))
	for db.next < total {
		b := db.take(min(chunk, total-db.next))
		group.Go(func() error {
			return pgx.BeginFunc(filling, db.pool, func(tx pgx.Tx) error { return insertFinished(filling, tx, b, total) })
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	log.Printf("inserted them in %s", time.Since(start).Round(time.Second))
	return db, nil
}

// insertFinished writes rows as a first successful attempt leaves them, over
// the last week so that retention has nothing to erase.
func insertFinished(ctx context.Context, tx pgx.Tx, b batch, total int) error {
	// The triggers would only check these rows and queue none of them.
	if _, err := tx.Exec(ctx, `SET LOCAL session_replication_role = replica`); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, `
		INSERT INTO outbox.messages
			(dedupe_key, destination, payload, state, attempts, created_at, sent_at, finished_at, delivery_at, delivery_ms, delivery_status)
		SELECT `+hook.KeySQL+`, $3, (`+hook.BodySQL+`)::json, 'sent', 1, at, at, at, at, 2, 204
		FROM `+numbersSQL+`, LATERAL (SELECT now() - interval '7 days' * (1 - n / $4::float8) AS at) t`, b.first, b.count, destinationName, total)
	return err
}
