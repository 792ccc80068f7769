package metrics

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

// troubleLimit is where counting a destination's troubled messages stops, since
// each costs a probe of an index.
const troubleLimit = 10_000

// trouble is the pending emails or charges of a destination that will not just go out.
type trouble struct {
	Destination        string
	Blocked, InDoubt   int64
	OldestDoubtSeconds float64
}

// readTrouble finds messages through the queue. A first request in flight is in
// doubt by the ledger, but is no trouble yet.
func readTrouble(ctx context.Context, store *outbox.Store) ([]trouble, error) {
	return outbox.Query(ctx, store, pgx.RowToStructByPos[trouble], `
		SELECT l.destination, blocked.n, doubt.n, coalesce(date_part('epoch', now() - doubt.oldest), 0)
		FROM outbox.lanes l, LATERAL (
			SELECT count(*) AS n
			FROM (SELECT message_id FROM outbox.queue WHERE destination = l.destination AND waits > 0 AND NOT watched LIMIT $1) q
			WHERE (SELECT outcome FROM outbox.journal WHERE message_id = q.message_id AND kind = 'attempt' ORDER BY at DESC LIMIT 1) = 'blocked'
		) blocked, LATERAL (
			SELECT count(since) AS n, min(since) AS oldest
			FROM (SELECT (SELECT nullif(doubt_since, q.started_at) FROM outbox.messages WHERE id = q.message_id) AS since
			      FROM outbox.queue q WHERE destination = l.destination AND rank = 0 AND NOT watched LIMIT $1) q
		) doubt
		WHERE l.type IN ('resend', 'stripe')`, troubleLimit)
}

// horizon is how far back vacuum must keep dead rows, which claims walk past.
type horizon struct {
	Transactions int64
	Seconds      float64
}

// readHorizon works for any role, as all can see other sessions' transaction
// ids. Their times take pg_read_all_stats. Autovacuum, which has no user, holds nothing back.
func readHorizon(ctx context.Context, store *outbox.Store) (horizon, error) {
	all, err := outbox.Query(ctx, store, pgx.RowToStructByPos[horizon], `
		SELECT coalesce(max(behind), 0), greatest(date_part('epoch', now() - min(since)), 0) FROM (
			SELECT greatest(age(backend_xmin), age(backend_xid)) AS behind, xact_start AS since FROM pg_catalog.pg_stat_activity
			WHERE coalesce(datname = current_database(), true) AND usesysid IS NOT NULL
			UNION ALL
			SELECT age(transaction), prepared FROM pg_catalog.pg_prepared_xacts WHERE database = current_database()
			UNION ALL
			SELECT age(xmin), NULL FROM pg_catalog.pg_replication_slots
		) holders WHERE behind IS NOT NULL`)
	if err != nil {
		return horizon{}, err
	}
	return all[0], nil
}
