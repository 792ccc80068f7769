package dashboard_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

func TestUnknownChargeIsSettledOnlyOnceConfirmed(t *testing.T) {
	s := newSite(t)
	var mended atomic.Bool
	s.Stripe.SetFaults(func(c fakestripe.Call) fakestripe.Fault {
		if c.Op == fakestripe.OpCreate && !mended.Load() {
			return fakestripe.Fault{Kind: fakestripe.Error500}
		}
		return fakestripe.Fault{}
	})
	s.Settings(apptest.Billing).Settle = time.Millisecond
	s.withDaemon()
	for _, key := range []string{"paid", "unpaid"} {
		s.Enqueue(key, apptest.Billing, apptest.ChargePayload)
		s.Await(key, dedupe.StateUnknown)
	}
	s.get("/").expect(200, messagePath("paid"), messagePath("unpaid"), "may have had its effect")
	s.get("/messages?q=cus_1").expect(200, messagePath("paid"), messagePath("unpaid"))
	s.get("/messages?q=cus_2").expect(200, "No messages match")
	s.get(messagePath("paid")).expect(200, "Look in Stripe", "19.99 USD", "HTTP 500").without(`action="/retry"`, apptest.StripeKey)

	s.post("/retry", "key", "paid").expect(409, "check with the provider, then resolve it")
	s.post("/cancel", "key", "paid").expect(409, "it is unknown, not pending")
	s.post("/resolve", "key", "paid", "as", "sent", "reason", " ").expect(400, "say how you know")
	s.post("/resolve", "key", "paid", "as", "paid", "reason", "seen").expect(400, "sent or failed")
	s.post("/resolve", "key", "paid", "as", "failed", "reason", "seen", "provider_id", "pi_1").expect(400, "goes only with")
	asked := s.post("/resolve", "key", "paid", "as", "sent", "reason", `seen "at" Stripe`, "provider_id", "pi_1", "confirm", "yes").expect(428, "19.99 USD", "cus_1")
	if s.Row("paid").State != dedupe.StateUnknown {
		t.Fatal("it changed before it was confirmed")
	}
	s.follow(s.confirm(asked)).expect(200, "Resolved paid as sent.", `as sent: seen "at" Stripe`, "Action by dashboard")
	if row := s.Row("paid"); row.State != dedupe.StateSent || row.ProviderID != "pi_1" {
		t.Errorf("it became %+v", row)
	}
	s.follow(s.confirm(asked)).expect(200, "Already done: paid was resolved")

	s.confirm(s.post("/resolve", "key", "unpaid", "as", "failed", "reason", "not there").expect(428, "charges the customer twice")).expect(303)
	mended.Store(true)
	s.Stripe.ExpireKeys()
	asked = s.post("/retry", "key", "unpaid")
	if s.Row("unpaid").State != dedupe.StateFailed {
		t.Fatal("it was retried before that was confirmed")
	}
	s.confirm(asked).expect(303)
	s.Await("unpaid", dedupe.StateSent)
	s.follow(s.confirm(asked)).expect(200, "Already done: unpaid was retried", "is now sent")
	s.post("/retry", "key", "unpaid").expect(409, "never sent twice")
	if paid, unpaid := s.Stripe.Effects("paid"), s.Stripe.Effects("unpaid"); paid != 0 || unpaid != 1 {
		t.Errorf("Stripe made %d and %d charges, want 0 and 1", paid, unpaid)
	}
}

func TestActionsWithoutMoneyApplyAtOnce(t *testing.T) {
	s := newSite(t).withDaemon()
	s.follow(s.post("/pause", "destination", apptest.Email)).expect(200, "Paused email in every process", `action="/resume"`)
	s.Enqueue("k", apptest.Email, apptest.EmailPayload)
	s.get("/").expect(200, "Paused since", "1 message waiting")
	s.follow(s.post("/cancel", "key", "k")).expect(200, "Cancelled k.")
	s.Await("k", dedupe.StateCancelled)
	s.post("/retry", "key", "k").expect(303)
	s.post("/resume", "destination", apptest.Email).expect(303)
	s.Await("k", dedupe.StateSent)
	s.post("/retry", "key", "k").expect(409, "never sent twice")
	if n := s.Resend.Effects("k"); n != 1 {
		t.Errorf("%d emails were sent", n)
	}

	s.post("/retry", "key", "missing").expect(404, "No message has this key")
	s.post("/pause", "destination", "missing").expect(404)
	s.post("/resume", "destination", "ep_missing").expect(404)
}

func TestCancellingOrResumingChargesIsConfirmed(t *testing.T) {
	s := newSite(t).withDaemon()
	s.post("/pause", "destination", apptest.Billing).expect(303)
	s.EnqueueMany("k", apptest.Billing, apptest.ChargePayload, 2)
	s.Enqueue("stray", "never-served", apptest.ChargePayload)
	s.post("/cancel", "key", "stray").expect(428, "may be a charge")
	cancel, resume := s.post("/cancel", "key", "k1"), s.post("/resume", "destination", apptest.Billing).expect(428, "2 messages waiting")
	if backlog := s.Backlog(apptest.Billing); backlog.PausedAt == nil || backlog.Pending != 2 {
		t.Fatalf("before any confirmation, it is %+v", backlog)
	}
	s.confirm(cancel).expect(303)
	s.confirm(resume).expect(303)
	s.Await("k2", dedupe.StateSent)
	if s.Row("k1").State != dedupe.StateCancelled || s.Stripe.Effects("k1") != 0 {
		t.Error("the cancelled charge was not kept back")
	}
}
