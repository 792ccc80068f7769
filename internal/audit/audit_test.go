package audit_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app"
	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/audit"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/duration"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/reconcile"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

const day = duration.Day

var hashed = strings.Repeat("é", 100)

func newRig(t *testing.T, o fakestripe.Options) *apptest.Rig {
	t.Parallel()
	return apptest.New(t, apptest.Options{Stripe: o})
}

func reconcilers(r *apptest.Rig) (all []*reconcile.Reconciler) {
	destinations, err := app.Destinations(r.T.Context(), r.Config, r.Store)
	r.Must(err)
	for _, d := range destinations {
		if d.Reconciler != nil {
			all = append(all, d.Reconciler)
		}
	}
	return all
}

func run(r *apptest.Rig) (audit.Result, error) {
	return audit.Run(r.T.Context(), r.Store, reconcilers(r), 30*day, func(audit.Progress) {})
}

// wantFindings audits, and expects exactly these findings, each as "kind key".
func wantFindings(r *apptest.Rig, want ...string) audit.Result {
	r.T.Helper()
	result, err := run(r)
	r.Must(err)
	var got []string
	for _, f := range result.Findings {
		got = append(got, string(f.Kind)+" "+f.Key)
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		r.T.Errorf("found\n%q\nwant\n%q", got, want)
	}
	return result
}

func seed(r *apptest.Rig, key string, age time.Duration, edits ...func(*fakestripe.Intent)) string {
	intent := fakestripe.Intent{BillingKey: dedupe.WireKey(key), Customer: "cus_1", Amount: 1999, Created: time.Now().Add(-age)}
	for _, edit := range edits {
		edit(&intent)
	}
	return r.Stripe.Seed(intent)
}

