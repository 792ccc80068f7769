package app_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

func TestLookFirstAdoptsAChargeThatSomethingElseMade(t *testing.T) {
	r := newRig(t)
	r.Settings(apptest.Billing).LookFirst = 35 * 24 * time.Hour
	old := paid("k1")
	old.Created = time.Now().Add(-30 * 24 * time.Hour)
	id := r.Stripe.Seed(old)
	r.EnqueueMany("k", apptest.Billing, apptest.ChargePayload, 2)
	r.Start()
	r.Await("k2", dedupe.StateSent)
	if row := r.Await("k1", dedupe.StateSent); row.ProviderID != id || row.Attempts != 0 || sendsSeen(r) != 1 {
		t.Errorf("the row is %+v after %d requests", row, sendsSeen(r))
	}
	wantOneEffectEach(r, "k", 2)
}

func TestLookFirstSendsNothingWhileTheKeyMayNotRead(t *testing.T) {
	r := newRig(t)
	r.Settings(apptest.Billing).LookFirst = 35 * 24 * time.Hour
	r.Stripe.SetAPIKey(apptest.StripeKey, fakestripe.KeyWriteOnly)
	r.Enqueue("k", apptest.Billing, apptest.ChargePayload)
	r.Start()
	r.Until("several looks have failed", func() bool { return r.Stripe.Count(fakestripe.OpList) >= 3 || sendsSeen(r) > 0 })
	if row := r.Row("k"); row.State != dedupe.StatePending || row.ErrorCode != "read_forbidden" || sendsSeen(r) != 0 {
		t.Fatalf("the row is %+v after %d requests", row, sendsSeen(r))
	}
	r.Stripe.SetAPIKey(apptest.StripeKey, fakestripe.KeyValid)
	if r.Await("k", dedupe.StateSent); effectsOf(r, "k") != 1 {
		t.Errorf("%d effects", effectsOf(r, "k"))
	}
}

func TestOnNoMatchHoldKeepsBackOnlyChargesInDoubt(t *testing.T) {
	r := newRig(t)
	r.Settings(apptest.Billing).ResentIfNotFound = false
	oneOfTwoArrives(r, apptest.Billing)
	attemptOnce(r, apptest.Billing)
	sendsMeet(r, mishap{})
	dayPasses(r)
	enqueueOverdue(r, "untried")
	r.Start()
	r.Await("untried", dedupe.StateSent)
	if row := wantFoundAndUnknown(r); row.ErrorCode != "not_found" || sendsSeen(r) != 3 {
		t.Errorf("the row is %+v after %d requests", row, sendsSeen(r))
	}
}

func TestEmptyListOfAnAbsentCustomerPermitsNothing(t *testing.T) {
	t.Parallel()
	for code, state := range map[string]fakestripe.CustomerState{
		"customer_deleted": fakestripe.CustomerDeleted, "customer_not_found": fakestripe.CustomerMissing,
	} {
		t.Run(code, func(t *testing.T) {
			r := newRig(t)
			sendsMeet(r, replyLost, mishap{})
			r.Enqueue("paid", apptest.Billing, apptest.ChargePayload)
			attemptOnce(r, apptest.Billing)
			dayPasses(r)
			enqueueOverdue(r, "untried")
			r.Stripe.SetCustomer("cus_1", state)
			r.Settings(apptest.Billing).Retry.GiveUpAfter = 300 * time.Millisecond
			r.Start()
			tried, untried := r.Await("paid", dedupe.StateUnknown), r.Await("untried", dedupe.StateUnknown)
			if tried.ErrorCode != code || !strings.Contains(untried.LastError, "cus_1") || sendsSeen(r) != 1 {
				t.Errorf("after %d requests the rows are %+v and %+v", sendsSeen(r), tried, untried)
			}
		})
	}
}

func TestEmailLooksShareOneScan(t *testing.T) {
	const doubted, later, pageSize = 30, 470, 100
	r := newRigAlone(t)
	r.Exec(`SELECT outbox.enqueue('k' || i, 'email', replace($1, 'ana', 'user' || i)) FROM generate_series(1, $2::integer) i`,
		apptest.EmailPayload, doubted+later)
	r.Drain()
	// As in a backup made before the first emails' results were written.
	r.Exec(`DELETE FROM outbox.messages`)
	r.Exec(`SELECT outbox.enqueue('k' || i, 'email', replace($1, 'ana', 'user' || i)) FROM generate_series(1, $2::integer) i`,
		apptest.EmailPayload, doubted)
	_, err := r.Store.DoubtAll(t.Context(), apptest.Email)
	r.Must(err)
	dayPasses(r)

	r.Start()
	r.AwaitCount(dedupe.StateSent, doubted)
	lists, fetches := r.Resend.Calls(fakeresend.OpList), r.Resend.Calls(fakeresend.OpRetrieve)
	if lists != (doubted+later)/pageSize || fetches != doubted || sendsSeen(r) != doubted+later {
		t.Errorf("%d look-ups took %d pages and %d fetches, after %d sends", doubted, lists, fetches, sendsSeen(r))
	}
}

// BenchmarkOverdueCharges settles b.N overdue charges, of which half were paid
// already, under a rate limit. Run it with -benchtime 2000x.
func BenchmarkOverdueCharges(b *testing.B) {
	const rate = 200
	r := apptest.New(b, apptest.Options{Stripe: fakestripe.Options{Latency: 20 * time.Millisecond}})
	r.Settings(apptest.Billing).Rate = rate
	for i := 2; i <= b.N; i += 2 {
		intent := paid(fmt.Sprint("k", i))
		intent.Customer = fmt.Sprint("cus_", i)
		r.Stripe.Seed(intent)
	}
	r.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, created_at)
		SELECT 'k' || i, 'billing', replace($1, 'cus_1', 'cus_' || i)::json, now() - interval '2 days'
		FROM generate_series(1, $2::integer) i`, apptest.ChargePayload, b.N)

	b.ResetTimer()
	r.Start()
	for sent := 0; sent < b.N; sent = r.Count(dedupe.StateSent) {
		// A step at a time, so that only a stall runs out of patience.
		r.Until("more are settled", func() bool { return r.Count(dedupe.StateSent) > sent })
	}
	b.StopTimer()

	wantOneEffectEach(r, "k", b.N)
	var requests float64
	for _, op := range []fakestripe.Op{fakestripe.OpCreate, fakestripe.OpList, fakestripe.OpCustomer, fakestripe.OpRetrieve} {
		requests += float64(r.Stripe.Count(op))
	}
	b.ReportMetric(requests/b.Elapsed().Seconds()/rate, "achieved/limit")
	b.ReportMetric(requests/float64(b.N), "requests/charge")
}
