package hooks_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/ops"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

const declinedCard = "pm_no_funds"

// charge makes one, and returns its intent's id. More is further members of the payload.
func (r *rig) charge(key, method, more string, want dedupe.State) string {
	r.T.Helper()
	r.Stripe.SetCard(declinedCard, fakestripe.Card{DeclineCode: "insufficient_funds"})
	r.Enqueue(key, apptest.Billing, fmt.Sprintf(`{"amount": 1999, "currency": "usd", "customer": "cus_1", "payment_method": %q%s}`, method, more))
	return r.Await(key, want).ProviderID
}

func (r *rig) must(id string, err error) string {
	r.T.Helper()
	r.Must(err)
	return id
}

func (r *rig) deliverStripes() { r.deliver(apptest.Billing, r.Stripe.Events().Take()...) }

func (r *rig) reads() int {
	return r.Stripe.Count(fakestripe.OpRetrieve) + r.Stripe.Count(fakestripe.OpListRefunds) + r.Stripe.Count(fakestripe.OpDispute)
}

func TestDeclinedChargeFollowsWhatStripeShowsAndNotWhatAnEventSays(t *testing.T) {
	t.Parallel()
	r := newRig(t, apptest.Options{})
	r.start()
	long := strings.Repeat("é", 200)
	intents := []string{
		r.charge("invoice 1", declinedCard, "", dedupe.StateDeclined),
		r.charge("connected", declinedCard, `, "stripe_account": "acct_1"`, dedupe.StateDeclined),
		r.charge(long, declinedCard, "", dedupe.StateDeclined),
	}
	declines := r.Stripe.Events().All("payment_intent.payment_failed")
	r.deliver(apptest.Billing, r.altered(declines[0], "payment_intent.payment_failed", "payment_intent.succeeded"))
	r.Await("invoice 1", dedupe.StateDeclined)

	for _, intent := range intents {
		r.must(r.Stripe.PayByHand(intent, ""))
	}
	// Even the late news of a decline leads to the truth.
	r.deliver(apptest.Billing, declines...)
	if r.Count(dedupe.StateSent) != len(intents) {
		t.Errorf("%d of %d are sent", r.Count(dedupe.StateSent), len(intents))
	}
	reads := r.reads()
	r.deliverStripes()
	if r.reads() != reads {
		t.Errorf("events about paid charges cost %d reads", r.reads()-reads)
	}
	r.wantFeed("invoice 1", "message.declined", "message.sent")
}

func TestDisputesAndRefundsByHandAreToldOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t, apptest.Options{})
	r.start()
	intent := r.charge("charge", fakestripe.MethodVisa, `, "stripe_account": "acct_1"`, dedupe.StateSent)
	r.must(r.Stripe.RefundOutside(fakestripe.Refund{IntentID: intent, Amount: 300}))
	second := r.must(r.Stripe.RefundOutside(fakestripe.Refund{IntentID: intent, Amount: 500}))
	r.deliverStripes()
	r.Must(r.Stripe.SettleRefund(second, fakestripe.RefundFailed))
	r.deliverStripes()
	r.must(r.Stripe.Dispute(intent))
	r.deliverStripes()
	// They come again once their ids are forgotten.
	r.Exec(`DELETE FROM outbox.hints`)
	r.deliver(apptest.Billing, r.Stripe.Events().All()...)

	r.wantFeed("charge", "message.sent", "charge.refunded", "charge.refunded", "refund.failed", "charge.disputed")
	if got := apptest.Value[string](r.Rig, `SELECT concat_ws(' ', state, refunded, disputed_at IS NOT NULL) FROM outbox.payments`); got != "sent 300 t" {
		t.Errorf("the payment is %q", got)
	}
	if lines := r.timeline("charge"); !strings.Contains(lines, "refund.failed 5.00 USD") || !strings.Contains(lines, "charge.disputed 19.99 USD: fraudulent") {
		t.Errorf("the timeline is:\n%s", lines)
	}
	if c := r.concern(ops.KindRefundFailed); c.Key != "charge" {
		t.Errorf("attention: %+v", c)
	}
}

