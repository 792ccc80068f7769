package outbox

import (
	"context"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
)

// Expire ends the waiting messages whose send_before has passed, and returns how many.
func (s *Store) Expire(ctx context.Context) (int, error) {
	expiring := rowChore[int64]{
		list: `SELECT message_id FROM outbox.queue
			WHERE send_before <= now() AND doubt_until IS NULL AND (lease_id IS NULL OR due_at <= now())
			ORDER BY send_before LIMIT 1000 OFFSET $1`,
		change: `SELECT outbox.expire_rows($1)`,
	}
	return expiring.run(ctx, s)
}

// GiveUpStaleDoubt marks as unknown the messages that have been in doubt for longer
// than the policy allows while their destination is paused or held, since no look can
// settle them. They stay due, and so get a look when the destination is back.
func (s *Store) GiveUpStaleDoubt(ctx context.Context, destination string, policy dedupe.Policy, stoppedFor time.Duration) (int, error) {
	const stale = `
		SELECT m.id FROM outbox.queue q JOIN outbox.messages m ON m.id = q.message_id
		WHERE q.destination = $2 AND q.rank = 0 AND (q.lease_id IS NULL OR q.due_at <= now())
		  AND m.state = 'pending' AND m.doubt_since <= now() - $3::interval
		  AND coalesce(q.doubt_until <= now() - $4::interval, true)`
	args := []any{destination, policy.DoubtLimit(), policy.DoubtGrace()}
	givingUp := rowChore[int64]{
		list: stale + ` AND EXISTS (SELECT FROM outbox.lanes WHERE destination = $2 AND stopped_since <= now() - $1::interval)
			ORDER BY q.due_at LIMIT 1000 OFFSET $5`,
		listArgs: append([]any{stoppedFor}, args...),
		change: `
			WITH stale AS (` + stale + ` AND m.id = ANY ($1) FOR NO KEY UPDATE SKIP LOCKED
			), marked AS (
				UPDATE outbox.messages
				SET state = 'unknown', error_code = 'not_checked',
				    last_error = 'a request may have reached the provider, and the destination has been paused or held for too long to check'
				WHERE id = ANY (ARRAY(SELECT id FROM stale))
				RETURNING id, state
			), watched AS (
				UPDATE outbox.queue SET watched = true, lease_id = NULL, permit_until = NULL, waits = 0
				WHERE message_id = ANY (ARRAY(SELECT id FROM marked WHERE state = 'unknown'))
			)
			SELECT count(*) FROM marked WHERE state = 'unknown'`,
		changeArgs: args,
	}
	return givingUp.run(ctx, s)
}
