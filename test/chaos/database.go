//go:build unix

package main

import (
	"context"
	"errors"
	"os"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/duration"
	"github.com/outbox-dispatcher/dispatcher/internal/localpg"
)

// database is the primary of the moment. It suffers one fault at a time.
type database struct {
	primary atomic.Pointer[localpg.Server]
}

// startDatabase allows either rings or a prepared transaction. No producer rings where one could be prepared.
func startDatabase(ctx context.Context, rings bool) (*database, error) {
	prepared := "1"
	if rings {
		prepared = "0"
	}
	server, err := localpg.Start(ctx, localpg.Options{Progress: os.Stderr, Settings: map[string]string{"max_prepared_transactions": prepared}})
	if err != nil {
		return nil, err
	}
	db := &database{}
	db.primary.Store(server)
	return db, nil
}

func (db *database) url() string { return db.primary.Load().URL() }

func (db *database) stop() { _ = db.primary.Load().Stop() }

func (db *database) crash(ctx context.Context, down time.Duration) error {
	server := db.primary.Load()
	if err := server.Crash(); err != nil {
		return err
	}
	duration.Sleep(ctx, down)
	return server.Restart(ctx)
}

// failOver works under a synchronous standby for a while, crashes the primary
// and promotes the standby.
func (db *database) failOver(ctx context.Context, together time.Duration) error {
	old := db.primary.Load()
	standby, err := old.StartStandby(ctx)
	if err != nil {
		return err
	}
	duration.Sleep(ctx, together)
	if err := errors.Join(db.awaitStandby(ctx), old.Crash()); err != nil {
		return errors.Join(err, standby.Stop())
	}
	// Clients meet a read-only server until the promotion ends.
	db.primary.Store(standby)
	return errors.Join(standby.Promote(ctx), old.Stop())
}

// detach makes a backup of a standby: it has every commit so far, and gets no more.
func (db *database) detach(ctx context.Context, standby *localpg.Server) error {
	if err := db.awaitStandby(ctx); err != nil {
		return err
	}
	for _, sql := range []string{"ALTER SYSTEM RESET synchronous_standby_names", "SELECT pg_reload_conf()"} {
		if err := execute(ctx, db.url(), sql); err != nil {
			return err
		}
	}
	return standby.Promote(ctx)
}

// awaitStandby makes one synchronous commit, after which the standby also has
// the commits that were acknowledged before it became synchronous.
func (db *database) awaitStandby(ctx context.Context) error {
	conn, err := pgx.Connect(ctx, db.url())
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, "SELECT pg_logical_emit_message(true, 'chaos', 'caught up')")
	return err
}
