package app_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

func (b till) wantRefunds(key string, n int) {
	b.T.Helper()
	if got := b.Stripe.Refunds(key); len(got) != n {
		b.T.Errorf("%s has the refunds %+v, want %d", key, got, n)
	}
}

func TestPartialRefundsAddUpToNoMoreThanTheCharge(t *testing.T) {
	b := newTill(t)
	b.open()
	b.Enqueue("k", apptest.Billing, connectedCharge("acct_1"))
	intent := b.Await("k", dedupe.StateSent).ProviderID
	b.Exec(`SELECT outbox.erase('k')`)
	_, err := b.Stripe.RefundOutside(fakestripe.Refund{IntentID: intent, Amount: 99})
	b.Must(err)

	row := b.followed("a", `{"refund_of": "k", "amount": 900, "reason": "duplicate", "refund_application_fee": true}`, dedupe.StateSent, "")
	if got := b.Stripe.Refunds("a"); len(got) != 1 || got[0].ID != row.ProviderID || got[0].Reason != "duplicate" || !got[0].RefundApplicationFee {
		t.Errorf("the row is %+v, and its refunds %+v", row, got)
	}
	if row = b.followed("b", `{"refund_of": "k", "amount": 1001}`, dedupe.StateFailed, "amount_too_large"); !strings.Contains(row.LastError, "10.00") {
		t.Errorf("the error does not say what is left: %s", row.LastError)
	}
	if got := b.payment("k", "refunded"); got != "999" {
		t.Errorf("refunded is %s", got)
	}
	b.followed("rest", `{"refund_of": "k"}`, dedupe.StateSent, "")
	b.followed("more", `{"refund_of": "k"}`, dedupe.StateFailed, "nothing_to_refund")
	if got := b.payment("k", "refunded"); got != "1999" || b.Stripe.Refunded(intent) != 1999 {
		t.Errorf("refunded is %s, and at Stripe %d", got, b.Stripe.Refunded(intent))
	}

	b.billed("unpaid", noFunds, dedupe.StateDeclined)
	b.followed("unpaid-back", `{"refund_of": "unpaid"}`, dedupe.StateFailed, "nothing_to_refund")
}

func TestAKeyThatMayNotRefundHoldsNoCharge(t *testing.T) {
	b := newTill(t)
	b.open()
	b.billed("k", visa, dedupe.StateSent)
	b.firstMeets(map[string]fakestripe.Fault{"back": {
		Kind: fakestripe.Custom, Status: http.StatusForbidden,
		Body: `{"error": {"type": "invalid_request_error", "message": "The key may not write refunds."}}`,
	}})
	b.followed("back", `{"refund_of": "k"}`, dedupe.StateSent, "")
	if got := apptest.Value[string](b.Rig, `SELECT outcome FROM outbox.journal WHERE error_code = 'forbidden'`); got != "blocked" {
		t.Errorf("the refusal counted as %s, and so not against the refund alone", got)
	}
	b.wantRefunds("back", 1)
}

func TestARefundInDoubtIsMadeOnceEvenAfterItsKeyHasExpired(t *testing.T) {
	b := newTill(t)
	faults := map[string]fakestripe.Fault{
		"made": {Kind: fakestripe.DropAfter}, "lost": {Kind: fakestripe.DropBefore},
		"made-500": {Kind: fakestripe.Error500Charged}, "unsure": {Kind: fakestripe.Error500},
	}
	b.firstMeets(faults)
	for key := range faults {
		b.bill("of-"+key, visa)
	}
	b.Drain()
	for key := range faults {
		b.follow(key, fmt.Sprintf(`{"refund_of": "of-%s", "amount": 100}`, key))
	}
	attemptOnce(b.Rig, apptest.Billing)
	dayPasses(b.Rig)
	b.open()
	for _, key := range []string{"made", "lost", "made-500"} {
		b.ends(key, dedupe.StateSent, "")
		b.wantRefunds(key, 1)
	}
	b.ends("unsure", dedupe.StateUnknown, "provider_error")
	b.wantRefunds("unsure", 0)
}

func TestARefundThatARestoreForgotIsNotMadeAgain(t *testing.T) {
	b := newTill(t)
	b.open()
	id, err := b.Stripe.RefundOutside(fakestripe.Refund{IntentID: b.billed("k", visa, dedupe.StateSent), Amount: 100, BillingKey: "back"})
	b.Must(err)
	if row := b.followed("back", `{"refund_of": "k", "amount": 100}`, dedupe.StateSent, ""); row.ProviderID != id {
		t.Errorf("the row is %+v", row)
	}
	b.wantRefunds("back", 1)
}

func TestAPendingRefundIsWatchedUntilItEnds(t *testing.T) {
	b := newTill(t)
	b.open()
	b.billed("k", fakestripe.MethodRefundPending, dedupe.StateSent)
	good := b.followed("good", `{"refund_of": "k", "amount": 100}`, dedupe.StateProcessing, "").ProviderID
	bad := b.followed("bad", `{"refund_of": "k", "amount": 200}`, dedupe.StateProcessing, "").ProviderID
	if got := b.payment("k", "refunded"); got != "0" {
		t.Errorf("refunded is %s while both are pending", got)
	}
	b.Must(b.Stripe.SettleRefund(good, fakestripe.RefundSucceeded))
	b.Must(b.Stripe.SettleRefund(bad, fakestripe.RefundFailed))
	b.ends("good", dedupe.StateSent, "")
	b.ends("bad", dedupe.StateDeclined, "refund_failed")
	if got := b.payment("k", "refunded"); got != "100" {
		t.Errorf("refunded is %s", got)
	}
}
