package outbox

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
)

// LeaseOverdue leases a destination's next messages after an id that may need a
// look, whatever their schedule: the processing, the unknown, and the pending
// that are past their key window, have a caution, or are in a doubt that no retry
// may settle. Policy.Decide has the last word. The messages still need Load.
func (s *Store) LeaseOverdue(
	ctx context.Context, destination string, policy dedupe.Policy, lease time.Duration, after int64, limit int,
) ([]*Message, error) {
	token := rand.Int64()
	ctx, scan := scanLease(ctx, token)
	return Query(ctx, s, scan, `
		WITH picked AS (
			SELECT q.message_id, q.due_at, q.started_at, q.attempts
			FROM outbox.queue q JOIN outbox.messages m ON m.id = q.message_id
			WHERE q.destination = $1 AND q.message_id > $2 AND (q.lease_id IS NULL OR q.due_at <= now())
			  AND outbox.check_environment() AND q.message_id > (SELECT outbox.copied_through())
			  AND (q.watched OR q.caution IS NOT NULL OR (m.doubt_since IS NOT NULL AND NOT $8)
			       OR least(m.doubt_since, CASE WHEN $3 THEN outbox.first_due(m.created_at, m.send_after, m.due_since) END) <= now() - $4::interval)
			  AND (m.doubt_since IS NOT NULL OR NOT outbox.needs_approval(q.message_id))
			ORDER BY q.message_id LIMIT $5
			FOR UPDATE OF q SKIP LOCKED
		), expired AS (
			INSERT INTO outbox.journal
			SELECT lost.* FROM picked, outbox.lost_lease_entry(message_id, started_at, attempts) lost WHERE started_at IS NOT NULL
		), woken AS (
			INSERT INTO outbox.wake (destination, rank, due_at) SELECT $1, 0, now() + $6 FROM picked LIMIT 1
		), leased AS (
			UPDATE outbox.queue q SET lease_id = $7, rank = 0, due_at = now() + $6, started_at = NULL
			FROM picked p WHERE q.message_id = p.message_id
			RETURNING q.*, 0 AS probe, 0::float8 AS tried_for, p.due_at AS was_due_at, now() AS claimed_at, NULL::float8 AS next_slot_in,
			          NULL::bigint AS tenant_key
		)
		SELECT `+leaseColumns+` FROM leased ORDER BY message_id`,
		destination, after, !policy.WindowFromDoubt, policy.KeyWindow, limit, lease, token, policy.RetriedInDoubt)
}

// DropLease ends a lease from LeaseOverdue without writing to outbox.messages, whose
// row may be locked. The next pass can take the message at once. A daemon takes
// it when the lease would have run out.
func (s *Store) DropLease(ctx context.Context, m *Message) error {
	_, err := s.Exec(ctx, `
		UPDATE outbox.queue SET lease_id = NULL
		WHERE message_id = (SELECT message_id FROM outbox.queue WHERE message_id = $1 AND lease_id = $2 FOR UPDATE SKIP LOCKED)`,
		m.ID, m.token)
	return err
}

// DoubtAll puts every pending, due message of a destination in doubt, as of
// when it became due. It is for a restored database, which has forgotten
// attempts. Leases and permits from before the restore end. A trigger
// knows the restore by the wake's -infinity: see batch_restores.sql.
func (s *Store) DoubtAll(ctx context.Context, destination string) (int64, error) {
	return first(queryWithin(ctx, s, bulkTimeout, pgx.RowTo[int64], `
		WITH due AS (
			UPDATE outbox.queue q
			SET lease_id = NULL, permit_until = NULL, doubt_until = greatest(doubt_until, now()),
			    due_at = least(due_at, now()), rank = CASE WHEN rank = 4 THEN 4 ELSE 0 END
			FROM outbox.messages m
			WHERE q.destination = $1 AND m.id = q.message_id AND m.state = 'pending' AND coalesce(least(m.send_after, m.due_since) <= now(), true)
			  AND outbox.check_environment()
			RETURNING message_id
		), doubted AS (
			UPDATE outbox.messages SET doubt_since = least(doubt_since, outbox.first_due(created_at, send_after, due_since))
			WHERE id IN (SELECT message_id FROM due)
		), noted AS (
			INSERT INTO outbox.journal (message_id, kind, outcome, detail, actor)
			SELECT message_id, 'action', 'doubt_after_restore', 'put in doubt after a restore', session_user FROM due
		), woken AS (
			INSERT INTO outbox.wake (destination, rank, due_at) VALUES ($1, 0, '-infinity')
		), limited AS MATERIALIZED (
			SELECT outbox.note_doubted($1, ARRAY(TABLE due))
		), logged AS MATERIALIZED (
			SELECT outbox.log_action('reconcile --after-restore', $1, 'put in doubt: ' || count(*)) FROM due HAVING count(*) > 0
		)
		SELECT count(*) FROM due, limited, logged`, destination))
}
