package main

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

// billingSite sends four charges at a time, so that a small run outlasts those in flight.
func billingSite(t *testing.T) *site {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.Settings(apptest.Billing).Concurrency = 4
	s.configure("")
	return s
}

// billCustomers enqueues run-1 to run-N, for cus_1 to cus_N. The method is SQL, in terms of i.
func (s *site) billCustomers(n int, method string) {
	s.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload)
		SELECT 'run-' || i, 'billing', json_build_object('amount', 1999, 'currency', 'usd', 'customer', 'cus_' || i, 'payment_method', `+method+`)
		FROM generate_series(1, $1::integer) i`, n)
}

const everyCardIsGood = `'pm_card_visa'`

func (s *site) refuseEveryCharge(refusal fakestripe.Refusal) {
	s.Stripe.SetFaults(func(fakestripe.Call) fakestripe.Fault {
		return fakestripe.Fault{Kind: fakestripe.Refuse, Refusal: refusal}
	})
}

func (s *site) billingProbes() int {
	return apptest.Value[int](s.Rig, `SELECT coalesce(max(probes), 0) FROM outbox.lanes WHERE destination = 'billing' AND held_since IS NOT NULL`)
}

func (s *site) billingIsHeld() bool {
	return apptest.Value[bool](s.Rig, `SELECT count(held_since) > 0 FROM outbox.lanes WHERE destination = 'billing'`)
}

func (s *site) billingWasEverHeld() bool {
	return apptest.Value[bool](s.Rig, `SELECT held_since IS NOT NULL OR stopped_for > '0' FROM outbox.lanes WHERE destination = 'billing'`)
}

// awaitBillingProbes ends the test if the run is used up first.
func (s *site) awaitBillingProbes(n int) {
	s.T.Helper()
	s.Until("the hold has had its probes", func() bool { return s.billingProbes() >= n || s.Count(dedupe.StatePending) == 0 })
	if !s.billingIsHeld() {
		s.T.Fatalf("the run is used up with no hold: %d failed, %d declined", s.Count(dedupe.StateFailed), s.Count(dedupe.StateDeclined))
	}
}

func (s *site) wantBillingHoldShown(code string) {
	s.T.Helper()
	if status := s.run("status"); !strings.Contains(status.String(), "held ("+code+")") {
		s.T.Errorf("status does not show the hold:\n%s", status)
	}
}

func (s *site) wantOnePaidIntentEach(n int) {
	s.T.Helper()
	s.AwaitCount(dedupe.StateSent, n)
	if intents, paid := len(s.Stripe.AllIntents()), len(s.Stripe.AllEffects()); intents != n || paid != n {
		s.T.Errorf("Stripe has %d intents and %d paid keys, want %d of each", intents, paid, n)
	}
}

func TestARestrictedStripeAccountHoldsTheRunAndUsesUpNoCharge(t *testing.T) {
	t.Parallel()
	for name, withIntent := range map[string]bool{"without an intent": false, "with an intent": true} {
		t.Run(name, func(t *testing.T) {
			const n = 40
			s := billingSite(t)
			s.refuseEveryCharge(fakestripe.Refusal{Message: fakestripe.Restricted.Message, WithIntent: withIntent})
			s.billCustomers(n, everyCardIsGood)
			s.start("run")
			s.awaitBillingProbes(4)
			s.wantBillingHoldShown("account_restricted")
			if pending := s.Count(dedupe.StatePending); pending != n {
				t.Fatalf("%d of %d charges are left", pending, n)
			}

			// Stripe still replays the refusals that it has stored.
			s.Stripe.SetFaults(nil)
			s.Until("the hold ends", func() bool { return !s.billingIsHeld() })
			if !withIntent {
				s.Until("a stored refusal is replayed", func() bool { return strings.Contains(s.Row("run-1").LastError, "stored reply") })
				s.Stripe.ExpireKeys()
			}
			s.wantOnePaidIntentEach(n)
		})
	}
}

func TestARefusedIntentIsConfirmedAfterItsKeyIsForgotten(t *testing.T) {
	s := billingSite(t)
	s.refuseEveryCharge(fakestripe.Refusal{Message: fakestripe.Restricted.Message, WithIntent: true})
	s.billCustomers(1, everyCardIsGood)
	daemon := s.start("run")
	s.awaitBillingProbes(2)
	daemon.signal(syscall.SIGTERM).wait()

	// As an older daemon would leave it: two days on, with no stored request.
	s.Exec(`DELETE FROM outbox.frozen; UPDATE outbox.messages SET created_at = created_at - interval '2 days'`)
	s.Stripe.ExpireKeys()
	s.Stripe.SetFaults(nil)
	s.start("run")
	s.Await("run-1", dedupe.StateSent)
	s.wantOnePaidIntentEach(1)
}

func TestARunOfUnfamiliarRefusalsHoldsEveryProcess(t *testing.T) {
	const n = 60
	s := billingSite(t)
	s.refuseEveryCharge(fakestripe.Refusal{Code: "brand_new_trouble", Message: "No."})
	s.start("run").url()
	s.start("run").url()
	s.billCustomers(n, everyCardIsGood)
	s.awaitBillingProbes(3)
	s.wantBillingHoldShown("brand_new_trouble")
	failed := s.Count(dedupe.StateFailed)
	s.awaitBillingProbes(s.billingProbes() + 4)
	if now := s.Count(dedupe.StateFailed); now != failed || failed > n/2 {
		t.Fatalf("%d charges failed before the hold, and %d after more probes", failed, now)
	}

	// A retried charge meets its stored refusal, and must outlast it.
	s.Stripe.SetFaults(nil)
	s.Until("the hold ends", func() bool { return !s.billingIsHeld() })
	s.Exec(`SELECT outbox.retry(dedupe_key) FROM outbox.messages WHERE state = 'failed'`)
	s.Until("a stored refusal is replayed", func() bool { return strings.Contains(s.Row("run-1").LastError, "stored reply") })
	s.Stripe.ExpireKeys()
	s.wantOnePaidIntentEach(n)
}

func TestARunOfLikeDeclinesHoldsUntilAnOperatorProbes(t *testing.T) {
	const n = 80
	s := billingSite(t)
	s.billCustomers(n, fmt.Sprintf(`'%s'`, fakestripe.MethodDeclined))
	s.start("run")
	s.Until("it is held", func() bool { return s.billingIsHeld() || s.Count(dedupe.StatePending) == 0 })
	s.wantBillingHoldShown("generic_decline")
	if soon := apptest.Value[bool](s.Rig, `SELECT held_until < now() + interval '30 minutes' FROM outbox.lanes WHERE destination = 'billing'`); soon {
		t.Error("probes would use up the run")
	}

	s.Exec(`UPDATE outbox.messages SET payload = (payload::jsonb || '{"payment_method": "pm_card_visa"}')::json WHERE state = 'pending'`)
	s.Until("the rest are paid", func() bool {
		if s.billingIsHeld() {
			s.ok("resume", apptest.Billing)
		}
		return s.Count(dedupe.StatePending) == 0
	})
	if declined := s.Count(dedupe.StateDeclined); declined > n*2/3 {
		t.Errorf("%d of %d were declined", declined, n)
	}
}

func TestOrdinaryDeclinesAndBadRowsHoldNothing(t *testing.T) {
	const n = 80
	s := billingSite(t)
	s.billCustomers(n, fmt.Sprintf(`CASE WHEN i <= 35 THEN '%s' WHEN i %% 4 = 0 THEN '%s' WHEN i %% 4 = 1 THEN '%s' ELSE '%s' END`,
		fakestripe.MethodInsufficientFunds, fakestripe.MethodMissing, fakestripe.MethodVisa, fakestripe.MethodDeclined))
	s.ok("run", "--drain")
	if s.Count(dedupe.StatePending) > 0 || s.Count(dedupe.StateFailed) != 12 || s.billingWasEverHeld() {
		t.Errorf("%s", s.run("status"))
	}
}

func TestAChargeThatStripeCannotMakeYetWaitsAndIsTriedAgain(t *testing.T) {
	s := billingSite(t)
	refusal := func(code string, header http.Header) fakestripe.Fault {
		body := fmt.Sprintf(`{"error": {"type": "invalid_request_error", "code": %q, "message": "Not now."}}`, code)
		return fakestripe.Fault{Kind: fakestripe.Custom, Status: http.StatusBadRequest, Header: header, Body: body}
	}
	faults := map[string]fakestripe.Fault{
		"run-1": refusal("charge_exceeds_source_limit", nil),
		"run-2": refusal("payment_method_not_available", nil),
		"run-3": refusal("brand_new_trouble", http.Header{"Stripe-Should-Retry": {"true"}}),
	}
	s.Stripe.SetFaults(func(c fakestripe.Call) fakestripe.Fault {
		if c.N > 2 {
			return fakestripe.Fault{}
		}
		return faults[c.Key]
	})
	s.billCustomers(len(faults), everyCardIsGood)
	s.start("run")
	for key := range faults {
		s.Await(key, dedupe.StateSent)
	}
	s.wantOnePaidIntentEach(len(faults))
}

func TestAChargeThatAwaitsApprovalIsNeverSentAgain(t *testing.T) {
	s := billingSite(t)
	s.refuseEveryCharge(fakestripe.Refusal{Code: "approval_required", Message: "This needs approval."})
	s.billCustomers(1, everyCardIsGood)
	s.start("run")
	if row := s.Await("run-1", dedupe.StateUnknown); row.ErrorCode != "approval_required" {
		t.Errorf("the row is %+v", row)
	}

	s.Stripe.SetFaults(nil)
	s.Stripe.ExpireKeys()
	s.Exec(`UPDATE outbox.messages SET created_at = created_at - interval '2 days'`)
	looks := s.Stripe.Count(fakestripe.OpList)
	s.Until("it is looked up again", func() bool { return s.Stripe.Count(fakestripe.OpList) >= looks+2 })
	s.Stripe.Seed(fakestripe.Intent{BillingKey: "run-1", Customer: "cus_1", Amount: 1999})
	s.Await("run-1", dedupe.StateSent)
	if n := len(s.Stripe.Requests("run-1")); n != 1 {
		t.Errorf("it was sent %d times", n)
	}
}

func TestACustomerOfTheOtherModeWaitsAlone(t *testing.T) {
	const n = 30
	s := billingSite(t)
	s.Stripe.SetCustomer("cus_1", fakestripe.CustomerOtherMode)
	s.Stripe.SetCustomer("cus_2", fakestripe.CustomerOtherMode)
	s.billCustomers(n, everyCardIsGood)
	// This one is past its key window, so it is a look that meets the customer.
	s.Exec(`UPDATE outbox.messages SET created_at = created_at - interval '2 days' WHERE dedupe_key = 'run-2'`)
	s.start("run")
	s.AwaitCount(dedupe.StateSent, n-2)
	s.Until("both are tried again and again", func() bool {
		return s.billingWasEverHeld() || (len(s.Stripe.Requests("run-1")) >= 6 && s.Stripe.Count(fakestripe.OpCustomer) >= 6)
	})
	if row := s.Row("run-1"); s.billingWasEverHeld() || row.State != dedupe.StatePending || row.ErrorCode != "wrong_mode" {
		t.Errorf("held: %v; the row is %+v", s.billingWasEverHeld(), row)
	}
}
