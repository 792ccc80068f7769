package main

import (
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

func TestAChargeThatAwaitsApprovalIsNoDeclineEvenIfItsReplyComesLate(t *testing.T) {
	s := billingSite(t)
	s.Stripe.SetFaults(func(c fakestripe.Call) fakestripe.Fault {
		if c.Op != fakestripe.OpCreate {
			return fakestripe.Fault{}
		}
		s.Exec(`UPDATE outbox.queue SET lease_id = 1, due_at = now() + '1 day'`)
		return fakestripe.Fault{Kind: fakestripe.Refuse, Refusal: fakestripe.Refusal{Code: "approval_required", WithIntent: true}}
	})
	s.billCustomers(1, everyCardIsGood)
	s.start("run")
	s.Until("the reply is kept as evidence", func() bool { return apptest.Value[int](s.Rig, `SELECT count(*) FROM outbox.journal WHERE late`) > 0 })
	s.Exec(`UPDATE outbox.queue SET due_at = now(), doubt_until = now(); INSERT INTO outbox.wake (destination) VALUES ('billing')`)
	s.Await("run-1", dedupe.StateUnknown)
}

func TestAChargeWhoseLooksAreRefusedNeedsAttention(t *testing.T) {
	s := billingSite(t)
	s.Stripe.SetCustomer("cus_1", fakestripe.CustomerOtherMode)
	s.billCustomers(1, everyCardIsGood)
	s.Exec(`UPDATE outbox.messages SET created_at = created_at - interval '2 days'`)
	if e := s.awaitAttention(s.start("run"), "needs_fix"); e.Key != "run-1" || s.Stripe.Count(fakestripe.OpCreate) != 0 {
		t.Errorf("status has %+v", e)
	}
}
