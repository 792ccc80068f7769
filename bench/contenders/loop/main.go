// Command loop is the usual hand-written outbox: each worker locks one row with
// SKIP LOCKED, sends it, marks it and commits.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/outbox-dispatcher/dispatcher/bench/internal/hook"
)

const pollInterval = 100 * time.Millisecond

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	workers := flag.Int("workers", 1, "workers, each with a connection")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	client, err := hook.NewClient(*workers)
	if err != nil {
		return err
	}
	group, working := errgroup.WithContext(ctx)
	for range *workers {
		group.Go(func() error { return work(working, client) })
	}
	if err := group.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

func work(ctx context.Context, client *hook.Client) error {
	conn, err := pgx.Connect(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(ctx) }()
	for {
		err := pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error { return sendOne(ctx, tx, client) })
		if errors.Is(err, pgx.ErrNoRows) {
			time.Sleep(pollInterval)
		} else if err != nil {
			return err
		}
	}
}

func sendOne(ctx context.Context, tx pgx.Tx, client *hook.Client) error {
	var (
		id   int64
		key  string
		body []byte
	)
	err := tx.QueryRow(ctx, `
		SELECT id, dedupe_key, payload FROM bare_outbox
		WHERE sent_at IS NULL ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED`).Scan(&id, &key, &body)
	if err != nil {
		return err
	}
	if err := client.Send(ctx, key, body); err != nil {
		return err
	}
	_, err = tx.Exec(ctx, `UPDATE bare_outbox SET sent_at = now() WHERE id = $1`, id)
	return err
}
