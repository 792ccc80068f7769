package outbox

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
)

// Blocker is a message that is stuck at the front of an ordering key, with others
// parked behind it. Stuck means that it is processing, unknown, being retried or
// due in the future. One that is only due, or on its first try, is not.
type Blocker struct {
	Destination, OrderingKey string
	Key                      string
	State                    dedupe.State
	Behind                   int64
}

// Blockers returns up to limit of them, those with the most messages behind them first.
func (s *Store) Blockers(ctx context.Context, limit int) ([]Blocker, error) {
	// Grouping is the costly part, so only keys that have a stuck message are grouped.
	return Query(ctx, s, pgx.RowToStructByPos[Blocker], `
		WITH ordered AS NOT MATERIALIZED (
			SELECT destination, ordering_key, message_id, has_turn, watched OR waits > 0 OR lease_id IS NULL AND due_at > now() AS stuck
			FROM outbox.queue WHERE ordering_key IS NOT NULL
		), keys AS (
			SELECT destination, ordering_key, count(*) - 1 AS behind,
			       coalesce(min(message_id) FILTER (WHERE has_turn), min(message_id)) AS front
			FROM ordered WHERE (destination, ordering_key) IN (SELECT destination, ordering_key FROM ordered WHERE stuck)
			GROUP BY 1, 2 HAVING count(*) > 1
		)
		SELECT b.destination, b.ordering_key, m.dedupe_key, m.state, behind
		FROM (SELECT keys.* FROM keys JOIN ordered ON message_id = front WHERE stuck ORDER BY behind DESC, front LIMIT $1) b,
		     LATERAL (SELECT dedupe_key, state FROM outbox.messages WHERE id = front OFFSET 0) m
		ORDER BY behind DESC, front`, limit)
}

// examineLimit is how many of a destination's messages Fixes and Doubts examine,
// since each costs a read of an index.
const examineLimit = 10_000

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

// Fixes returns what pending messages wait for, by destination and error code.
// It skips the destinations whose type has the trait MayRepeat. The caller names those
// types, because a role that can only read may not call outbox.has_trait.
func (s *Store) Fixes(ctx context.Context, repeatingTypes []string) ([]Fix, error) {
	return Query(ctx, s, pgx.RowToStructByPos[Fix], `
		SELECT f.destination, f.error_code, messages, m.dedupe_key, coalesce(m.last_error, ''), examined = $1
		FROM (
			SELECT l.destination, coalesce(j.error_code, '') AS error_code, count(*) AS messages,
			       min(message_id) AS oldest, max(examined) AS examined
			FROM outbox.lanes l, LATERAL (
				SELECT message_id, count(*) OVER () AS examined FROM (
					SELECT message_id FROM outbox.queue WHERE destination = l.destination AND waits > 0 AND NOT watched LIMIT $1) tried
			) q, LATERAL (
				-- A message that must be looked up first has no attempt, so a look that is refused counts too.
				SELECT outcome, error_code FROM outbox.journal
				WHERE message_id = q.message_id
				  AND (kind = 'attempt' OR outcome = 'inconclusive' AND http_status BETWEEN 400 AND 499 AND http_status <> 429)
				ORDER BY at DESC LIMIT 1
			) j
			WHERE l.type <> ALL ($2) AND j.outcome IN ('blocked', 'inconclusive')
			  -- A wait for the provider to forget a refusal needs nobody, unless it outlasts all that is usual.
			  AND (j.error_code IS DISTINCT FROM 'key_remembered' OR NOT EXISTS (
				SELECT FROM outbox.journal
				WHERE message_id = q.message_id AND kind = 'attempt' AND outcome = 'rejected' AND at > now() - interval '48 hours' OFFSET 0))
			GROUP BY 1, 2
		) f, LATERAL (SELECT dedupe_key, last_error FROM outbox.messages WHERE id = oldest OFFSET 0) m
		ORDER BY 1, 2`, examineLimit, repeatingTypes)
}

// Doubt is a destination's pending messages that may have had their effect.
type Doubt struct {
	Destination   string
	Messages      int64
	OldestSeconds float64
}

// Doubts has an entry for every destination that Fixes would examine. The
// ledger marks a message as in doubt before its first request. That is routine,
// so it is not counted while that request is in flight.
func (s *Store) Doubts(ctx context.Context, repeatingTypes []string) ([]Doubt, error) {
	return Query(ctx, s, pgx.RowToStructByPos[Doubt], `
		SELECT l.destination, doubt.n, coalesce(date_part('epoch', now() - doubt.oldest), 0)
		FROM outbox.lanes l, LATERAL (
			SELECT count(since) AS n, min(since) AS oldest
			FROM (SELECT (SELECT nullif(doubt_since, q.started_at) FROM outbox.messages WHERE id = q.message_id) AS since
			      FROM outbox.queue q WHERE destination = l.destination AND rank = 0 AND NOT watched LIMIT $1) q
		) doubt
		WHERE l.type <> ALL ($2)`, examineLimit, repeatingTypes)
}