func TestOurRefundThatFailsLaterStaysSentAndNeedsAttention(t *testing.T) {
	t.Parallel()
	r := newRig(t, apptest.Options{})
	r.start()
	r.charge("charge", fakestripe.MethodVisa, "", dedupe.StateSent)
	r.Enqueue("refund", apptest.Billing, `{"refund_of": "charge"}`)
	refund := r.Await("refund", dedupe.StateSent).ProviderID
	r.wantEvents("charge", "charge.refunded")
	r.Must(r.Stripe.SettleRefund(refund, fakestripe.RefundFailed))
	r.deliverStripes()

	r.wantEvents("charge", "charge.refunded")
	r.wantFeed("refund", "message.sent", "refund.failed")
	if c := r.concern(ops.KindRefundFailed); c.Key != "refund" || r.Row("refund").State != dedupe.StateSent {
		t.Errorf("attention: %+v, for %+v", c, r.Row("refund"))
	}
}

func TestRefundWithNoIDOnRecordIsKnownByItsKeyHoweverThatIsEscaped(t *testing.T) {
	t.Parallel()
	r := newRig(t, apptest.Options{})
	r.start()
	for i, key := range []string{"refund of 100%", strings.Repeat("é", 100)} {
		charge := fmt.Sprint("charge-", i)
		r.charge(charge, fakestripe.MethodVisa, "", dedupe.StateSent)
		r.Enqueue(key, apptest.Billing, `{"refund_of": "`+charge+`"}`)
		refund := r.Await(key, dedupe.StateSent).ProviderID
		// As after a resolve that gave no id.
		r.Exec(`UPDATE outbox.messages SET provider_id = NULL WHERE dedupe_key = $1`, key)
		r.Must(r.Stripe.SettleRefund(refund, fakestripe.RefundFailed))
		r.deliverStripes()

		r.wantEvents(key, "refund.failed")
		if n := apptest.Value[int](r.Rig, `SELECT refunded FROM outbox.payments WHERE dedupe_key = $1`, charge); n != 0 {
			t.Errorf("%q failed, and yet %d counts as refunded", key, n)
		}
	}
}

func TestEventSettlesARefundThatIsProcessing(t *testing.T) {
	t.Parallel()
	r := newRig(t, apptest.Options{})
	r.Config.ReconcileInterval = time.Hour
	r.start()
	r.charge("charge", fakestripe.MethodRefundPending, "", dedupe.StateSent)
	r.Enqueue("refund", apptest.Billing, `{"refund_of": "charge"}`)
	refund := r.Await("refund", dedupe.StateProcessing).ProviderID
	r.deliverStripes()
	r.wantEvents("charge")
	r.Must(r.Stripe.SettleRefund(refund, fakestripe.RefundSucceeded))
	r.deliverStripes()
	r.Await("refund", dedupe.StateSent)
	r.wantEvents("charge", "charge.refunded")
}

func TestDisputeThatBeatsTheChargesReplySurvivesARestart(t *testing.T) {
	t.Parallel()
	r := newRig(t, apptest.Options{})
	release := make(chan struct{})
	held := holdReplies(r.Stripe, release)
	r.stripeConfig().BaseURL = r.Serve(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.Method == http.MethodPost {
			held.ServeHTTP(w, req)
		} else {
			r.Stripe.ServeHTTP(w, req)
		}
	}))
	r.Config.ShutdownTimeout = time.Millisecond
	r.start()
	r.Enqueue("charge", apptest.Billing, apptest.ChargePayload)
	r.Until("it is paid", func() bool { return r.Stripe.Effects("charge") == 1 })
	r.must(r.Stripe.Dispute(r.Stripe.Intents("charge")[0].ID))
	r.post(apptest.Billing, r.Stripe.Events().Take()...)
	r.awaitPutBack()
	r.daemon.Stop()
	// A process that is killed leaves its leases behind.
	r.Exec(`UPDATE outbox.hints SET due_at = now() + interval '50 ms', leased_until = now() + interval '50 ms'`)
	close(release)
	r.start()
	r.awaitHints()
	r.wantFeed("charge", "message.sent", "charge.disputed")
}

