package outbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/migrations"
)

// Migrate creates or upgrades the schema, and returns how many migrations it applied.
func (s *Store) Migrate(ctx context.Context) (int, error) {
	// A first contact turns a bad address into a plain message.
	if _, err := s.Exec(ctx, `SELECT`); err != nil {
		return 0, err
	}
	return migrations.Up(ctx, s.pool.Config().ConnConfig, s.schema)
}

// Check connects, and returns the schema's version if this binary can use it.
// A newer schema is fine, because migrations only add.
func (s *Store) Check(ctx context.Context) (version int64, err error) {
	err = s.call(ctx, callTimeout, func(ctx context.Context) error {
		version, err = migrations.Version(ctx, s.pool, s.schema)
		return err
	})
	switch {
	case err != nil:
		return 0, err
	case version == 0:
		return 0, fmt.Errorf("the schema %q has no outbox in it; run: dispatcher migrate", s.schema)
	case version < migrations.Latest():
		return 0, fmt.Errorf("the schema %q is at version %d and this binary needs %d; run: dispatcher migrate",
			s.schema, version, migrations.Latest())
	}
	return version, nil
}

// Ready reports whether the database answers and takes writes.
func (s *Store) Ready(ctx context.Context) error {
	readOnly, err := Value[bool](ctx, s, `SELECT current_setting('transaction_read_only')::boolean`)
	if err == nil && readOnly {
		s.pool.Reset()
		return errors.New("the database is read-only; point database.url at the primary")
	}
	return err
}

// Server is what the database says of itself.
type Server struct {
	Version string
	User    string
	Fsync   bool
	Now     time.Time
}

// Server describes the database.
func (s *Store) Server(ctx context.Context) (Server, error) {
	return first(Query(ctx, s, pgx.RowToStructByPos[Server],
		`SELECT current_setting('server_version'), current_user::text, current_setting('fsync')::boolean, clock_timestamp()`))
}
