//go:build unix

package main

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/duration"
)

// listenerPatience is how long a fault waits for some process to listen. It outlasts an outage or a stalled link.
const listenerPatience = 15 * time.Second

// selectListener finds the session that has last asked producers to ring.
const selectListener = `
	SELECT application_name FROM pg_stat_activity
	WHERE query LIKE '%ask_for_rings%' AND pid <> pg_backend_pid() AND query_start > now() - interval '1.5 seconds'
	ORDER BY query_start DESC LIMIT 1`

// takeTurns gives all kills and freezes one part, since any two of them may now strike the same process.
func takeTurns(faults []fault) {
	for i, f := range faults {
		if f.kind == kill || f.kind == freeze {
			faults[i].target = 0
		}
	}
}

// victim is the process to kill or freeze. With rings it is the one that listens, if any does, and that is counted.
func (w *world) victim(ctx context.Context, f fault, struck *atomic.Int64) *daemon {
	ctx, cancel := context.WithTimeout(ctx, listenerPatience)
	defer cancel()
	for ; w.rings && ctx.Err() == nil; duration.Sleep(ctx, 100*time.Millisecond) {
		name := w.listenerAtNextRing(ctx)
		for i, d := range w.daemons {
			if name == processName(i) {
				struck.Add(1)
				return d
			}
		}
	}
	return w.daemons[f.target]
}

// listenerAtNextRing waits until a producer rings, and names the process that listens. An error is another fault's doing, and gives no name.
func (w *world) listenerAtNextRing(ctx context.Context) (name string) {
	_ = connected(ctx, w.db.url(), func(conn *pgx.Conn) error {
		if _, err := conn.Exec(ctx, `DO $$ BEGIN EXECUTE format('LISTEN %I', outbox.ring_channel()); END $$`); err != nil {
			return err
		}
		if _, err := conn.WaitForNotification(ctx); err != nil {
			return err
		}
		return conn.QueryRow(ctx, selectListener).Scan(&name)
	})
	return name
}

func (r *report) judgeRings(killed, frozen int) {
	r.killedListeners, r.frozenListeners = killed, frozen
	if killed == 0 || frozen == 0 {
		r.find(unproven, "rings", "%d listeners were killed and %d frozen, and the run needs both", killed, frozen)
	}
}
