package outbox

import (
	"context"
	"math"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// AuditBatch is the most ledger rows that one statement of an audit reads.
const AuditBatch = 2000

// Billed is what the ledger says of one charge, or of one retry, void or refund.
type Billed struct {
	ID               int64
	Key, Destination string
	State            dedupe.State
	ProviderID       string
	// Charge is zero if no request was ever built, as for an imported row.
	// Payload is then set instead, unless it is erased or too long for a charge.
	Charge  Charge
	Payload []byte
	// FollowUp is zero for a charge. A refund's Amount is 0 if it is for all that was left.
	FollowUp struct {
		Kind      senders.FollowUpKind
		ChargeKey string
		Amount    int64
	}
	// WasDeclined means that the charge was once declined. Retried means that a retry has paid it
	// or may have, and Retrying that such a retry is unfinished.
	WasDeclined, Retried, Retrying bool
	// Approved means that a person approved the charge, or one of its retries.
	Approved bool
}

const billedSQL = `
	SELECT m.id, m.dedupe_key, m.destination, m.state, coalesce(m.provider_id, ''),
	       coalesce(c.amount, 0), coalesce(c.currency, ''), coalesce(c.customer, ''), coalesce(c.account, ''),
	       CASE WHEN c.amount IS NULL AND octet_length(m.payload::text) <= 65536 THEN m.payload::text END,
	       coalesce(f.kind, ''), coalesce(f.charge_key, ''), coalesce(f.amount, 0),
	       own.declined IS TRUE OR (SELECT true FROM outbox.declines WHERE charge_id = m.id) IS TRUE,
	       tries.may_have_paid IS TRUE, tries.unsettled IS TRUE, own.approved IS TRUE OR tries.approved IS TRUE
	FROM outbox.messages m
	LEFT JOIN LATERAL (SELECT * FROM outbox.charges WHERE message_id = m.id OFFSET 0) c ON true
	LEFT JOIN LATERAL (SELECT * FROM outbox.follow_ups WHERE message_id = m.id OFFSET 0) f ON true,
	LATERAL (SELECT bool_or(outcome = 'declined') AS declined, bool_or(outcome = 'approve') AS approved FROM outbox.journal WHERE message_id = m.id) own,
	LATERAL (
		SELECT bool_or(t.state = 'sent' OR unsettled) AS may_have_paid, bool_or(unsettled) AS unsettled,
		       bool_or((SELECT true FROM outbox.journal WHERE message_id = t.id AND outcome = 'approve' LIMIT 1)) AS approved
		FROM outbox.follow_ups r, LATERAL (
			SELECT id, state, state IN ('processing', 'unknown') OR state = 'pending' AND doubt_since IS NOT NULL AS unsettled
			FROM outbox.messages WHERE id = r.message_id OFFSET 0) t
		WHERE r.charge_key = m.dedupe_key AND r.kind = 'retry') tries
	WHERE `

// inStretch selects the rows of one call from stretches.
const inStretch = `m.destination = $1 AND m.id > $2 AND m.id <= $3`

func scanBilled(row pgx.CollectableRow) (b Billed, err error) {
	c, f := &b.Charge, &b.FollowUp
	err = row.Scan(&b.ID, &b.Key, &b.Destination, &b.State, &b.ProviderID, &c.Amount, &c.Currency, &c.Customer, &c.Account, &b.Payload,
		&f.Kind, &f.ChargeKey, &f.Amount, &b.WasDeclined, &b.Retried, &b.Retrying, &b.Approved)
	return b, err
}

// stretches walks a destination's ledger once, in ranges of ids that each hold
// one batch. No index orders the ledger by time, so a statement that filtered
// before its LIMIT could read all of it. It leaves out what came with a copy
// of the database, since those payments are in the original's account.
func (s *Store) stretches(ctx context.Context, destination string, visit func(after, last int64) error) error {
	after, err := Value[int64](ctx, s, `SELECT coalesce(nullif(outbox.copied_through(), 0), $1)`, int64(math.MinInt64))
	if err != nil {
		return err
	}
	for {
		last, err := Value[*int64](ctx, s, `
			SELECT max(id) FROM (SELECT id FROM outbox.messages WHERE destination = $1 AND id > $2 ORDER BY id LIMIT $3) batch`,
			destination, after, AuditBatch)
		if err != nil || last == nil {
			return err
		}
		if err := visit(after, *last); err != nil {
			return err
		}
		after = *last
	}
}

// BilledSince visits, a batch at a time, a destination's rows that are unfinished
// or were created or finished since a time. With them come the accounts that
// its rows of any age were charged on.
func (s *Store) BilledSince(ctx context.Context, destination string, since time.Time, visit func(rows []Billed, accounts []string)) error {
	return s.stretches(ctx, destination, func(after, last int64) error {
		rows, err := Query(ctx, s, scanBilled, billedSQL+inStretch+`
			AND (m.finished_at IS NULL OR greatest(m.created_at, m.finished_at) >= $4)`, destination, after, last, since)
		if err != nil {
			return err
		}
		accounts, err := Query(ctx, s, pgx.RowTo[string], `
			SELECT DISTINCT c.account FROM outbox.charges c JOIN outbox.messages m ON m.id = c.message_id
			WHERE c.message_id > $2 AND c.message_id <= $3 AND `+inStretch, destination, after, last)
		if err == nil {
			visit(rows, accounts)
		}
		return err
	})
}

// BilledByKey reads the rows with these keys, of any age. It takes those of
// destinations that move money, and of those whose type is not known yet.
func (s *Store) BilledByKey(ctx context.Context, keys []string) ([]Billed, error) {
	return Query(ctx, s, scanBilled, billedSQL+`m.dedupe_key = ANY ($1)
		AND NOT EXISTS (
			SELECT FROM outbox.lanes l WHERE l.destination = m.destination AND l.type IS NOT NULL AND NOT outbox.has_trait(l, 'moves_money')
		)`, keys)
}

// KeysByHash finds the keys of charges that went on the wire as these hashes.
// It walks the whole ledger of every destination that moves money, or whose type is
// not known yet, so ask for all at once.
func (s *Store) KeysByHash(ctx context.Context, hashes []string) (keys []string, _ error) {
	destinations, err := Query(ctx, s, pgx.RowTo[string], `
		SELECT destination FROM outbox.lanes l
		WHERE outbox.has_trait(l, 'moves_money') OR (type IS NULL AND NOT starts_with(destination, 'ep_'))`)
	if err != nil {
		return nil, err
	}
	wanted := make(map[string]bool, len(hashes))
	for _, hash := range hashes {
		wanted[hash] = true
	}
	for _, destination := range destinations {
		err := s.stretches(ctx, destination, func(after, last int64) error {
			// A key is hashed if its escaped form is over 255 bytes. Escaping at most
			// triples a key, so one of 85 bytes or fewer never is.
			long, err := Query(ctx, s, pgx.RowTo[string], `
				SELECT dedupe_key FROM outbox.messages m WHERE octet_length(convert_to(dedupe_key, 'UTF8')) > 85 AND `+inStretch,
				destination, after, last)
			for _, key := range long {
				if wanted[dedupe.Hash(key)] {
					keys = append(keys, key)
				}
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return keys, nil
}
