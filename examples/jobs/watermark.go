package main

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// Rows commit out of order, so settle must be longer than any transaction that writes orders.
const (
	settle    = 5 * time.Minute
	batchSize = 1000
)

type order struct {
	ID, Cents int64
	UpdatedAt time.Time
}

// orderFacts copies new and changed orders. It needs no period: it goes on from its watermark.
func orderFacts(ctx context.Context, db *pgx.Conn, _ string) (total int, err error) {
	for n := batchSize; n == batchSize && err == nil; total += n {
		err = pgx.BeginFunc(ctx, db, func(tx pgx.Tx) (err error) {
			n, err = copyBatch(ctx, tx)
			return err
		})
	}
	return total, err
}

// copyBatch commits its position with its work. Concurrent runs take turns at the lock.
func copyBatch(ctx context.Context, tx pgx.Tx) (int, error) {
	var last order
	err := tx.QueryRow(ctx, `SELECT last_at, last_id::bigint FROM outbox.lock_watermark('order-facts')`).Scan(&last.UpdatedAt, &last.ID)
	if err != nil {
		return 0, err
	}
	rows, _ := tx.Query(ctx, `
		SELECT id, cents, updated_at FROM orders
		WHERE (updated_at, id) > ($1, $2) AND updated_at < now() - $3::interval
		ORDER BY updated_at, id LIMIT $4`, last.UpdatedAt, last.ID, settle, batchSize)
	orders, err := pgx.CollectRows(rows, pgx.RowToStructByPos[order])
	if err != nil || len(orders) == 0 {
		return 0, err
	}
	var batch pgx.Batch
	for _, last = range orders {
		batch.Queue(`
			INSERT INTO order_facts (order_id, cents) VALUES ($1, $2)
			ON CONFLICT (order_id) DO UPDATE SET cents = excluded.cents`, last.ID, last.Cents)
	}
	batch.Queue(`SELECT outbox.advance_watermark('order-facts', $1, $2::bigint)`, last.UpdatedAt, last.ID)
	return len(orders), tx.SendBatch(ctx, &batch).Close()
}
