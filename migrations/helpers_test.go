package migrations

import (
	"context"
	"crypto/rand"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
)

func TestMain(m *testing.M) {
	if url := os.Getenv(childVariable); url != "" {
		os.Exit(migrateAsChild(url))
	}
	os.Exit(pgtest.Main(m))
}

func parse(t *testing.T, url string) *pgx.ConnConfig {
	t.Helper()
	config, err := pgx.ParseConfig(url)
	if err != nil {
		t.Fatal(err)
	}
	return config
}

func connect(t *testing.T, url string) *pgx.Conn {
	t.Helper()
	return connectAs(t, parse(t, url))
}

func connectAs(t *testing.T, config *pgx.ConnConfig) *pgx.Conn {
	t.Helper()
	conn, err := pgx.ConnectConfig(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

func execute(t *testing.T, conn *pgx.Conn, sql string) {
	t.Helper()
	if _, err := conn.Exec(context.Background(), sql); err != nil {
		t.Fatal(err)
	}
}

func query[T any](t *testing.T, conn *pgx.Conn, sql string, args ...any) (value T) {
	t.Helper()
	if err := conn.QueryRow(t.Context(), sql, args...).Scan(&value); err != nil {
		t.Fatal(err)
	}
	return value
}

func mustApply(t *testing.T, config *pgx.ConnConfig, schema string, want int64) {
	t.Helper()
	if applied, err := Up(t.Context(), config, schema); err != nil || int64(applied) != want {
		t.Fatalf("Up applied %d migrations with error %v, want %d", applied, err, want)
	}
}

// mustReach migrates as a binary would that has the given migrations.
func mustReach(t *testing.T, config *pgx.ConnConfig, schema string, all []migration) {
	t.Helper()
	if _, err := up(t.Context(), config, schema, all); err != nil {
		t.Fatal(err)
	}
}

// withMigration returns the migrations of a later binary, which has one more.
func withMigration(sql string) []migration {
	return append(slices.Clone(embedded()), migration{Latest() + 1, "later.sql", sql})
}

// wantSameLines shows the first line at which two texts differ.
func wantSameLines(t *testing.T, problem, got, want string) {
	t.Helper()
	gotLines, wantLines := strings.Split(got+"\n(the end)", "\n"), strings.Split(want+"\n(the end)", "\n")
	for i := range min(len(gotLines), len(wantLines)) {
		if gotLines[i] != wantLines[i] {
			t.Errorf("%s\n got: %s\nwant: %s", problem, gotLines[i], wantLines[i])
			return
		}
	}
}

func wantVersion(t *testing.T, conn *pgx.Conn, schema string, want int64) {
	t.Helper()
	if got, err := Version(t.Context(), conn, schema); err != nil || got != want {
		t.Fatalf("Version = %d, %v; want %d", got, err, want)
	}
}

// newRole returns the configuration of a role that may log in and nothing else.
func newRole(t *testing.T, admin *pgx.Conn) *pgx.ConnConfig {
	t.Helper()
	config := admin.Config()
	config.User, config.Password = "test_"+strings.ToLower(rand.Text()), rand.Text()
	execute(t, admin, "CREATE ROLE "+config.User+" LOGIN PASSWORD '"+config.Password+"'; GRANT "+config.User+" TO CURRENT_USER")
	t.Cleanup(func() { execute(t, admin, "DROP OWNED BY "+config.User+" CASCADE; DROP ROLE "+config.User) })
	return config
}

// describe lists a schema's definitions, rights and version rows.
func describe(t *testing.T, conn *pgx.Conn, schema string) string {
	t.Helper()
	return query[string](t, conn, Rename(`
		WITH relations AS (SELECT * FROM pg_class WHERE relnamespace = 'outbox'::regnamespace)
		SELECT string_agg(line, E'\n' ORDER BY line) FROM (
			SELECT concat_ws(' ', relname, relkind, relacl, reloptions, pg_get_indexdef(oid), pg_get_viewdef(oid)) FROM relations
			UNION ALL SELECT concat_ws(' ', relname, attnum, attname, atttypid::regtype, attnotnull, attacl)
				FROM relations JOIN pg_attribute ON attrelid = oid AND attnum > 0
			UNION ALL SELECT concat_ws(' ', pg_get_functiondef(oid), proacl) FROM pg_proc WHERE pronamespace = 'outbox'::regnamespace
			UNION ALL SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE connamespace = 'outbox'::regnamespace
			UNION ALL SELECT pg_get_triggerdef(t.oid) FROM pg_trigger t JOIN relations r ON r.oid = tgrelid AND NOT tgisinternal
			UNION ALL SELECT concat_ws(' ', 'version', version_id, is_applied) FROM outbox.migrations
		) AS lines (line)`, schema))
}

// reference describes the schema outbox after one undisturbed Up.
func reference(t *testing.T) string {
	t.Helper()
	url := pgtest.Database(t)
	mustApply(t, parse(t, url), "outbox", Latest())
	return describe(t, connect(t, url), "outbox")
}