func TestEventHurriesTheLookAtAProcessingOrUnknownCharge(t *testing.T) {
	t.Parallel()
	r := newRig(t, apptest.Options{})
	r.Config.ReconcileInterval = time.Hour
	r.Stripe.SetCard("pm_bank", fakestripe.Card{Processing: true})
	r.start()
	r.Stripe.Settle(r.charge("processing", "pm_bank", "", dedupe.StateProcessing), fakestripe.StatusDeclined)
	r.Stripe.Settle(r.charge("unknown", "pm_bank", "", dedupe.StateProcessing), fakestripe.StatusSucceeded)
	r.Exec(`UPDATE outbox.messages SET state = 'unknown' WHERE dedupe_key = 'unknown'`)
	r.Exec(`UPDATE outbox.queue SET due_at = now() + interval '1 hour'`)
	r.post(apptest.Billing, r.Stripe.Events().Take()...)
	r.Await("processing", dedupe.StateDeclined)
	r.Await("unknown", dedupe.StateSent)
}

func TestOtherPeoplesPaymentsAreDropped(t *testing.T) {
	t.Parallel()
	r := newRig(t, apptest.Options{})
	r.start()
	r.must(r.Stripe.PayByHand(r.charge("ours", declinedCard, "", dedupe.StateDeclined), ""))
	paid := r.Stripe.Events().All("payment_intent.succeeded")[0]
	r.Stripe.Events().Take()
	for _, key := range []string{"ours", "theirs", ""} {
		intent := r.Stripe.Seed(fakestripe.Intent{BillingKey: key, Customer: "cus_1", Amount: 1999, Currency: "usd", Status: fakestripe.StatusDeclined})
		r.must(r.Stripe.PayByHand(intent, ""))
		r.must(r.Stripe.RefundOutside(fakestripe.Refund{IntentID: intent, Amount: 1}))
		r.must(r.Stripe.Dispute(intent))
	}
	r.deliver(apptest.Billing, append(r.Stripe.Events().Take(),
		r.altered(paid, `"livemode":false`, `"livemode":true`),
		r.altered(paid, `"object":"event"`, `"account":"acct_other"`),
		r.altered(paid, "payment_intent.succeeded", "invoice.paid"))...)

	r.wantFeed("ours", "message.declined")
	if n := apptest.Value[int](r.Rig, `SELECT count(*) FROM outbox.hints`); n != 0 {
		t.Errorf("%d are kept", n)
	}
}

func TestEventThatCannotBeReadNeedsAttentionUntilItCan(t *testing.T) {
	t.Parallel()
	r := newRig(t, apptest.Options{})
	var forbidden atomic.Bool
	forbidden.Store(true)
	r.Stripe.SetFaults(func(c fakestripe.Call) (f fakestripe.Fault) {
		if c.Op == fakestripe.OpDispute && forbidden.Load() {
			f = fakestripe.Fault{Kind: fakestripe.Custom, Status: http.StatusForbidden, Body: `{"error": {"type": "invalid_request_error", "message": "No."}}`}
		}
		return f
	})
	r.start()
	for _, key := range []string{"kept", "given-up"} {
		r.must(r.Stripe.Dispute(r.charge(key, fakestripe.MethodVisa, "", dedupe.StateSent)))
	}
	r.post(apptest.Billing, r.Stripe.Events().Take()...)
	r.Until("both fail", func() bool { return apptest.Value[int](r.Rig, `SELECT count(failing_since) FROM outbox.hints`) == 2 })
	if c := r.concern(ops.KindEventsUnread); c.Count != 0 {
		t.Errorf("attention at the first failure: %+v", c)
	}
	r.Exec(`UPDATE outbox.hints SET failing_since = failing_since - interval '16 minutes'`)
	if c := r.concern(ops.KindEventsUnread); c.Count != 2 || !strings.Contains(c.Message, "let api_key read Disputes") {
		t.Errorf("attention: %+v", c)
	}
	_, err := r.Store.Acknowledge(t.Context(), outbox.Acknowledgement{Keys: []string{"given-up"}, Reason: "seen at Stripe"})
	if c := r.concern(ops.KindEventsUnread); err != nil || c.Count != 1 || c.Key != "kept" {
		t.Errorf("with one acknowledged: %+v, %v", c, err)
	}
	forbidden.Store(false)
	r.awaitHints()
	r.wantEvents("kept", "charge.disputed")
}

