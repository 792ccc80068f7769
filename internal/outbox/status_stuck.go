package outbox

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
)

// Blocker is the message at the front of an ordering key, with others behind it.
type Blocker struct {
	Destination, OrderingKey string
	Key                      string
	State                    dedupe.State
	Behind                   int64
	// Stuck is false while it only waits for its turn, or is on its first try.
	Stuck bool
}

// Blockers returns up to limit of them: the stuck ones first, then by how many wait behind.
func (s *Store) Blockers(ctx context.Context, limit int) ([]Blocker, error) {
	return Query(ctx, s, pgx.RowToStructByPos[Blocker], `
		SELECT b.destination, b.ordering_key, m.dedupe_key, m.state, behind, stuck
		FROM (
			SELECT k.*, q.watched OR q.waits > 0 OR q.lease_id IS NULL AND q.due_at > now() AS stuck
			FROM (SELECT destination, ordering_key, count(*) - 1 AS behind,
			             coalesce(min(message_id) FILTER (WHERE has_turn), min(message_id)) AS front
			      FROM outbox.queue WHERE ordering_key IS NOT NULL GROUP BY 1, 2 HAVING count(*) > 1) k
			JOIN outbox.queue q ON q.message_id = k.front
			ORDER BY stuck DESC, behind DESC, front LIMIT $1
		) b, LATERAL (SELECT dedupe_key, state FROM outbox.messages WHERE id = front OFFSET 0) m
		ORDER BY stuck DESC, behind DESC, front`, limit)
}

// FixCountLimit is how many of a destination's retrying messages Fixes examines.
const FixCountLimit = 10_000

// Fix is a cause, such as an unverified sender, for which a provider refuses
// some messages until an operator mends it.
type Fix struct {
	Destination, ErrorCode string
	Messages               int64
	// Key and Reason are those of the oldest.
	Key, Reason string
	// Partial means that there may be more messages than were counted.
	Partial bool
}

// Fixes returns what pending emails and charges wait for, by destination and error code.
func (s *Store) Fixes(ctx context.Context) ([]Fix, error) {
	return Query(ctx, s, pgx.RowToStructByPos[Fix], `
		SELECT f.destination, f.error_code, messages, m.dedupe_key, coalesce(m.last_error, ''), examined = $1
		FROM (
			SELECT l.destination, coalesce(j.error_code, '') AS error_code, count(*) AS messages,
			       min(message_id) AS oldest, max(examined) AS examined
			FROM outbox.lanes l, LATERAL (
				SELECT message_id, count(*) OVER () AS examined FROM (
					SELECT message_id FROM outbox.queue WHERE destination = l.destination AND waits > 0 AND NOT watched LIMIT $1) tried
			) q, LATERAL (
				SELECT outcome, error_code FROM outbox.journal WHERE message_id = q.message_id AND kind = 'attempt' ORDER BY at DESC LIMIT 1
			) j
			WHERE l.type IN ('resend', 'stripe') AND j.outcome = 'blocked'
			GROUP BY 1, 2
		) f, LATERAL (SELECT dedupe_key, last_error FROM outbox.messages WHERE id = oldest OFFSET 0) m
		ORDER BY 1, 2`, FixCountLimit)
}
