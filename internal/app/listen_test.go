package app_test

import (
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app"
	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/migrations"
)

// listenersSQL finds the sessions that have asked for rings.
const listenersSQL = `FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'SELECT %.ask_for_rings(%' AND pid <> pg_backend_pid()`

func awaitListeners(r *apptest.Rig, want int) {
	r.T.Helper()
	r.Until("so many listen", func() bool { return apptest.Value[int](r, `SELECT count(*) `+listenersSQL) == want })
}

func awaitAsked(r *apptest.Rig, want bool) {
	r.T.Helper()
	r.Until("producers are asked to ring, or not", func() bool {
		return apptest.Value[bool](r, `SELECT last_value > date_part('epoch', clock_timestamp()) FROM outbox.listening_until`) == want
	})
}

func TestOnlyTheLookoutListensAndOnlyWhileItIsNotBusy(t *testing.T) {
	r := newRigWithServer(t, nil)
	first := r.As(migrations.Dispatcher).Start()
	awaitAsked(r, true)
	// A peer that starts takes the turn, and the first then closes its listener.
	was := apptest.Value[int](r, `SELECT pid `+listenersSQL)
	second := r.Start()
	r.Until("only the second listens", func() bool {
		return apptest.Value[bool](r, `SELECT count(*) = 1 AND min(pid) <> $1 `+listenersSQL, was)
	})
	first.Stop()

	was = apptest.Value[int](r, `SELECT pid `+listenersSQL)
	r.Until("a flood of rings ends the listening", func() bool {
		r.Exec(`SELECT count(pg_notify(outbox.ring_channel(), i::text)) FROM generate_series(1, 2000) i`)
		return apptest.Value[bool](r, `SELECT count(*) = 0 `+listenersSQL+` AND pid = $1`, was)
	})
	awaitListeners(r, 1)
	r.Exec(`SELECT pg_terminate_backend(pid) ` + listenersSQL)
	r.Enqueue("k", apptest.CRM, "1")
	r.Await("k", dedupe.StateSent)
	awaitListeners(r, 1)
	second.Stop()
	awaitAsked(r, false)
}

// lookoutStore is the store of a daemon that has the turn, as process 1.
func lookoutStore(r *apptest.Rig, connections int) *outbox.Store {
	store, err := app.Open(r.T.Context(), with(r, func(r *apptest.Rig) { r.Config.Database.MaxConnections = connections }).Config)
	r.Must(err)
	r.T.Cleanup(store.Close)
	store.Conserve(slog.New(slog.DiscardHandler))
	store.NoteStart(0)
	r.Exec(`INSERT INTO outbox.lookouts VALUES ('', 1, now()) ON CONFLICT DO NOTHING`)
	return store
}

func TestAListenerHearsAProducerGivesWayToThePoolAndIsDroppedIfItFreezes(t *testing.T) {
	r := newRigWithServer(t, nil)
	ctx := t.Context()
	if _, err := lookoutStore(r, 1).Listen(ctx, 1); !errors.Is(err, outbox.ErrCannotListen) {
		t.Errorf("with max_connections 1, listening gives %v", err)
	}
	store := lookoutStore(r, 2)
	if _, err := store.Listen(ctx, 2); err == nil {
		t.Error("a process that is not the lookout listens")
	}
	listener, err := store.Listen(ctx, 1)
	r.Must(err)
	r.Must(listener.Ask(ctx, time.Hour))
	r.Enqueue("k", apptest.CRM, "1")
	if rang, err := listener.Await(time.Now().Add(apptest.Patience)); !rang {
		t.Fatalf("no ring came: %v", err)
	}

	// One call has the pool's only connection, and another waits behind it.
	lock, ended := r.LockWith(`SELECT pg_advisory_xact_lock(1)`), make(chan error)
	for range 2 {
		go func() {
			_, err := store.Exec(ctx, `SELECT pg_advisory_xact_lock($1)`, 1)
			ended <- err
		}()
	}
	if _, err := listener.Await(time.Now().Add(apptest.Patience)); err == nil {
		t.Fatal("the listener kept its place")
	}
	listener.Close()
	r.Until("both calls have a connection", func() bool {
		return apptest.Value[int](r, `SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted`) == 2
	})
	r.Must(errors.Join(lock.Rollback(ctx), <-ended, <-ended))

	frozen, err := store.Listen(ctx, 1)
	r.Must(err)
	defer frozen.Close()
	awaitListeners(r, 0)
	r.Must(frozen.Ask(ctx, 0))
	awaitListeners(r, 1)
	awaitListeners(r, 0)
}
