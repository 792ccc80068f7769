package outbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
)

// ErrNoMessage means that no message has the key.
var ErrNoMessage = errors.New("no message has this key")

const (
	// ExcerptLength is how many characters of a payload a Detail holds.
	ExcerptLength = 4000
	// HistoryLength is how many of the latest entries it holds.
	HistoryLength = 1000
)

// Detail is all that is known of one message.
type Detail struct {
	Summary
	// Type is the destination's, or empty if it has never been served.
	Type        string     `json:"type"`
	Priority    int        `json:"priority"`
	OrderingKey *string    `json:"ordering_key"`
	SendAfter   *time.Time `json:"send_after"`
	SendBefore  *time.Time `json:"send_before"`
	// DoubtSince is set while an email or charge may have had its effect.
	DoubtSince *time.Time `json:"doubt_since"`
	// Payload is the start of the payload, or nil once it is erased.
	Payload      *string `json:"payload_excerpt"`
	PayloadBytes int     `json:"payload_bytes"`
	// Charge is set for a charge that was tried or found.
	Charge   *Charge `json:"charge"`
	InFlight bool    `json:"in_flight"`
	// DueAt is when it is next tried or looked at.
	DueAt *time.Time `json:"due_at"`
	// BlockedBy is the key of the message that it waits behind.
	BlockedBy *string `json:"blocked_by"`
	// Obstacle is why its destination takes nothing now: paused, held, disabled or unserved.
	Obstacle       string `json:"obstacle"`
	ObstacleReason string `json:"obstacle_reason"`
	// Actions are those of retry, cancel, resolve and erase that it would accept now.
	Actions []string `json:"actions"`
	// History is oldest first.
	History []Entry `json:"history"`
	// NextStep says what is safe to do, for people.
	NextStep string `json:"next_step" db:"-"`
}

// Detail reads one message, in one snapshot.
func (s *Store) Detail(ctx context.Context, key string) (Detail, error) {
	d, err := first(Query(ctx, s, pgx.RowToStructByPos[Detail], `
		SELECT `+summaryColumns+`, coalesce(l.type, CASE WHEN e.id IS NOT NULL THEN 'endpoint' END, ''),
		       m.priority, m.ordering_key, `+printable("m.send_after")+`, `+printable("m.send_before")+`,
		       `+printable("m.doubt_since")+`, left(m.payload::text, $2), coalesce(octet_length(m.payload::text), 0),
		       (SELECT to_json(c) FROM outbox.charges c WHERE message_id = m.id),
		       coalesce(q.lease_id IS NOT NULL AND q.due_at > now(), false),
		       CASE WHEN q.due_at < '9999-01-01Z' AND (q.lease_id IS NULL OR q.due_at <= now()) THEN `+printable("q.due_at")+` END,
		       (SELECT blocked_by FROM outbox.blocked WHERE dedupe_key = m.dedupe_key),
		       CASE WHEN q.message_id IS NULL THEN ''
		            WHEN l.paused_at IS NOT NULL THEN 'paused'
		            WHEN e.disabled_at IS NOT NULL THEN 'disabled'
		            WHEN e.id IS NULL AND coalesce(l.served_at <= now() - $4::interval, true) THEN 'unserved'
		            WHEN l.held_since IS NOT NULL THEN 'held' ELSE '' END,
		       coalesce(CASE WHEN q.message_id IS NOT NULL
		                     THEN coalesce(e.disabled_reason, CASE WHEN l.held_since IS NOT NULL THEN l.hold_reason END) END, ''),
		       ARRAY(SELECT a FROM unnest('{retry,cancel,resolve,erase}'::text[]) a WHERE outbox.refusal(a, m.dedupe_key) IS NULL),
		       (SELECT coalesce(json_agg(j ORDER BY at), '[]')
		        FROM (SELECT * FROM outbox.journal WHERE message_id = m.id
		              UNION ALL
		              SELECT * FROM outbox.delivery_entry(m.id, m.delivery_at, m.attempts, m.delivery_ms, m.delivery_status) WHERE m.delivery_at IS NOT NULL
		              ORDER BY at DESC LIMIT $3) j)
		FROM outbox.messages m
		LEFT JOIN outbox.queue q ON q.message_id = m.id
		LEFT JOIN outbox.lanes l ON l.destination = m.destination
		LEFT JOIN outbox.endpoints e ON e.id = m.destination
		WHERE m.dedupe_key = $1`, key, ExcerptLength, HistoryLength, servedFor))
	if errors.Is(err, pgx.ErrNoRows) {
		return d, ErrNoMessage
	}
	d.NextStep = d.nextStep()
	return d, err
}

