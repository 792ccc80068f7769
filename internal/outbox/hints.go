package outbox

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// Receipt is what became of an event that a provider posted.
type Receipt string

// The receipts.
const (
	Stored   Receipt = "stored"
	Repeated Receipt = "repeated"
	Ignored  Receipt = "ignored"
)

// Hint is a stored event, leased to this process. Its Owner is empty.
type Hint struct {
	senders.Event
	Destination string
	// MessageID is 0 until a read has shown whose the object is.
	MessageID int64
	// Age is how long it has been stored.
	Age         time.Duration
	leasedUntil time.Time
}

// StoreHint stores an event, unless it is stored already or is about no message of the destination.
func (s *Store) StoreHint(ctx context.Context, destination string, e senders.Event) (Receipt, error) {
	row, err := json.Marshal(struct {
		Destination string              `json:"destination"`
		ID          string              `json:"event_id"`
		At          time.Time           `json:"happened_at,omitzero"`
		Type        string              `json:"type"`
		Name        string              `json:"event"`
		Object      string              `json:"object_id"`
		Part        string              `json:"part_id"`
		Scope       string              `json:"scope"`
		Detail      senders.EventDetail `json:"detail,omitzero"`
	}{destination, e.ID, plausible(e.At), e.Type, e.Name, e.Object, e.Part, e.Scope, e.Detail})
	if err != nil {
		return "", err
	}
	receipt, err := Value[Receipt](ctx, s, `SELECT outbox.store_hint(json_populate_record(NULL::outbox.hints, $1::text::json), $2, $3, $4)`,
		Prose(row), e.Owner.Key, e.Owner.KeyHash, e.Owner.Customer)
	if errors.Is(err, ErrUnstorable) {
		// No message can have such a key.
		return Ignored, nil
	}
	return receipt, err
}

// plausible turns a time that is missing or absurd into the zero time.
func plausible(t time.Time) time.Time {
	if t.Unix() <= 0 || t.After(farFuture) {
		return time.Time{}
	}
	return t.UTC()
}

// ClaimHints leases some of a destination's due hints. With reads, it takes none while the destination is paused or held.
func (s *Store) ClaimHints(ctx context.Context, destination string, reads bool, most int, lease time.Duration) ([]Hint, error) {
	return Query(ctx, s, func(row pgx.CollectableRow) (Hint, error) {
		h := Hint{Destination: destination}
		err := row.Scan(&h.ID, &h.Type, &h.Name, &h.At, &h.Object, &h.Part, &h.Scope, &h.Detail, &h.MessageID, &h.Age, &h.leasedUntil)
		return h, err
	}, `SELECT event_id, type, event, happened_at, object_id, part_id, scope, coalesce(detail, '{}'), coalesce(message_id, 0), now() - received_at, leased_until
		FROM outbox.claim_hints($1, $2, $3, $4)`, destination, reads, most, lease)
}

// Subject is the message that a hint is about.
type Subject struct {
	Key        string
	State      dedupe.State
	ProviderID string
	InFlight   bool
	// Account is a charge's connected account. It is nil if no worker has seen the charge.
	Account  *string
	Customer string
}

// HintSubject returns ErrNoMessage if the message is gone, has moved, or came with a copy of the database.
func (s *Store) HintSubject(ctx context.Context, h Hint) (Subject, error) {
	subject, err := first(Query(ctx, s, pgx.RowToStructByPos[Subject], `
		SELECT dedupe_key, state, coalesce(provider_id, ''),
		       EXISTS (SELECT FROM outbox.queue WHERE message_id = $1 AND (lease_id IS NOT NULL AND due_at > now()) IS TRUE),
		       c.account, coalesce(c.customer, '')
		FROM outbox.messages LEFT JOIN outbox.charges c ON c.message_id = $1
		WHERE id = $1 AND (destination = $2 AND NOT outbox.is_copied($1)) IS TRUE`, h.MessageID, h.Destination))
	if errors.Is(err, pgx.ErrNoRows) {
		return subject, ErrNoMessage
	}
	return subject, err
}

// HintContent reads the frozen request of a hint's message, or else its payload. Both are nil once it is erased.
func (s *Store) HintContent(ctx context.Context, h Hint) (frozen, payload []byte, _ error) {
	type content struct{ Frozen, Payload []byte }
	c, err := first(Query(ctx, s, pgx.RowToStructByPos[content], `
		SELECT f.request, CASE WHEN f.request IS NULL THEN m.payload::text END
		FROM outbox.messages m LEFT JOIN outbox.frozen f ON f.message_id = $1 WHERE m.id = $1`, h.MessageID))
	return c.Frozen, c.Payload, err
}

// thisHint selects the row of the hint whose destination and id are the first two arguments.
const thisHint = ` FROM outbox.hints h WHERE destination = $1 AND event_id = $2 AND forget_at IS NULL`

