package migrations

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
)

// childVariable makes the test binary migrate the database that it names, and exit.
const childVariable = "MIGRATIONS_TEST_CHILD_URL"

func migrateAsChild(url string) int {
	config, err := pgx.ParseConfig(url)
	if err == nil {
		config.RuntimeParams["default_transaction_isolation"] = "serializable"
		_, err = Up(context.Background(), config, "outbox")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func TestTwentyProcessesLeaveOneSchemaThoughSomeAreKilled(t *testing.T) {
	t.Parallel()
	url := pgtest.Database(t)
	observer, gate := connect(t, url), connect(t, url)
	execute(t, gate, "BEGIN;"+block(lock("outbox")))

	children := make([]*exec.Cmd, 20)
	for i := range children {
		children[i] = exec.CommandContext(t.Context(), os.Args[0])
		children[i].Env = append(os.Environ(), childVariable+"="+url)
		children[i].Stderr = new(bytes.Buffer)
		if err := children[i].Start(); err != nil {
			t.Fatal(err)
		}
	}
	waitFor(t, observer, `
		SELECT count(*) = 20 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'`)
	execute(t, gate, "COMMIT")
	waitFor(t, observer, "SELECT to_regclass('outbox.migrations') IS NOT NULL")

	for _, child := range children[:8] {
		_ = child.Process.Kill() // it may have finished
		_ = child.Wait()
	}
	for _, child := range children[8:] {
		if err := child.Wait(); err != nil {
			t.Errorf("a surviving process failed: %v: %s", err, child.Stderr)
		}
	}
	if describe(t, observer, "outbox") != reference(t) {
		t.Error("the schema differs from that of a single run")
	}
}

func waitFor(t *testing.T, conn *pgx.Conn, condition string) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !query[bool](t, conn, condition); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never became true: %s", condition)
		}
	}
}

func TestFailedMigrationLeavesNothingAndCanBeRepeated(t *testing.T) {
	t.Parallel()
	conn, schema := connect(t, pgtest.URL(t)), pgtest.Schema(t)
	all := []migration{
		{1, "001_first.sql", "CREATE TABLE outbox.first ()"},
		{2, "002_second.sql", "CREATE TABLE outbox.second (); SELECT pg_terminate_backend(pg_backend_pid())"},
	}
	applied, err := up(t.Context(), conn.Config(), schema, all)
	if applied != 1 || err == nil || !strings.Contains(err.Error(), "002_second.sql") {
		t.Fatalf("up = %d, %v; want 1 and an error that names the file", applied, err)
	}
	wantVersion(t, conn, schema, 1)

	all[1].sql = "CREATE TABLE outbox.second ()"
	if applied, err := up(t.Context(), conn.Config(), schema, all); applied != 1 || err != nil {
		t.Fatalf("second up = %d, %v; want 1", applied, err)
	}
	wantVersion(t, conn, schema, 2)
}

func TestMissingVersionRowIsAnError(t *testing.T) {
	t.Parallel()
	conn, schema := connect(t, pgtest.URL(t)), pgtest.Schema(t)
	all := []migration{{1, "001_a.sql", "SELECT"}, {2, "002_b.sql", "SELECT"}, {3, "003_c.sql", "SELECT"}}
	if _, err := up(t.Context(), conn.Config(), schema, all[:2]); err != nil {
		t.Fatal(err)
	}
	execute(t, conn, Rename("DELETE FROM outbox.migrations WHERE version_id = 1", schema))
	if _, err := up(t.Context(), conn.Config(), schema, all); err == nil || !strings.Contains(err.Error(), "missing") {
		t.Fatalf("up = %v, want an error about the missing migration", err)
	}
}

func TestOwnerOfASchemaMadeBeforehandNeedsNoRightOnTheDatabase(t *testing.T) {
	t.Parallel()
	admin := connect(t, pgtest.Database(t))
	owner := newRole(t, admin)
	if _, err := Up(t.Context(), owner, "outbox"); err == nil || !strings.Contains(err.Error(), "a role that owns the schema") {
		t.Fatalf("Up with no rights = %v, want an error with the fix", err)
	}
	execute(t, admin, "CREATE SCHEMA outbox AUTHORIZATION "+owner.User)
	mustApply(t, owner, "outbox", Latest())
}

func TestCurrentOrNewerSchemaIsOnlyRead(t *testing.T) {
	t.Parallel()
	admin := connect(t, pgtest.Database(t))
	wantVersion(t, admin, "outbox", 0)
	mustApply(t, admin.Config(), "outbox", Latest())

	reader := newRole(t, admin)
	reader.RuntimeParams["default_transaction_read_only"] = "on"
	execute(t, admin, "GRANT USAGE ON SCHEMA outbox TO "+reader.User+"; GRANT SELECT ON outbox.migrations TO "+reader.User)
	mustApply(t, reader, "outbox", 0)

	execute(t, admin, fmt.Sprintf("INSERT INTO outbox.migrations (version_id, is_applied) VALUES (%d, true)", Latest()+1))
	mustApply(t, reader, "outbox", 0)
	wantVersion(t, admin, "outbox", Latest()+1)
}

func TestPublicExecutesOnlyTheApplicationsFunctions(t *testing.T) {
	t.Parallel()
	conn := connect(t, pgtest.Database(t))
	execute(t, conn, "CREATE FUNCTION public.enqueue(integer) RETURNS integer RETURN 1")
	mustApply(t, conn.Config(), "public", Latest())

	open := query[string](t, conn, `
		SELECT coalesce(string_agg(oid::regprocedure::text, ' '), '') FROM pg_proc
		WHERE pronamespace = 'public'::regnamespace AND has_function_privilege('public', oid, 'EXECUTE')`)
	if open != "enqueue(integer)" {
		t.Errorf("PUBLIC may execute %q, want only the application's enqueue(integer)", open)
	}
}

func TestSchemaMayBeNamedLikeAKeywordOrANumber(t *testing.T) {
	t.Parallel()
	conn := connect(t, pgtest.Database(t))
	for _, schema := range []string{"order", "2026_outbox"} {
		mustApply(t, conn.Config(), schema, Latest())
		if !query[bool](t, conn, Rename("SELECT outbox.enqueue('key', 'crm', '{}')", schema)) {
			t.Errorf("enqueue in schema %s added nothing", schema)
		}
	}
}

func TestAnotherProgramsMigrationsTableIsRefused(t *testing.T) {
	t.Parallel()
	conn, schema := connect(t, pgtest.URL(t)), pgtest.Schema(t)
	execute(t, conn, "CREATE SCHEMA "+schema+" CREATE TABLE migrations (name text)")
	if _, err := Up(t.Context(), conn.Config(), schema); err == nil || !strings.Contains(err.Error(), "another program") {
		t.Fatalf("Up = %v, want it to say whose table that is", err)
	}
}