func (d Detail) nextStep() string {
	switch d.State {
	case dedupe.StateSent:
		return "Nothing: it was sent."
	case dedupe.StateDeclined:
		return "The customer was not charged. To try the card again, enqueue a charge under a new key."
	case dedupe.StateProcessing:
		return "Wait. Stripe has the charge and will answer later. Do not charge again."
	case dedupe.StateUnknown:
		return d.unknownStep()
	case dedupe.StateFailed, dedupe.StateCancelled:
		return d.unsentStep()
	case dedupe.StatePending:
	}
	step := d.pendingStep()
	if d.DoubtSince != nil {
		step += " It may have had its effect already, so do not send it another way."
	}
	return step
}

func (d Detail) unknownStep() string {
	const lead = "It may have had its effect, so do not send it another way. "
	const notThere = "If you are sure that it is not, resolve it as failed; it can then be retried."
	if d.Type != "stripe" {
		return lead + fmt.Sprintf("Look in Resend for an email with the tag value %s. If it is there, resolve it as sent. ", dedupe.Hash(d.Key)) + notThere
	}
	look := lead + fmt.Sprintf("Look in Stripe for a payment whose metadata has the billing_key %s. ", dedupe.WireKey(d.Key))
	const paid = "If it is there and paid, resolve it as sent. "
	if d.ErrorCode != nil {
		switch *d.ErrorCode {
		case string(dedupe.ProviderError), string(dedupe.StoredError):
			return look + paid + "If it is not, Stripe may still complete it: wait, or ask Stripe's support before you resolve it as failed and retry."
		case "multiple_matches":
			return look + "There are several: refund all but one that is paid, and resolve it as sent. If none is paid, resolve it as failed."
		case "amount_mismatch":
			return look + "Its amount or currency differs: if it is paid, put the difference right and resolve it as sent."
		}
	}
	return look + paid + notThere
}

func (d Detail) unsentStep() string {
	effect := "It had no effect."
	if d.Type == "webhook" || d.Type == "endpoint" {
		effect = "No receiver confirmed it, and a retry keeps its webhook-id."
	}
	switch {
	case d.Payload == nil:
		return effect + " Its payload is erased, so sending it takes a new key."
	case d.ErrorCode != nil && *d.ErrorCode == "invalid_payload":
		return effect + " Enqueue a corrected payload under a new key, or correct this one and retry it."
	case d.ErrorCode != nil && *d.ErrorCode == "expired":
		return effect + " Its send_before has passed, so sending it takes a new key."
	}
	return effect + " Once the cause is gone, it is safe to retry."
}

// WaitsForFix reports whether it is pending, and its last attempt was refused
// for a cause that only an operator can mend.
func (d Detail) WaitsForFix() bool {
	for _, e := range slices.Backward(d.History) {
		if e.Kind == KindAttempt {
			return d.State == dedupe.StatePending && d.ErrorCode != nil && e.Outcome == dedupe.Blocked.String()
		}
	}
	return false
}

func (d Detail) pendingStep() string {
	switch {
	case d.InFlight:
		return "Wait: it is in flight."
	case d.Obstacle == "paused":
		return "Its destination is paused. Resume that."
	case d.Obstacle == "disabled":
		return "Its endpoint is disabled. Enable that once it works."
	case d.Obstacle == "unserved":
		return "No running dispatcher serves its destination. Start or configure one, or cancel it."
	case d.BlockedBy != nil:
		return fmt.Sprintf("It waits behind %s, which has the same ordering key. See to that one.", *d.BlockedBy)
	case d.Obstacle == "held":
		return "Its destination is held, and resumes by itself once the cause is mended."
	case d.WaitsForFix():
		return "The provider refuses it until the cause in its error is mended. Then it goes out by itself; a retry skips the wait."
	case d.ErrorCode != nil:
		return "Wait: it will be tried again. Once the cause is gone, a retry skips the wait."
	}
	return "Wait: it goes out when it is due."
}
