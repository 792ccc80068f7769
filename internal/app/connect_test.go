package app_test

import (
	"strings"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

func connectedCharge(account string) string {
	return strings.Replace(apptest.ChargePayload, "{", `{"stripe_account": "`+account+`", `, 1)
}

func TestConnectedAccountIsFrozenAndUsedForEveryRequest(t *testing.T) {
	r := newRig(t)
	r.Stripe.SetFaults(func(c fakestripe.Call) fakestripe.Fault {
		if c.Account != "acct_1" {
			t.Errorf("a %s went to the account %q", c.Op, c.Account)
		}
		switch {
		case c.Key == "arrived":
			return replyLost.stripe
		case c.Key == "lost" && c.N == 1:
			return requestLost.stripe
		}
		return fakestripe.Fault{}
	})
	r.Enqueue("arrived", apptest.Billing, connectedCharge("acct_1"))
	r.Enqueue("lost", apptest.Billing, connectedCharge("acct_1"))
	r.Enqueue("slow", apptest.Billing, strings.Replace(connectedCharge("acct_1"), fakestripe.MethodVisa, fakestripe.MethodProcessing, 1))
	attemptOnce(r, apptest.Billing)
	r.Exec(`UPDATE outbox.messages SET payload = replace(payload::text, 'acct_1', 'acct_2')::json`)
	dayPasses(r)
	r.Stripe.Settle(r.Row("slow").ProviderID, fakestripe.StatusSucceeded)

	r.Start()
	for _, key := range []string{"arrived", "lost", "slow"} {
		if r.Await(key, dedupe.StateSent); effectsOf(r, key) != 1 {
			t.Errorf("%s had %d effects", key, effectsOf(r, key))
		}
	}
	for _, op := range []fakestripe.Op{fakestripe.OpList, fakestripe.OpCustomer, fakestripe.OpRetrieve} {
		if r.Stripe.Count(op) == 0 {
			t.Errorf("no %s was made", op)
		}
	}
}

func TestRevokedConnectedAccountKeepsBackNoOtherRow(t *testing.T) {
	r := newRig(t)
	r.Stripe.SetAccountRevoked("acct_gone", true)
	// Overdue rows meet the refusal in a look, and fresh ones in a send.
	r.EnqueueMany("overdue/", apptest.Billing, connectedCharge("acct_gone"), 12)
	dayPasses(r)
	r.EnqueueMany("fresh/", apptest.Billing, connectedCharge("acct_gone"), 12)
	r.EnqueueMany("k", apptest.Billing, connectedCharge("acct_1"), 50)
	r.Start()
	r.AwaitCount(dedupe.StateSent, 50)
	r.Until("each row was refused several times", func() bool {
		return apptest.Value[int](r, `SELECT count(*) FROM outbox.queue WHERE waits < 3`) == 0
	})
	for _, key := range []string{"overdue/1", "fresh/1"} {
		if row := r.Row(key); row.State != dedupe.StatePending || row.ErrorCode != "account_invalid" {
			t.Fatalf("%s is %+v", key, row)
		}
	}
	if l := r.Backlog(apptest.Billing); l.HeldSince != nil || l.Pending != 24 {
		t.Errorf("the status is %+v", l)
	}

	r.Stripe.SetAccountRevoked("acct_gone", false)
	r.AwaitCount(dedupe.StateSent, 74)
	wantOneEffectEach(r, "overdue/", 12)
	wantOneEffectEach(r, "fresh/", 12)
	wantOneEffectEach(r, "k", 50)
}
