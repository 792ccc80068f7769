package migrations

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

const (
	undefinedColumn       = "42703"
	undefinedFunction     = "42883"
	undefinedTable        = "42P01"
	insufficientPrivilege = "42501"
	lockNotAvailable      = "55P03"
	deadlockDetected      = "40P01"
)

// Querier is a pgx connection, pool or transaction.
type Querier interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// Version is the schema's version, or 0 if it was never migrated. It only reads.
func Version(ctx context.Context, db Querier, schema string) (int64, error) {
	// Reading a table that is not there would abort the caller's transaction, and
	// put an error in the server's log.
	var exists bool
	err := db.QueryRow(ctx,
		"SELECT EXISTS (SELECT FROM pg_catalog.pg_tables WHERE schemaname = $1 AND tablename = 'migrations')",
		pgx.QueryExecModeExec, schema).Scan(&exists)

	var version int64
	if err == nil && exists {
		err = db.QueryRow(ctx, versionQuery(schema), pgx.QueryExecModeExec).Scan(&version)
	}
	if hasCode(err, undefinedColumn) {
		return 0, fmt.Errorf("the table %s.migrations belongs to another program; give the dispatcher a schema of its own", schema)
	}
	if err != nil {
		return 0, fmt.Errorf("read the version of schema %s: %w", schema, err)
	}
	return version, nil
}

func versionQuery(schema string) string {
	return Rename("SELECT coalesce(max(version_id), 0) FROM outbox.migrations", schema)
}

func hasCode(err error, code string) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && pgErr.Code == code
}
