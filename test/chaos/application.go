//go:build unix

package main

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/duration"
)

// unarranged makes the database one that was set up for an application, and not for an outbox.
const unarranged = `
	CREATE PUBLICATION everything FOR ALL TABLES;
	DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET default_transaction_isolation = serializable', current_database()); END $$;

	CREATE TABLE public.closed_books (destination text PRIMARY KEY, until timestamptz NOT NULL);
	CREATE FUNCTION public.book() RETURNS trigger LANGUAGE plpgsql AS $$
	BEGIN
		IF EXISTS (SELECT FROM public.closed_books WHERE destination = NEW.destination AND until > clock_timestamp()) THEN
			RAISE 'the books are closed';
		END IF;
		RETURN NULL;
	END $$;
	CREATE TRIGGER book AFTER UPDATE OF state ON outbox.messages
	FOR EACH ROW WHEN (NEW.state = 'sent' AND NEW.id % 10 = 0) EXECUTE FUNCTION public.book()`

// witness notes when each attempt of an invoice's message began, and in which process.
const witness = `
	CREATE TABLE public.beginnings (message_id bigint, at timestamptz, application text);
	CREATE FUNCTION public.witness() RETURNS trigger LANGUAGE plpgsql AS $$
	BEGIN
		INSERT INTO public.beginnings
		SELECT message_id, started_at, current_setting('application_name') FROM outbox.queue WHERE message_id = NEW.id AND started_at IS NOT NULL;
		RETURN NULL;
	END $$;
	CREATE TRIGGER witness AFTER UPDATE OF attempts ON outbox.messages
	FOR EACH ROW WHEN (NEW.destination = 'invoices' AND NEW.attempts > OLD.attempts) EXECUTE FUNCTION public.witness()`

// byHand is the error code of a message that the application's owner has cancelled with an UPDATE.
const byHand = "by_hand"

// The application's statements take a destination. Those that are in flight come first in its queue.
// A withheld mailing is left alone, since a restore would have to wait for its lock.
const (
	queued = `ARRAY(SELECT message_id FROM outbox.queue WHERE destination = $1 AND due_at < now() + interval '30 minutes' ORDER BY rank LIMIT 300)`

	lockSQL = `SELECT FROM outbox.messages WHERE id = ANY (` + queued + `) FOR UPDATE`
	// An urgent bulk email stays urgent, so that the judge can tell that it belongs in no batch.
	editSQL = `UPDATE outbox.messages SET priority = 1 + priority % 3
		WHERE id = ANY (` + queued + `) AND (destination <> 'bulk' OR priority = 3)`
	// Only an email or charge that is in no doubt is known to have had no effect.
	finishSQL = `UPDATE outbox.messages SET state = 'cancelled', error_code = '` + byHand + `'
		WHERE id = ANY (` + queued + `) AND id % 10 = 0 AND state = 'pending' AND doubt_since IS NULL AND destination <> 'hooks'`
	// This leaves messages as an insert with triggers off does. Those with an ordering key would lose their place.
	straySQL = `DELETE FROM outbox.queue WHERE message_id = ANY (ARRAY(
		SELECT message_id FROM outbox.queue
		WHERE destination = $1 AND attempts = 0 AND lease_id IS NULL AND ordering_key IS NULL LIMIT 5 FOR UPDATE SKIP LOCKED))`
	closeSQL = `INSERT INTO public.closed_books VALUES ($1, now() + interval '5 seconds')
		ON CONFLICT (destination) DO UPDATE SET until = excluded.until`
)

// meddle runs a statement of the application's in a transaction, which it keeps open for the
// time given. It tries again until the statement meets a row, or for as long as an outage lasts.
func (w *world) meddle(ctx context.Context, sql string, f fault, open time.Duration) {
	for deadline := time.Now().Add(outage); time.Now().Before(deadline) && ctx.Err() == nil; duration.Sleep(ctx, 20*time.Millisecond) {
		var rows int64
		// An error is another fault's doing, such as a crash of the database.
		_ = connected(ctx, w.db.url(), func(conn *pgx.Conn) error {
			return pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
				tag, err := tx.Exec(ctx, sql, destinationNames[f.target])
				if rows = tag.RowsAffected(); rows > 0 {
					duration.Sleep(ctx, open)
				}
				return err
			})
		})
		if rows > 0 {
			w.meddled.Add(rows)
			return
		}
	}
}

// forgotten is a webhook that the application edits in a transaction which it then forgets
// to end. So every run without -rings has a message that is stuck for over a minute.
var forgotten = message{key: "hooks/forgotten", payload: "{}", destination: hooks, priority: 1}

const forgottenFor = stuckAfter + 15*time.Second

// forget prepares that transaction, so that its locks outlive crashes of the database.
func (w *world) forget(ctx context.Context) error {
	return connected(ctx, w.db.url(), func(conn *pgx.Conn) error {
		if _, err := conn.Exec(ctx, insertMessage, forgotten.key, destinationNames[hooks], forgotten.payload, 1, "", false, hurry); err != nil {
			return err
		}
		_, err := conn.Exec(ctx, "BEGIN; UPDATE outbox.messages SET priority = 2; PREPARE TRANSACTION 'forgotten'")
		return err
	})
}

// remember ends it, when the time has come, the lookout has judged it, and the database is up.
func (w *world) remember(ctx context.Context, after time.Duration, l *lookout) error {
	duration.Sleep(ctx, after)
	// A restore would bring it back.
	w.lasting.RLock()
	defer w.lasting.RUnlock()
	if after > 0 {
		duration.Sleep(ctx, time.Until(time.Unix(w.watchedFrom.Load(), 0).Add(seenWithin)))
		for end := time.Now().Add(patience); !l.sawForgotten.Load() && time.Now().Before(end) && ctx.Err() == nil; {
			duration.Sleep(ctx, time.Second)
		}
	}
	for deadline := time.Now().Add(patience); ; duration.Sleep(ctx, 200*time.Millisecond) {
		left, err := query[struct{ Name string }](ctx, w.db.url(), "SELECT gid FROM pg_prepared_xacts")
		if err == nil && len(left) == 0 {
			return nil
		} else if err == nil {
			err = execute(ctx, w.db.url(), "COMMIT PREPARED 'forgotten'")
		}
		if err != nil && (ctx.Err() != nil || time.Now().After(deadline)) {
			return fmt.Errorf("end the forgotten transaction: %w", err)
		}
	}
}
