package app_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app"
	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/reconcile"
)

// firstCreate makes the first create under each key go wrong.
func firstCreate(r *apptest.Rig, kind fakestripe.Kind) {
	r.Stripe.SetFaults(func(c fakestripe.Call) fakestripe.Fault {
		if c.Op == fakestripe.OpCreate && c.N == 1 {
			return fakestripe.Fault{Kind: kind}
		}
		return fakestripe.Fault{}
	})
}

// attemptOnce makes one attempt at each due message, and stops.
func attemptOnce(r *apptest.Rig, destination string) {
	retry := &r.Settings(destination).Retry
	usual := *retry
	retry.Initial, retry.Max = time.Hour, time.Hour
	r.Drain()
	*retry = usual
}

// dayPasses ages every message past the key window, and makes the providers' keys expire.
func dayPasses(r *apptest.Rig) {
	r.Exec(`UPDATE outbox.messages SET created_at = created_at - interval '25 h', doubt_since = doubt_since - interval '25 h'`)
	r.Exec(`UPDATE outbox.queue SET doubt_until = doubt_until - interval '25 h'`)
	r.Exec(`SELECT outbox.retry(dedupe_key) FROM outbox.messages WHERE state = 'pending'`)
	r.Stripe.ExpireKeys()
}

func enqueueOverdue(r *apptest.Rig, key string) {
	r.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, created_at)
		VALUES ($1, 'billing', $2::text::json, now() - interval '2 days')`, key, apptest.ChargePayload)
}

func paid(key string) fakestripe.Intent {
	return fakestripe.Intent{BillingKey: key, Customer: "cus_1", Amount: 1999, Created: time.Now().Add(-47 * time.Hour)}
}

func pass(r *apptest.Rig, destination string) (sum reconcile.Summary) {
	all, err := app.Destinations(r.T.Context(), r.Config, r.Store)
	r.Must(err)
	for _, d := range all {
		if d.Name == destination {
			sum, err = d.Reconciler.Pass(r.T.Context(), func(reconcile.Summary) {})
			r.Must(err)
		}
	}
	return sum
}

func TestLostReplyIsRetriedUnderTheSameKey(t *testing.T) {
	r := newRig(t)
	firstCreate(r, fakestripe.DropAfter)
	r.Enqueue("k", apptest.Billing, apptest.ChargePayload)
	r.Start()
	if row := r.Await("k", dedupe.StateSent); row.Attempts != 2 || r.Stripe.Effects("k") != 1 {
		t.Errorf("the row is %+v with %d effects", row, r.Stripe.Effects("k"))
	}
}

func TestChargeIsNotRepeatedAfterKeyExpires(t *testing.T) {
	for kind, requests := range map[fakestripe.Kind]int{fakestripe.DropAfter: 1, fakestripe.DropBefore: 2} {
		t.Run(fmt.Sprint("requests=", requests), func(t *testing.T) {
			r := newRig(t)
			firstCreate(r, kind)
			r.Enqueue("k", apptest.Billing, apptest.ChargePayload)
			attemptOnce(r, apptest.Billing)
			dayPasses(r)
			r.Start()
			row := r.Await("k", dedupe.StateSent)
			if r.Stripe.Effects("k") != 1 || len(r.Stripe.Requests("k")) != requests || row.ProviderID != r.Stripe.Intents("k")[0].ID {
				t.Errorf("the row is %+v, with %d effects of %d requests", row, r.Stripe.Effects("k"), len(r.Stripe.Requests("k")))
			}
		})
	}
}

func TestOverdueChargeIsAdoptedWithItsRealStatusFromAnyPage(t *testing.T) {
	r := newRig(t)
	declined, slow, other := paid("declined"), paid("slow"), paid("other amount")
	declined.Status, slow.Status, other.Amount, other.BillingKey = fakestripe.StatusDeclined, fakestripe.StatusProcessing, 5, "other%20amount"
	for _, intent := range []fakestripe.Intent{paid("paid"), declined, slow, other, paid("twice"), paid("twice")} {
		r.Stripe.Seed(intent)
	}
	for i := range 250 {
		r.Stripe.Seed(fakestripe.Intent{BillingKey: fmt.Sprint("newer/", i), Customer: "cus_1", Amount: 1})
	}
	want := map[string]dedupe.State{
		"paid": dedupe.StateSent, "declined": dedupe.StateDeclined, "slow": dedupe.StateProcessing,
		"other amount": dedupe.StateUnknown, "twice": dedupe.StateUnknown,
	}
	for key := range want {
		enqueueOverdue(r, key)
	}
	r.Start()
	for key, state := range want {
		if row := r.Await(key, state); (row.ErrorCode == "") != (key == "paid" || key == "slow") {
			t.Errorf("%s is %+v", key, row)
		}
	}
	if n := r.Stripe.Count(fakestripe.OpCreate); n != 0 {
		t.Errorf("%d charges were created", n)
	}
}

func TestPartialListPermitsNothing(t *testing.T) {
	t.Parallel()
	r := apptest.New(t, apptest.Options{Stripe: fakestripe.Options{PageSize: 1}})
	r.Stripe.Seed(paid("k"))
	r.Stripe.Seed(fakestripe.Intent{BillingKey: "newer", Customer: "cus_1", Amount: 1})
	var failed atomic.Int32
	r.Stripe.SetFaults(func(c fakestripe.Call) fakestripe.Fault {
		if c.StartingAfter != "" && failed.Add(1) <= 3 {
			return fakestripe.Fault{Kind: fakestripe.Error500}
		}
		return fakestripe.Fault{}
	})
	enqueueOverdue(r, "k")
	r.Start()
	if r.Await("k", dedupe.StateSent); r.Stripe.Count(fakestripe.OpCreate) != 0 {
		t.Error("the charge was created again")
	}
}

func TestChargeAfterA500IsUnknownUntilItAppears(t *testing.T) {
	r := newRig(t)
	firstCreate(r, fakestripe.Error500)
	r.Enqueue("k", apptest.Billing, apptest.ChargePayload)
	attemptOnce(r, apptest.Billing)
	dayPasses(r)
	r.Start()
	if row := r.Await("k", dedupe.StateUnknown); row.ErrorCode != "provider_error" {
		t.Errorf("the row is %+v", row)
	}
	id := r.Stripe.Seed(fakestripe.Intent{BillingKey: "k", Customer: "cus_1", Amount: 1999})
	if row := r.Await("k", dedupe.StateSent); row.ProviderID != id || row.ErrorCode != "" || len(r.Stripe.Requests("k")) != 1 {
		t.Errorf("the row is %+v after %d requests", row, len(r.Stripe.Requests("k")))
	}
}

func TestProcessingChargeIsPolledToItsEndAndNeverCreatedAgain(t *testing.T) {
	r := newRig(t)
	r.EnqueueMany("k", apptest.Billing, strings.Replace(apptest.ChargePayload, fakestripe.MethodVisa, fakestripe.MethodProcessing, 1), 2)
	r.Start()
	good, bad := r.Await("k1", dedupe.StateProcessing), r.Await("k2", dedupe.StateProcessing)
	dayPasses(r)
	r.Until("both were polled", func() bool { return r.Stripe.Count(fakestripe.OpRetrieve) >= 4 })
	r.Stripe.Settle(good.ProviderID, fakestripe.StatusSucceeded)
	r.Stripe.Settle(bad.ProviderID, fakestripe.StatusDeclined)
	r.Await("k1", dedupe.StateSent)
	if row := r.Await("k2", dedupe.StateDeclined); row.ProviderID != bad.ProviderID || row.Attempts != 1 || r.Stripe.Count(fakestripe.OpCreate) != 2 {
		t.Errorf("the row is %+v after %d creates", row, r.Stripe.Count(fakestripe.OpCreate))
	}
}

func TestEmailInDoubtPastItsWindowIsNeverSentAgain(t *testing.T) {
	for name, c := range map[string]struct {
		fault  fakeresend.Kind
		access fakeresend.Access
		want   dedupe.State
	}{
		"found by its tag": {fakeresend.AcceptThenDrop, fakeresend.FullAccess, dedupe.StateSent},
		"not found":        {fakeresend.Drop, fakeresend.FullAccess, dedupe.StateUnknown},
		"send-only key":    {fakeresend.AcceptThenDrop, fakeresend.SendOnly, dedupe.StateUnknown},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.Resend.SetKey(apptest.ResendKey, c.access)
			r.Resend.SetFaults(func(fakeresend.Call) fakeresend.Fault { return fakeresend.Fault{Kind: c.fault} })
			r.Enqueue("k", apptest.Email, apptest.EmailPayload)
			attemptOnce(r, apptest.Email)
			r.Resend.SetFaults(nil)
			dayPasses(r)
			r.Start()
			if row := r.Await("k", c.want); len(r.Resend.Requests("k")) != 1 || (row.ErrorCode == "") != (c.want == dedupe.StateSent) {
				t.Errorf("the row is %+v after %d requests", row, len(r.Resend.Requests("k")))
			}
		})
	}
}

func TestPassLooksAtOnceAndNeverSends(t *testing.T) {
	r := newRig(t)
	r.Config.ReconcileInterval = time.Hour
	r.Enqueue("slow", apptest.Billing, strings.Replace(apptest.ChargePayload, fakestripe.MethodVisa, fakestripe.MethodProcessing, 1))
	r.Drain()
	r.Stripe.Settle(r.Row("slow").ProviderID, fakestripe.StatusSucceeded)
	r.Stripe.Seed(paid("paid"))
	enqueueOverdue(r, "paid")
	enqueueOverdue(r, "missing")
	r.Enqueue("fresh", apptest.Billing, apptest.ChargePayload)

	want := reconcile.Summary{Destination: apptest.Billing, Looked: 3, Sent: 2, Permitted: 1}
	if sum := pass(r, apptest.Billing); sum != want || r.Stripe.Count(fakestripe.OpCreate) != 1 {
		t.Fatalf("the pass gave %+v after %d creates", sum, r.Stripe.Count(fakestripe.OpCreate))
	}
	lists := r.Stripe.Count(fakestripe.OpList)
	r.Drain()
	if r.Count(dedupe.StateSent) != 4 || r.Stripe.Effects("missing") != 1 || r.Stripe.Count(fakestripe.OpList) != lists {
		t.Error("the daemon should have used the permit")
	}
}
