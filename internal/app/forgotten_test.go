package app_test

import (
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

// These charges were paid, and a restore has forgotten the attempt.

func TestPostponingAChargeDoesNotReopenItsKeyWindow(t *testing.T) {
	r := newRig(t)
	r.Stripe.Seed(paid("k"))
	enqueueOverdue(r, "k")
	r.Exec(`UPDATE outbox.messages SET send_after = now()`)
	r.Drain()
	if row := r.Row("k"); row.State != dedupe.StateSent || r.Stripe.Count(fakestripe.OpCreate) != 0 {
		t.Errorf("the row is %+v after %d creates", row, r.Stripe.Count(fakestripe.OpCreate))
	}
}

func TestOverdueChargeGetsALookBeforeItIsCancelled(t *testing.T) {
	r := newRig(t)
	r.Stripe.Seed(paid("paid"))
	enqueueOverdue(r, "paid")
	enqueueOverdue(r, "unpaid")
	r.Exec(`UPDATE outbox.messages SET send_before = now() - interval '1 day'`)
	r.Start()
	r.Await("paid", dedupe.StateSent)
	if r.Await("unpaid", dedupe.StateCancelled); r.Stripe.Count(fakestripe.OpCreate) != 0 {
		t.Error("a charge was created after its send_before")
	}
}

func TestChargeCreatedAtTheZeroTimeIsOverdue(t *testing.T) {
	r := newRig(t)
	r.Stripe.Seed(paid("k"))
	r.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, created_at)
		VALUES ('k', 'billing', $1::text::json, '0001-01-01 00:00Z')`, apptest.ChargePayload)
	r.Drain()
	if row := r.Row("k"); row.State != dedupe.StateSent || r.Stripe.Count(fakestripe.OpCreate) != 0 {
		t.Errorf("the row is %+v after %d creates", row, r.Stripe.Count(fakestripe.OpCreate))
	}
}
