package dispatch

import (
	"context"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// decide does what the rule says: send, look or skip. It leaves the result in the task.
func (e *Engine) decide(p phases, t *task) {
	// Since the claim, the row may have been deleted or finished by hand, or its endpoint disabled.
	gone := t.Key == "" || t.State.Finished() || (t.crew.endpoint && t.Endpoint == nil)
	if gone || p.working.Err() != nil || (senders.Passed(t.startBy) && !e.renew(p.working, t)) {
		t.giveBack()
		return
	}

	s := t.settings()
	var credential senders.Credential
	if !s.MayRepeat {
		credential = t.crew.dest.Provider.Credential()
		t.UseCredential(credential.Fingerprint)
		t.crew.dest.Reconciler.NoteFollowUp(t.Message)
	}
	switch decision := s.Policy().Decide(t.Row, t.Now()); {
	case decision.Step == dedupe.Skip:
		c := t.Change(decision.Next, 0)
		if decision.Next.Cause != "" {
			c.Explain(decision.Next.Cause, "", "")
		}
		t.skip(c)
	case t.Unreadable != nil:
		t.skip(t.RefusePayload(t.Unreadable))
	case decision.Step == dedupe.Send && s.MayRepeat:
		e.send(p, t, t.Now(), senders.Request{Body: t.Body}, decision.NotAfter)
	case decision.Step == dedupe.Send:
		e.sendAloneOrInBatch(p, t, credential, decision.NotAfter)
	case s.MayRepeat:
		// The row was inserted as processing or unknown. There is no provider to
		// look at, so it waits for a person.
		t.skip(t.Change(dedupe.Next{Row: t.Row, When: dedupe.Never}, 0))
	default:
		e.look(p.working, t)
	}
}

// renew gives a whole new lease to a large message that is late, and reports whether
// it did. If such a message were given back, a slow link would make it late again.
func (e *Engine) renew(ctx context.Context, t *task) bool {
	if !t.large() {
		return false
	}
	lease := t.settings().Lease(e.LeaseMargin)
	end := time.Now().Add(lease)
	owned, err := e.Store.Extend(ctx, t.Message, lease)
	if owned {
		t.leaseEnd = end
	}
	return owned && err == nil
}

func (e *Engine) look(ctx context.Context, t *task) {
	d := t.crew.dest
	_, end := e.Tracer.Start(outbox.KindLook, t.Message)
	change, look := d.Reconciler.Look(ctx, t.Message, true)
	end(look.Verdict.String(), look.Result)
	t.change = &change
	// With no entry, the payload was invalid, a follow-up must wait, or a shutdown cut the look short.
	if change.Entry != nil {
		t.result, t.health = look.Result, lookHealth(look, d.Settings.Traits, !change.PermitUntil.IsZero())
		if t.health == healthy && t.Caution == dedupe.BatchOverQuota {
			// Reads go on while the quota is used up. Ending the hold would put the next batch in doubt too.
			t.health = undecided
		}
		e.Observer.Looked(d.Name, look.Verdict)
	}
}
