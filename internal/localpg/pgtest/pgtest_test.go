package pgtest_test

import (
	"context"
	"os"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

func TestSchemaAndDatabaseEndWithTheirTest(t *testing.T) {
	shared := connect(t, pgtest.URL(t))
	var schema, database string
	remaining := func() (count int) {
		err := shared.QueryRow(t.Context(), `
			SELECT (SELECT count(*) FROM pg_namespace WHERE nspname = $1)
			     + (SELECT count(*) FROM pg_database WHERE datname = $2)`, schema, database).Scan(&count)
		if err != nil {
			t.Fatal(err)
		}
		return count
	}

	t.Run("owner", func(inner *testing.T) {
		schema = pgtest.Schema(inner)
		if _, err := shared.Exec(inner.Context(), "CREATE SCHEMA "+schema+" CREATE TABLE things ()"); err != nil {
			inner.Fatal(err)
		}
		// This connection outlives the inner test, and must not block the drop.
		own := connect(t, pgtest.Database(inner))
		if err := own.QueryRow(inner.Context(), "SELECT current_database()").Scan(&database); err != nil {
			inner.Fatal(err)
		}
		if got := remaining(); got != 2 {
			inner.Errorf("%d of the schema and the database exist, want both", got)
		}
	})
	if got := remaining(); got != 0 {
		t.Errorf("%d of the schema and the database remain after their test", got)
	}
}

func connect(t *testing.T, url string) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}