func TestEventThatWaitsForASlowRateIsLeasedOnlyBriefly(t *testing.T) {
	t.Parallel()
	r := newRig(t, apptest.Options{})
	r.start()
	r.must(r.Stripe.Dispute(r.charge("charge", fakestripe.MethodVisa, "", dedupe.StateSent)))
	r.daemon.Stop()
	settings := &r.Destination(apptest.Billing).Settings
	settings.Rate, settings.Timeout, r.Config.LeaseMargin = 0.0001, 2*time.Second, time.Second
	r.start()
	r.post(apptest.Billing, r.Stripe.Events().Take()...)
	// A longer lease would outlast its process, and no other could take the event meanwhile.
	r.Until("a short lease has been renewed", func() bool {
		return apptest.Value[bool](r.Rig, `
			SELECT EXISTS (SELECT FROM outbox.hints WHERE leased_until BETWEEN received_at + interval '5 s' AND now() + interval '3 s')`)
	})
	r.daemon.Stop()
	settings.Rate = 0
	r.start()
	r.awaitHints()
	r.wantEvents("charge", "charge.disputed")
}

func TestPausedDestinationStoresEventsAndReadsNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, apptest.Options{})
	r.start()
	r.must(r.Stripe.PayByHand(r.charge("charge", declinedCard, "", dedupe.StateDeclined), ""))
	_, err := r.Store.Pause(t.Context(), apptest.Billing)
	r.Must(err)
	r.post(apptest.Billing, r.Stripe.Events().Take()...)
	r.daemon.Stop()
	if r.Drain(); r.reads() != 0 || r.openHints() == 0 {
		t.Errorf("%d reads, with %d events waiting", r.reads(), r.openHints())
	}
	_, err = r.Store.Resume(t.Context(), apptest.Billing)
	r.Must(err)
	if r.Drain(); r.Row("charge").State != dedupe.StateSent {
		t.Errorf("%+v", r.Row("charge"))
	}
}

func TestCopyAsksNothingAboutTheChargesThatCameWithIt(t *testing.T) {
	t.Parallel()
	r := newRig(t, apptest.Options{})
	r.restartIn("production")
	r.start()
	old := r.charge("old", declinedCard, "", dedupe.StateDeclined)
	r.must(r.Stripe.PayByHand(old, ""))
	r.must(r.Stripe.Dispute(old))
	r.Exec(`UPDATE outbox.lanes SET paused_at = now()`)
	r.post(apptest.Billing, r.Stripe.Events().Take()...)

	r.restartIn("staging")
	r.Must(r.Store.MarkCopy(t.Context(), "production"))
	r.Exec(`UPDATE outbox.lanes SET paused_at = NULL`)
	r.start()
	r.awaitHints()
	r.deliver(apptest.Billing, r.Stripe.Events().All()...)
	if r.reads() != 0 || r.Row("old").State != dedupe.StateDeclined {
		t.Errorf("%d reads, and %+v", r.reads(), r.Row("old"))
	}
	r.must(r.Stripe.Dispute(r.charge("new", fakestripe.MethodVisa, "", dedupe.StateSent)))
	r.deliverStripes()
	r.wantEvents("new", "charge.disputed")
}