// imported adds a finished row with no payload and no stored charge.
func imported(r *apptest.Rig, key string, state dedupe.State, age time.Duration, providerID string) {
	r.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, state, created_at, sent_at, provider_id)
		VALUES ($1, 'billing', $2::text, now() - $3::interval, CASE WHEN $2 = 'sent' THEN now() - $3::interval END, nullif($4, ''))`,
		key, state, age, providerID)
}

func onAccount(account string) string {
	return strings.Replace(apptest.ChargePayload, "{", `{"stripe_account": "`+account+`", `, 1)
}

func TestAuditFindsEveryDisagreementOnceAfterErasure(t *testing.T) {
	r := newRig(t, fakestripe.Options{PageSize: 3})
	shared := *r.Destination(apptest.Billing)
	shared.Name = "billing2"
	r.Config.Destinations = append(r.Config.Destinations, shared)
	for _, key := range []string{"fine", "fine 100% é", "twice é", hashed, "amount", "currency"} {
		r.Enqueue(key, apptest.Billing, apptest.ChargePayload)
	}
	r.Enqueue("fine2", "billing2", apptest.ChargePayload)
	r.Enqueue("connected", "billing2", onAccount("acct_1"))
	for _, key := range []string{"declined", "paid later"} {
		r.Enqueue(key, apptest.Billing, strings.Replace(apptest.ChargePayload, fakestripe.MethodVisa, fakestripe.MethodDeclined, 1))
	}
	r.Drain()
	r.Exec(`UPDATE outbox.messages SET payload = NULL`)
	wantFindings(r)

	seed(r, "twice é", 400*day)
	seed(r, hashed, 0)
	seed(r, "fine", 0, func(i *fakestripe.Intent) { i.Status = fakestripe.StatusDeclined })
	seed(r, "", 0)
	seed(r, "no row", 0)
	seed(r, "\x00", 0)
	seed(r, "no row there", 0, func(i *fakestripe.Intent) { i.Account = "acct_1" })
	r.Stripe.Settle(r.Row("paid later").ProviderID, fakestripe.StatusSucceeded)
	r.Exec(`UPDATE outbox.charges SET amount = 5 FROM outbox.messages m WHERE m.id = message_id AND dedupe_key = 'amount'`)
	r.Exec(`UPDATE outbox.charges SET currency = 'eur' FROM outbox.messages m WHERE m.id = message_id AND dedupe_key = 'currency'`)
	imported(r, "unpaid", dedupe.StateSent, day, "")
	imported(r, "gone", dedupe.StateSent, day, "pi_gone")
	imported(r, "lost key", dedupe.StateSent, day, seed(r, "", day))
	imported(r, "edited key", dedupe.StateSent, day, seed(r, "other", day))
	for _, state := range []dedupe.State{dedupe.StateFailed, dedupe.StateCancelled} {
		imported(r, string(state), state, day, "")
		seed(r, string(state), day)
	}

	const ledger = `SELECT md5(string_agg(m::text, '' ORDER BY id)) FROM outbox.messages m`
	before, creates := apptest.Value[string](r, ledger), r.Stripe.Count(fakestripe.OpCreate)
	wantFindings(r, "paid_twice twice é", "paid_twice "+hashed, "paid_without_row no row", "paid_without_row no row there",
		"paid_without_row \x00", "declined_but_paid paid later", "amount_differs amount", "amount_differs currency",
		"sent_not_paid unpaid", "sent_not_paid gone", "billing_key_changed lost key", "billing_key_changed edited key",
		"failed_but_paid failed", "failed_but_paid cancelled")
	if apptest.Value[string](r, ledger) != before || r.Stripe.Count(fakestripe.OpCreate) != creates {
		t.Error("the audit changed something")
	}
}

func TestAuditHasNoFalseFindingsAtTheEdges(t *testing.T) {
	r := newRig(t, fakestripe.Options{})
	imported(r, "old payment", dedupe.StateSent, 29*day, "")
	seed(r, "old payment", 90*day)
	for _, key := range []string{"old row é", hashed} {
		imported(r, key, dedupe.StateSent, 31*day, "")
		seed(r, key, 29*day)
	}
	imported(r, "not escaped é", dedupe.StateSent, day, "")
	seed(r, "", day, func(i *fakestripe.Intent) { i.BillingKey = "not escaped é" })
	imported(r, "old and unpaid", dedupe.StateSent, 31*day, "")
	seed(r, "old with no row", 31*day)
	wantFindings(r)

	r.Enqueue("connected", apptest.Billing, onAccount("acct_1"))
	imported(r, "old row, new twin", dedupe.StateSent, 60*day, seed(r, "old row, new twin", 60*day))
	seed(r, "old row, new twin", day, func(i *fakestripe.Intent) { i.Account = "acct_1" })
	wantFindings(r, "paid_twice old row, new twin")
}

func TestAuditRechecksChargesInFlight(t *testing.T) {
	r := newRig(t, fakestripe.Options{PageSize: 2})
	imported(r, "retried", dedupe.StateFailed, day, "")
	seed(r, "", day)
	seed(r, "retried", time.Hour)
	seed(r, hashed, time.Minute)
	stale := seed(r, "stale", 0, func(i *fakestripe.Intent) { i.Status = "requires_confirmation" })
	meanwhile := sync.OnceFunc(func() {
		r.Exec(`UPDATE outbox.messages SET state = 'sent', sent_at = now()`)
		r.Stripe.Settle(stale, fakestripe.StatusSucceeded)
		imported(r, "stale", dedupe.StateSent, 0, stale)
		imported(r, hashed, dedupe.StateSent, 0, "")
		imported(r, "after the list began", dedupe.StateSent, 0, seed(r, "after the list began", 0))
	})
	r.Stripe.SetFaults(func(c fakestripe.Call) fakestripe.Fault {
		if c.StartingAfter != "" {
			meanwhile()
		}
		return fakestripe.Fault{}
	})
	wantFindings(r)
}

func TestAuditRetriesThrottlingAndFailsOnAPartialList(t *testing.T) {
	r := newRig(t, fakestripe.Options{PageSize: 1})
	r.Settings(apptest.Billing).Rate = 500
	imported(r, "k", dedupe.StateSent, day, seed(r, "k", day))
	seed(r, "k", 2*day)
	failLaterPages := func(kind fakestripe.Kind, untilCall int) {
		r.Stripe.SetFaults(func(c fakestripe.Call) fakestripe.Fault {
			if c.StartingAfter != "" && c.N < untilCall {
				return fakestripe.Fault{Kind: kind}
			}
			return fakestripe.Fault{}
		})
	}
	failLaterPages(fakestripe.RateLimit, 6)
	wantFindings(r, "paid_twice k")
	for _, kind := range []fakestripe.Kind{fakestripe.Error500, fakestripe.Truncate, fakestripe.EmptyObject, fakestripe.Unauthorized} {
		failLaterPages(kind, 1000)
		if _, err := run(r); err == nil || !strings.Contains(err.Error(), "incomplete") {
			t.Errorf("fault %d gave %v", kind, err)
		}
	}
}

func TestAuditRepeatsOnlyThePageThatFailed(t *testing.T) {
	r := newRig(t, fakestripe.Options{PageSize: 1})
	const pages = 12 // more failures in all than one request is allowed
	for i := range pages {
		key := fmt.Sprint("k", i)
		imported(r, key, dedupe.StateSent, day, seed(r, key, day))
	}
	kinds := []fakestripe.Kind{
		fakestripe.RateLimit, fakestripe.LockTimeout, fakestripe.Error500, fakestripe.BadGateway, fakestripe.DropBefore, fakestripe.Truncate,
	}
	r.Stripe.SetFaults(func(c fakestripe.Call) fakestripe.Fault {
		if c.N%2 == 0 {
			return fakestripe.Fault{}
		}
		return fakestripe.Fault{Kind: kinds[c.N/2%len(kinds)]}
	})
	// One more page shows that there is nothing older.
	if result, lists := wantFindings(r), r.Stripe.Count(fakestripe.OpList); result.Intents != pages || lists != 2*(pages+1) {
		t.Errorf("compared %d intents in %d requests", result.Intents, lists)
	}
}

func TestAuditObeysRetryAfterAndGivesUpOnALastingFault(t *testing.T) {
	r := newRig(t, fakestripe.Options{})
	asked := make(chan time.Time, 100)
	r.Stripe.SetFaults(func(c fakestripe.Call) fakestripe.Fault {
		if asked <- time.Now(); c.N == 1 {
			return fakestripe.Fault{Kind: fakestripe.Custom, Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"1"}}}
		}
		return fakestripe.Fault{Kind: fakestripe.RateLimit}
	})
	if _, err := run(r); err == nil || !strings.Contains(err.Error(), "incomplete") || len(asked) != 9 {
		t.Fatalf("%d requests gave %v", len(asked), err)
	}
	if first, second := <-asked, <-asked; second.Sub(first) < time.Second {
		t.Errorf("asked again after %s", second.Sub(first))
	}
}

func TestAuditNamesARevokedAccountAndGoesOn(t *testing.T) {
	r := newRig(t, fakestripe.Options{})
	r.Enqueue("k", apptest.Billing, onAccount("acct_1"))
	r.Drain()
	r.Stripe.SetAccountRevoked("acct_1", true)
	seed(r, "stray", 0)
	if u := wantFindings(r, "paid_without_row stray").Unread; len(u) != 1 || u[0].Account != "acct_1" || u[0].Rows != 1 {
		t.Errorf("unread: %+v", u)
	}
}

func TestAuditReadsEveryBatchOfTheLedger(t *testing.T) {
	r := newRig(t, fakestripe.Options{})
	const n = 2*outbox.AuditBatch + 1
	r.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, state, sent_at)
		SELECT 'k' || i, 'billing', 'sent', now() FROM generate_series(1, $1::integer) i`, n)
	for i := 1; i < n; i++ {
		seed(r, fmt.Sprint("k", i), 0)
	}
	if result := wantFindings(r, fmt.Sprint("sent_not_paid k", n)); result.Rows != n || result.Intents != n-1 {
		t.Errorf("compared %d rows and %d intents", result.Rows, result.Intents)
	}
}
