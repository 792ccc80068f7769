package migrations

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/database"
)

// turnSQL starts every transaction that takes the lock. At a stricter isolation
// level it would not see what the last holder did; the timeout frees the lock
// of a process that froze or lost its network.
const turnSQL = `
SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
SET LOCAL idle_in_transaction_session_timeout = '1min';
`

var errOvertaken = errors.New("another process applied this migration")

// Up brings the schema to the latest version and returns how many migrations
// this call applied. Any number of processes may call it at once, also through
// a pooler in transaction mode. A schema that is current or newer is only read.
func Up(ctx context.Context, config *pgx.ConnConfig, schema string) (applied int, err error) {
	applied, err = up(ctx, config, schema, embedded())
	if hasCode(err, insufficientPrivilege) {
		err = fmt.Errorf("%w; migrate as a role that owns the schema %s or may create it", err, schema)
	}
	return applied, err
}

func up(ctx context.Context, config *pgx.ConnConfig, schema string, all []migration) (int, error) {
	if err := CheckSchemaName(schema); err != nil {
		return 0, err
	}
	config = config.Copy()
	config.DefaultQueryExecMode = pgx.QueryExecModeExec // no named prepared statements

	if needed, err := prepare(ctx, config, schema, int64(len(all))); err != nil || !needed {
		return 0, err
	}

	db := stdlib.OpenDB(*config)
	defer func() { _ = db.Close() }()
	provider, err := newProvider(db, schema, all)
	if err != nil {
		return 0, err
	}

	// Being overtaken means that the version rose, so this loop ends.
	applied := 0
	for {
		results, err := provider.Up(ctx)
		partial, failed := errors.AsType[*goose.PartialError](err)
		if !failed {
			return applied + len(results), err
		}
		applied += len(partial.Applied)
		if !errors.Is(partial.Err, errOvertaken) {
			return applied, fmt.Errorf("apply %s: %w", all[partial.Failed.Source.Version-1].name, partial.Err)
		}
	}
}

// prepare reports whether the schema is behind, and if so makes sure that it
// and its version table exist.
func prepare(ctx context.Context, config *pgx.ConnConfig, schema string, latest int64) (needed bool, err error) {
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return false, err
	}
	defer func() { _ = conn.Close(ctx) }()

	if version, err := Version(ctx, conn, schema); err != nil || version >= latest {
		return false, err
	}
	err = pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, turnSQL+block(lock(schema), setUp(schema)))
		return err
	})
	if err != nil {
		return false, fmt.Errorf("set up schema %s: %w", schema, err)
	}
	return true, nil
}

// newProvider hands goose each file as a function. Its own locks are no use
// here: one needs a session, the other outlives a killed process.
func newProvider(db *sql.DB, schema string, all []migration) (*goose.Provider, error) {
	store, err := database.NewStore(database.DialectPostgres, quote(schema)+".migrations")
	if err != nil {
		return nil, err
	}
	steps := make([]*goose.Migration, len(all))
	for i, m := range all {
		steps[i] = goose.NewGoMigration(m.version, &goose.GoFunc{
			RunTx: func(ctx context.Context, tx *sql.Tx) error { return m.run(ctx, tx, schema) },
		}, nil)
	}
	return goose.NewProvider(goose.DialectCustom, db, nil,
		goose.WithStore(preparedStore{store}), goose.WithGoMigrations(steps...), goose.WithDisableGlobalRegistry(true))
}

// run applies m in the transaction where goose then records it.
func (m migration) run(ctx context.Context, tx *sql.Tx, schema string) error {
	if _, err := tx.ExecContext(ctx, turnSQL+block(lock(schema))); err != nil {
		return err
	}
	// goose chose what to apply before the lock was ours.
	var version int64
	if err := tx.QueryRowContext(ctx, versionQuery(schema)).Scan(&version); err != nil {
		return err
	}
	switch {
	case version == m.version-1:
		_, err := tx.ExecContext(ctx, block(m.apply(schema)))
		return err
	case version >= m.version:
		return errOvertaken
	default:
		return fmt.Errorf("the schema went back to version %d meanwhile", version)
	}
}

// preparedStore stops goose from creating the version table, which it would do
// outside the lock, and from looking for it, which fails on a quoted schema.
type preparedStore struct{ database.Store }

func (preparedStore) TableExists(context.Context, database.DBTxConn) (bool, error) { return true, nil }