// BelieveHint settles the hint's message if that is in doubt, records its event, and finishes
// the hint. It does nothing, and returns false, while the message is in flight or still to be sent.
func (s *Store) BelieveHint(ctx context.Context, h Hint) (bool, error) {
	done, err := QueryYielding(ctx, s, pgx.RowTo[bool], `SELECT outbox.believe_hint(h)`+thisHint, h.Destination, h.ID)
	return len(done) == 0 || done[0], err
}

// HurryForHint brings forward the next look at the hint's message, once for each hint.
func (s *Store) HurryForHint(ctx context.Context, h Hint) error {
	_, err := QueryYielding(ctx, s, pgx.RowTo[bool], `SELECT outbox.hurry_for_hint(h) IS NULL`+thisHint, h.Destination, h.ID)
	return err
}

// TieHint stores and returns the id of the message that an owner names, or 0 if there is none.
func (s *Store) TieHint(ctx context.Context, h Hint, o senders.Owner) (int64, error) {
	id, err := Value[int64](ctx, s, `
		UPDATE outbox.hints SET message_id = outbox.find_owner(destination, object_id, $3, $4, $5)
		WHERE destination = $1 AND event_id = $2 RETURNING coalesce(message_id, 0)`, h.Destination, h.ID, o.Key, o.KeyHash, o.Customer)
	if errors.Is(err, ErrUnstorable) || errors.Is(err, pgx.ErrNoRows) {
		return 0, nil
	}
	return id, err
}

// CopyView is what a copy of the database can tell of a hint's object with no request.
type CopyView struct {
	// IsCopy is false for an outbox that was never marked as a copy. The rest is then zero.
	IsCopy bool
	// Own means that a message added since the copy has the object. Undecided means that one may yet turn out to.
	Own, Undecided bool
}

// HintInCopy reads a CopyView. It searches only the messages that were added since the copy was marked.
func (s *Store) HintInCopy(ctx context.Context, h Hint) (CopyView, error) {
	view, err := first(Query(ctx, s, pgx.RowToStructByPos[CopyView], `
		SELECT true, coalesce(own, false), coalesce(undecided, false)
		FROM outbox.environment, LATERAL (
			SELECT bool_or(provider_id = $2) AS own, bool_or(state = 'pending' AND doubt_since IS NOT NULL) AS undecided
			FROM outbox.messages WHERE destination = $1 AND id > copied_through) added
		WHERE copied_through > 0`, h.Destination, h.Object))
	if errors.Is(err, pgx.ErrNoRows) {
		return CopyView{}, nil
	}
	return view, err
}

// CheckMayRead returns an error if a pause or the outbox's stamp forbids a request to the destination.
func (s *Store) CheckMayRead(ctx context.Context, destination string) error {
	may, err := Value[bool](ctx, s, `
		SELECT outbox.check_environment() AND NOT EXISTS (SELECT FROM outbox.lanes WHERE destination = $1 AND paused_at IS NOT NULL)`, destination)
	if err == nil && !may {
		return errors.New("the destination is paused")
	}
	return err
}

// FinishHint ends a hint that has been dealt with. Its id is kept for a while, so that a repeat costs no read.
func (s *Store) FinishHint(ctx context.Context, h Hint) error {
	_, err := s.Exec(ctx, `SELECT outbox.finish_hint($1, $2)`, h.Destination, h.ID)
	return err
}

// DropHint removes a hint that has turned out to be about someone else's object.
func (s *Store) DropHint(ctx context.Context, h Hint) error {
	_, err := s.Exec(ctx, `DELETE`+thisHint, h.Destination, h.ID)
	return err
}

// PostponeHint ends a hint's lease. The fault is empty if the hint only waits for its message.
func (s *Store) PostponeHint(ctx context.Context, h Hint, wait time.Duration, fault string) error {
	_, err := s.Exec(ctx, `
		UPDATE outbox.hints
		SET due_at = now() + $3::interval, leased_until = NULL, error = nullif($4, ''),
		    failing_since = CASE WHEN $4 <> '' THEN coalesce(failing_since, now()) END
		WHERE destination = $1 AND event_id = $2 AND forget_at IS NULL`, h.Destination, h.ID, wait, Prose(fault))
	return err
}

// ForgetOldHints removes the hints that were dealt with, and are past their retention.
func (s *Store) ForgetOldHints(ctx context.Context) error {
	const batch = 1000
	for {
		n, err := first(QueryYielding(ctx, s, pgx.RowTo[int], `
			WITH gone AS (
				DELETE FROM outbox.hints WHERE ctid = ANY (ARRAY(
					SELECT ctid FROM outbox.hints WHERE forget_at <= now() ORDER BY forget_at LIMIT $1 FOR UPDATE SKIP LOCKED))
				RETURNING true
			)
			SELECT count(*) FROM gone`, batch))
		if Locked(err) {
			return nil
		} else if err != nil || n < batch {
			return err
		}
	}
}
