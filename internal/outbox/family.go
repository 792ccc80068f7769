package outbox

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// mostRelatives is how many of a charge's latest follow-ups Family returns.
const mostRelatives = 100

// Relative is a charge, or a retry, void or refund of it.
type Relative struct {
	// Kind is charge, retry, void or refund.
	Kind      senders.FollowUpKind
	Key       string
	State     dedupe.State
	ErrorCode string
	CreatedAt time.Time
	// Amount is nil for a void, for a refund that is not made and names none, and while the charge's is not on record.
	Amount   *int64
	Currency string
}

// Family returns the charge that a message is or follows, and then that charge's
// follow-ups, oldest first. It is empty unless there is a follow-up.
func (s *Store) Family(ctx context.Context, key string) ([]Relative, error) {
	return Query(ctx, s, pgx.RowToStructByPos[Relative], `
		WITH charge AS MATERIALIZED (
			SELECT c.id, c.dedupe_key, c.destination, k.amount, coalesce(k.currency, '') AS currency
			FROM outbox.messages m
			JOIN outbox.messages c ON c.destination = m.destination
			 AND c.dedupe_key = coalesce((SELECT charge_key FROM outbox.follow_ups WHERE message_id = m.id), m.dedupe_key)
			LEFT JOIN outbox.charges k ON k.message_id = c.id
			WHERE m.dedupe_key = $1
		), follows AS MATERIALIZED (
			SELECT f.* FROM charge c, LATERAL (
				SELECT message_id, kind, amount FROM outbox.follow_ups WHERE charge_key = c.dedupe_key ORDER BY message_id DESC LIMIT $2) f
		)
		SELECT r.kind, m.dedupe_key, m.state, coalesce(m.error_code, ''), `+printable("m.created_at")+`,
		       CASE WHEN c.currency = '' OR r.kind = 'void' THEN NULL
		            WHEN r.kind <> 'refund' THEN c.amount
		            ELSE coalesce((SELECT amount FROM outbox.refunds WHERE charge_id = c.id AND provider_id = m.provider_id COLLATE "C"), r.amount) END,
		       c.currency
		FROM charge c, LATERAL (
			SELECT c.id AS message_id, 'charge' AS kind, NULL::bigint AS amount WHERE EXISTS (SELECT FROM follows)
			UNION ALL SELECT * FROM follows) r,
		     LATERAL (SELECT * FROM outbox.messages WHERE id = r.message_id OFFSET 0) m
		WHERE m.destination = c.destination
		ORDER BY r.kind <> 'charge', r.message_id`, key, mostRelatives)
}
