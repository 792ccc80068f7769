package outbox

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// Snapshot is the age of the database's oldest snapshot. Vacuum must keep every
// row that died since, and claims slow down as they step over those.
type Snapshot struct {
	Transactions int64
	Seconds      float64
}

// OldestSnapshot gives Transactions to any role. Seconds covers other roles'
// sessions only for a role with pg_read_all_stats. Autovacuum's own sessions,
// which have no user, are left out: they do not delay vacuum.
func (s *Store) OldestSnapshot(ctx context.Context) (Snapshot, error) {
	return first(Query(ctx, s, pgx.RowToStructByPos[Snapshot], `
		SELECT coalesce(max(behind), 0), greatest(date_part('epoch', now() - min(since)), 0) FROM (
			SELECT greatest(age(backend_xmin), age(backend_xid)) AS behind, xact_start AS since FROM pg_catalog.pg_stat_activity
			WHERE coalesce(datname = current_database(), true) AND usesysid IS NOT NULL
			UNION ALL
			SELECT age(transaction), prepared FROM pg_catalog.pg_prepared_xacts WHERE database = current_database()
			UNION ALL
			SELECT age(xmin), NULL FROM pg_catalog.pg_replication_slots
		) holders WHERE behind IS NOT NULL`))
}
