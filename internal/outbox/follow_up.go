package outbox

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// Turn is the answer to a follow-up that asks to go. If Fault and WaitsFor are both empty, it may.
type Turn struct {
	// Fault says why the key that it names cannot be followed.
	Fault string
	// WaitsFor names the charge or the follow-up that comes first.
	WaitsFor string
	Followed senders.Followed
}

// TakeTurn lets a leased follow-up go ahead, unless its charge is unsettled or another follow-up of it is under way.
func (s *Store) TakeTurn(ctx context.Context, m *Message, f senders.FollowUp) (Turn, error) {
	scan := func(row pgx.CollectableRow) (t Turn, err error) {
		var (
			state  dedupe.State
			charge Charge
		)
		c := &t.Followed
		err = row.Scan(&t.Fault, &t.WaitsFor, &state, &c.ProviderID, &charge, &c.Voided, &c.Tries)
		c.Key, c.Charge, c.InDoubt = f.ChargeKey, senders.Charge(charge), m.InDoubt()
		c.Paid, c.Abandoned = state == dedupe.StateSent, state == dedupe.StateFailed || state == dedupe.StateCancelled
		return t, err
	}
	return first(Query(ctx, s, scan, `
		SELECT coalesce(fault, ''), coalesce(waits_for, ''), coalesce(charge_state, ''), coalesce(intent, ''),
		       coalesce(charge, '{}'), voided IS TRUE, coalesce(tries, '[]')
		FROM outbox.take_follow_up_turn($1, $2, $3, nullif($4::bigint, 0))`, m.ID, string(f.Kind), f.ChargeKey, f.Amount))
}

// FollowPayment makes a charge's row and its refunds agree with what a read showed. It is safe
// with a read that is out of date. If the row must change and is locked, the error is Locked.
func (s *Store) FollowPayment(ctx context.Context, chargeID int64, seen senders.Sighting) error {
	_, err := s.Exec(ctx, `SELECT outbox.follow_payment($1, $2::json -> 0)`, chargeID, proseJSON[senders.Sighting]{seen})
	return err
}
