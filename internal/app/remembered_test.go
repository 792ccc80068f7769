package app_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app"
	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

// refuseFirst has Stripe refuse the first write of a key, and store that.
func refuseFirst(r *apptest.Rig, key string, refusal fakestripe.Refusal) {
	var done atomic.Bool
	r.Stripe.SetFaults(func(c fakestripe.Call) fakestripe.Fault {
		if c.Op.Writes() && c.Key == key && !done.Swap(true) {
			return fakestripe.Fault{Kind: fakestripe.Refuse, Refusal: refusal}
		}
		return fakestripe.Fault{}
	})
}

// expectWaitForKey runs a daemon until Stripe has answered a key from memory twice.
func expectWaitForKey(r *apptest.Rig, key string) {
	r.T.Helper()
	r.Start()
	r.Until("it has met its refusal twice", func() bool {
		if row := r.Row(key); row.State != dedupe.StatePending {
			r.T.Fatalf("it should wait, but is %+v", row)
		}
		return apptest.Value[int](r, `SELECT count(*) FROM outbox.attempts WHERE error_code = 'key_remembered'`) >= 2
	})
	r.Until("show explains it", func() bool {
		m, err := app.Operator(r.Config, r.Store).Message(r.T.Context(), key)
		r.Must(err)
		return strings.Contains(m.NextStep, "cancel it and enqueue it under a new key")
	})
}

func TestChargeThatMeetsItsOwnStoredRefusalWaitsAndIsSentOnceStripeForgets(t *testing.T) {
	t.Parallel()
	corrected := strings.Replace(apptest.ChargePayload, "1999", "500", 1)
	correct := `SELECT outbox.put('bill', 'billing', '` + corrected + `', 'replace')`
	for name, c := range map[string]struct {
		withIntent bool
		reopen     string
		intents    string
	}{
		"retried":                       {false, `SELECT outbox.retry('bill')`, "1999 succeeded"},
		"corrected":                     {false, correct, "500 succeeded"},
		"corrected, with an old intent": {true, correct, "1999 canceled, 500 succeeded"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := apptest.New(t, apptest.Options{})
			refuseFirst(r, "bill", fakestripe.Refusal{Code: "resource_missing", Message: "No such PaymentMethod.", WithIntent: c.withIntent})
			r.Enqueue("bill", apptest.Billing, apptest.ChargePayload)
			r.Drain()
			r.Await("bill", dedupe.StateFailed)
			r.Exec(c.reopen)
			expectWaitForKey(r, "bill")
			r.Stripe.ExpireKeys()
			r.Await("bill", dedupe.StateSent)

			var intents []string
			for _, intent := range r.Stripe.Intents("bill") {
				intents = append(intents, fmt.Sprint(intent.Amount, " ", intent.Status))
			}
			if got := strings.Join(intents, ", "); got != c.intents || r.Stripe.Count(fakestripe.OpList) == 0 {
				t.Errorf("Stripe has %q after %d lists, want %q", got, r.Stripe.Count(fakestripe.OpList), c.intents)
			}
		})
	}
}

func TestCorrectedRefundWaitsForItsKeyAndIsMadeOnce(t *testing.T) {
	t.Parallel()
	r := apptest.New(t, apptest.Options{})
	refuseFirst(r, "back", fakestripe.Refusal{Code: "parameter_invalid_integer", Message: "Invalid amount."})
	r.Enqueue("bill", apptest.Billing, apptest.ChargePayload)
	r.Drain()
	r.Enqueue("back", apptest.Billing, `{"refund_of": "bill", "amount": 1}`)
	r.Drain()
	r.Await("back", dedupe.StateFailed)
	r.Exec(`SELECT outbox.put('back', 'billing', '{"refund_of": "bill", "amount": 100}', 'replace')`)
	expectWaitForKey(r, "back")
	r.Stripe.ExpireKeys()
	r.Await("back", dedupe.StateSent)
	linked := apptest.Value[int](r, `SELECT amount FROM outbox.follow_ups`)
	if refunds := r.Stripe.AllRefunds(); len(refunds) != 1 || refunds[0].Amount != 100 || linked != 100 {
		t.Errorf("Stripe has the refunds %+v, and the ledger has one of %d", refunds, linked)
	}
}

func TestChargeThatWaitsForItsKeyFindsAPaymentThatARestoreForgot(t *testing.T) {
	t.Parallel()
	r := apptest.New(t, apptest.Options{})
	refuseFirst(r, "bill", fakestripe.Refusal{Code: "resource_missing", Message: "No such PaymentMethod."})
	r.Enqueue("bill", apptest.Billing, apptest.ChargePayload)
	r.Drain()
	// A correction was paid, and then a restore forgot it.
	r.Stripe.Seed(fakestripe.Intent{BillingKey: "bill", Customer: "cus_1", Amount: 700, Currency: "usd", Status: fakestripe.StatusSucceeded})
	r.Exec(`SELECT outbox.put('bill', 'billing', $1::text, 'replace')`, strings.Replace(apptest.ChargePayload, "1999", "500", 1))
	r.Start()
	if row := r.Await("bill", dedupe.StateUnknown); row.ErrorCode != "amount_mismatch" || len(r.Stripe.Intents("bill")) != 1 {
		t.Errorf("it is %+v, and Stripe has %+v", row, r.Stripe.Intents("bill"))
	}
}
