package app_test

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

func TestNothingLeadsToARequestAboutACopiedCharge(t *testing.T) {
	t.Parallel()
	production := inEnvironment(apptest.New(t, apptest.Options{}), "production")
	money := &production.Settings(apptest.Billing).Money
	money.RetryDeclined, money.WatchDeclined = []time.Duration{time.Hour}, 24*time.Hour
	production.Stripe.SetCard("pm_short", fakestripe.Card{DeclineCode: "insufficient_funds"})
	production.Enqueue("paid", apptest.Billing, apptest.ChargePayload)
	production.Enqueue("declined", apptest.Billing, strings.Replace(apptest.ChargePayload, fakestripe.MethodVisa, "pm_short", 1))
	production.Drain()
	production.Enqueue("waiting", apptest.Billing, apptest.ChargePayload)
	production.Exec(`UPDATE outbox.declines SET declined_at = declined_at - interval '2 hours', next_try_at = now(), next_look_at = now()`)

	r := inEnvironment(production, "staging")
	var requests atomic.Int64
	r.Stripe.SetFaults(func(fakestripe.Call) fakestripe.Fault {
		requests.Add(1)
		return fakestripe.Fault{}
	})
	r.Must(r.Store.MarkCopy(t.Context(), "production"))
	if n := apptest.Value[int](r, `SELECT count(next_try_at) FROM outbox.payments`); n != 0 {
		t.Errorf("%d retries are still scheduled", n)
	}
	if got := apptest.Value[string](r, `SELECT outbox.put('waiting', 'billing', '{"amount": 5}', on_conflict => 'replace')`); got != "differs" {
		t.Errorf("a replace gave %s", got)
	}
	if _, err := r.Store.Exec(t.Context(), `UPDATE outbox.messages SET state = 'pending' WHERE dedupe_key = 'waiting'`); err == nil {
		t.Error("the owner made a copied message pending")
	}
	r.Enqueue("retry", apptest.Billing, `{"retry_of": "declined"}`)
	r.Enqueue("void", apptest.Billing, `{"void_of": "declined"}`)
	r.Enqueue("refund", apptest.Billing, `{"refund_of": "paid"}`)
	d := r.Start()
	r.Until("the follow-ups have ended", func() bool { return r.Count(dedupe.StatePending) == 0 })
	d.Stop()
	if n := apptest.Value[int](r, `SELECT count(*) FROM outbox.messages`); n != 6 || requests.Load() != 0 {
		t.Errorf("%d messages and %d requests; the refund is %+v", n, requests.Load(), r.Row("refund"))
	}
}
