package migrations

import (
	"strings"
	"testing"

	"github.com/cenkalti/backoff/v4"
	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
)

const (
	alterMessages = "ALTER TABLE outbox.messages ADD COLUMN added text;"
	someoneWaits  = `SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation')`
)

// busyOutbox returns a current schema, and an application that is in the middle of adding a message.
func busyOutbox(t *testing.T) (conn, application *pgx.Conn) {
	t.Helper()
	url := pgtest.Database(t)
	conn, application = connect(t, url), connect(t, url)
	mustApply(t, conn.Config(), "outbox", Latest())
	execute(t, application, "BEGIN; SELECT outbox.enqueue('slow', 'crm', '1')")
	return conn, application
}

// migrateMeanwhile returns once the migration is waiting for a table.
func migrateMeanwhile(t *testing.T, conn *pgx.Conn, sql string) (wait func()) {
	t.Helper()
	config, done := conn.Config(), make(chan error, 1)
	go func() {
		_, err := up(t.Context(), config, "outbox", withMigration(sql))
		done <- err
	}()
	waitFor(t, conn, someoneWaits)
	return func() {
		t.Helper()
		if err := <-done; err != nil {
			t.Fatal(err)
		}
		wantVersion(t, conn, "outbox", Latest()+1)
	}
}

func TestProducersGoOnWhileAMigrationWaitsForALongTransaction(t *testing.T) {
	t.Parallel()
	conn, application := busyOutbox(t)
	wait := migrateMeanwhile(t, conn, alterMessages)
	execute(t, conn, "SET statement_timeout = '1min'")
	execute(t, conn, "SELECT outbox.enqueue('quick', 'crm', '1')")
	execute(t, application, "COMMIT")
	wait()
}

func TestMigrationGivesWayInADeadlockAndThenFinishes(t *testing.T) {
	t.Parallel()
	conn, application := busyOutbox(t)
	wait := migrateMeanwhile(t, conn, "ALTER TABLE outbox.lanes ADD COLUMN added text;"+alterMessages)
	execute(t, application, "SELECT FROM outbox.lanes; COMMIT")
	wait()
}

func TestMigrationThatNeverGetsItsLockSaysWhatToDo(t *testing.T) {
	t.Parallel()
	conn, _ := busyOutbox(t)
	impatient := migrator{conn, "outbox", backoff.WithMaxRetries(&backoff.ZeroBackOff{}, 1)}
	applied, err := impatient.up(t.Context(), withMigration(alterMessages))
	if applied != 0 || err == nil || !strings.Contains(err.Error(), "end any long transaction") {
		t.Fatalf("up = %d, %v; want an error with the fix", applied, err)
	}
	wantVersion(t, conn, "outbox", Latest())
}

func TestPrintedScriptLeavesTheCallersLockTimeout(t *testing.T) {
	t.Parallel()
	conn := connect(t, pgtest.URL(t))
	execute(t, conn, "BEGIN; SET LOCAL lock_timeout = '7min';"+Print(pgtest.Schema(t)))
	if got := query[string](t, conn, "SHOW lock_timeout"); got != "7min" {
		t.Errorf("lock_timeout is %s afterwards", got)
	}
	execute(t, conn, "ROLLBACK")
}

func TestMigratorsTakeTheFirstReleasesLock(t *testing.T) {
	t.Parallel()
	if got := lock("outbox"); !strings.Contains(got, "pg_advisory_xact_lock(-511645743157459162)") {
		t.Errorf("an older binary would not wait for %s", got)
	}
}

func TestAnUpgradeHoldsNoTableThatAProducerNeedsWhileItWaitsForThatProducer(t *testing.T) {
	t.Parallel()
	url := pgtest.Database(t)
	conn, producer := connect(t, url), connect(t, url)
	mustReach(t, conn.Config(), "outbox", embedded()[:firstRelease])
	// An insert has this lock before its trigger goes on to the other tables.
	execute(t, producer, "BEGIN; LOCK outbox.messages IN ROW EXCLUSIVE MODE")
	config, done := conn.Config(), make(chan error, 1)
	go func() {
		_, err := Up(t.Context(), config, "outbox")
		done <- err
	}()
	waitFor(t, conn, someoneWaits)
	execute(t, producer, "LOCK outbox.wake, outbox.queue IN ROW EXCLUSIVE MODE NOWAIT; COMMIT")
	if err := <-done; err != nil {
		t.Fatal(err)
	}
}
