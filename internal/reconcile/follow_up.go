package reconcile

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// NoteFollowUp tells the rule whether a loaded message retries, voids or refunds a charge.
func (r *Reconciler) NoteFollowUp(m *outbox.Message) { m.FollowUp = r.followUpOf(m) != nil }

func (r *Reconciler) followUpOf(m *outbox.Message) *senders.FollowUp {
	payments, ok := r.Provider.(senders.Payments)
	if !ok {
		return nil
	}
	return payments.FollowUpOf(m.Body, m.Frozen)
}

// takeTurn returns what a follow-up's look needs to know of its charge, or else the change to
// record in place of a look. For any other message, both are nil.
func (r *Reconciler) takeTurn(ctx context.Context, m *outbox.Message) (*senders.Followed, *outbox.Change) {
	if !m.FollowUp {
		return nil, nil
	}
	f := r.followUpOf(m)
	turn, err := r.Store.TakeTurn(ctx, m, *f)
	switch {
	case ctx.Err() != nil:
		return nil, new(m.Release())
	case errors.Is(err, outbox.ErrUnstorable):
		turn.Fault = "no message has this key"
	case err != nil:
		const longestDetail = 300
		return nil, r.putOff(m, "look_interrupted", senders.Clean("cannot read its charge: "+err.Error(), longestDetail))
	}
	switch {
	case turn.Fault != "":
		return nil, new(m.RefusePayload(fmt.Errorf("%s: %s", f.Kind.Field(), turn.Fault)))
	case turn.WaitsFor != "":
		return nil, r.putOff(m, senders.CodeWaiting, "it waits for "+turn.WaitsFor)
	}
	return &turn.Followed, nil
}

// putOff backs a follow-up off with no request. The database hurries it once what it waits for has ended.
func (r *Reconciler) putOff(m *outbox.Message, code, detail string) *outbox.Change {
	next := dedupe.Next{Row: m.Row}
	next.PermitUntil = time.Time{}
	c := m.Change(next, r.Settings.Retry.Delay(m.Waits))
	c.Waiting = code == senders.CodeWaiting
	if m.State == dedupe.StatePending {
		c.Explain("", code, detail)
	}
	return &c
}
