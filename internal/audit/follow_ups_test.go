package audit_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/audit"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

func charge(r *apptest.Rig, key, customer, method string) {
	r.Enqueue(key, apptest.Billing, fmt.Sprintf(`{"amount": 1999, "currency": "usd", "customer": %q, "payment_method": %q}`, customer, method))
}

func refundOutside(r *apptest.Rig, intentID, key string, amount int64) string {
	id, err := r.Stripe.RefundOutside(fakestripe.Refund{IntentID: intentID, BillingKey: dedupe.WireKey(key), Amount: amount})
	r.Must(err)
	return id
}

func payByHand(r *apptest.Rig, key string) {
	_, err := r.Stripe.PayByHand(r.Row(key).ProviderID, fakestripe.MethodVisa)
	r.Must(err)
}

// settled adds a follow-up that has finished with no request, as a wrong resolve would leave it.
func settled(r *apptest.Rig, key, payload string, state dedupe.State, providerID string) {
	r.Enqueue(key, apptest.Billing, payload)
	r.Exec(`UPDATE outbox.messages SET state = $2::text, sent_at = CASE WHEN $2 = 'sent' THEN now() END, provider_id = nullif($3, '')
		WHERE dedupe_key = $1`, key, state, providerID)
}

func detailOf(result audit.Result, key string) (all string) {
	for _, f := range result.Findings {
		if f.Key == key {
			all += f.Detail
		}
	}
	return all
}

func TestAuditFindsEveryDisagreementOverRefundsAfterErasure(t *testing.T) {
	var ago atomic.Int64
	r := newRig(t, fakestripe.Options{PageSize: 3, Now: func() time.Time { return time.Now().Add(-time.Duration(ago.Load())) }})
	// This charge, and its first refund, are from before the period.
	old := seed(r, "old", 90*day)
	imported(r, "old", dedupe.StateSent, 90*day, old)
	ago.Store(int64(80 * day))
	refundOutside(r, old, "old twin", 100)
	ago.Store(0)

	charge(r, "paid", "cus_1", fakestripe.MethodVisa)
	r.Enqueue("connected", apptest.Billing, onAccount("acct_1"))
	r.Drain()
	for _, key := range []string{"fine é", hashed, "twice", "bounced", "amount"} {
		r.Enqueue(key, apptest.Billing, `{"refund_of": "paid", "amount": 100}`)
	}
	r.Enqueue("whole", apptest.Billing, `{"refund_of": "connected"}`)
	daemon := r.Start()
	r.AwaitCount(dedupe.StateSent, 9)
	daemon.Stop()
	r.Exec(`UPDATE outbox.messages SET payload = NULL`)
	intent := r.Row("paid").ProviderID
	refundOutside(r, intent, "", 1)
	if result := wantFindings(r); result.Rows != 2 || result.FollowUps != 6 || result.Refunds != 6 {
		t.Errorf("%+v", result)
	}

	const partial = `{"refund_of": "paid", "amount": 100}`
	refundOutside(r, intent, "twice", 100)
	refundOutside(r, intent, "no row", 100)
	r.Must(r.Stripe.SettleRefund(refundOutside(r, intent, "no row, and failed", 100), fakestripe.RefundFailed))
	r.Must(r.Stripe.SettleRefund(r.Row("bounced").ProviderID, fakestripe.RefundFailed))
	r.Exec(`UPDATE outbox.follow_ups SET amount = 150000 FROM outbox.messages m WHERE m.id = message_id AND dedupe_key = 'amount'`)
	settled(r, "missing", partial, dedupe.StateSent, "re_gone")
	settled(r, "rekeyed", partial, dedupe.StateSent, refundOutside(r, intent, "other", 100))
	settled(r, "failed", partial, dedupe.StateFailed, "")
	refundOutside(r, intent, "failed", 100)
	r.Enqueue("unfinished", apptest.Billing, partial)
	refundOutside(r, intent, "unfinished", 100)
	settled(r, "old twin", `{"refund_of": "old", "amount": 100}`, dedupe.StateSent, refundOutside(r, old, "old twin", 100))

	result := wantFindings(r, "refunded_twice twice", "refunded_twice old twin", "refunded_without_row no row", "sent_not_refunded bounced",
		"sent_not_refunded missing", "amount_differs amount", "billing_key_changed rekeyed", "failed_but_refunded failed")
	if detail := detailOf(result, "amount"); !strings.Contains(detail, "1,500.00 USD") || !strings.Contains(detail, "1.00 USD") {
		t.Error(detail)
	}
}

func TestAuditRechecksRefundsInFlight(t *testing.T) {
	r := newRig(t, fakestripe.Options{})
	intent := seed(r, "paid", 0)
	imported(r, "paid", dedupe.StateSent, 0, intent)
	meanwhile := sync.OnceFunc(func() { r.Enqueue("late", apptest.Billing, `{"refund_of": "paid"}`) })
	refundOutside(r, intent, "late", 0)
	r.Stripe.SetFaults(func(c fakestripe.Call) fakestripe.Fault {
		if c.Op == fakestripe.OpListRefunds {
			meanwhile()
		}
		return fakestripe.Fault{}
	})
	wantFindings(r)
}

func TestAuditNeedsToReadRefundsOnlyOnceTheLedgerHasOne(t *testing.T) {
	r := newRig(t, fakestripe.Options{})
	imported(r, "paid", dedupe.StateSent, 0, seed(r, "paid", 0))
	r.Stripe.SetFaults(func(c fakestripe.Call) (fault fakestripe.Fault) {
		if c.Op == fakestripe.OpListRefunds {
			fault = fakestripe.Fault{Kind: fakestripe.Custom, Status: http.StatusForbidden, Body: `{"error": {"type": "invalid_request_error", "message": "no"}}`}
		}
		return fault
	})
	if !wantFindings(r).RefundsUnread {
		t.Error("the audit does not say that it read no refunds")
	}
	settled(r, "refund", `{"refund_of": "paid"}`, dedupe.StateSent, "")
	if _, err := run(r); err == nil || !strings.Contains(err.Error(), "incomplete") || !strings.Contains(err.Error(), "Refunds") {
		t.Errorf("got %v", err)
	}
}

func TestAuditComparesRetriesAndVoidsWithTheirIntents(t *testing.T) {
	r := newRig(t, fakestripe.Options{})
	for _, key := range []string{"retried", "voided", "unpaid", "paid after all", "in flight", "by hand"} {
		charge(r, key, "cus_"+strings.ReplaceAll(key, " ", ""), fakestripe.MethodDeclined)
	}
	r.Drain()
	r.Enqueue("retry", apptest.Billing, `{"retry_of": "retried", "payment_method": "pm_card_visa"}`)
	r.Enqueue("void", apptest.Billing, `{"void_of": "voided"}`)
	r.Drain()
	r.AwaitCount(dedupe.StateSent, 3)
	wantFindings(r)

	settled(r, "false retry", `{"retry_of": "unpaid"}`, dedupe.StateSent, "")
	settled(r, "false void", `{"void_of": "paid after all"}`, dedupe.StateSent, "")
	r.Enqueue("doubt", apptest.Billing, `{"retry_of": "in flight"}`)
	r.Exec(`UPDATE outbox.messages SET doubt_since = now() WHERE dedupe_key = 'doubt'`)
	r.Enqueue("not begun", apptest.Billing, `{"retry_of": "by hand"}`)
	for _, key := range []string{"paid after all", "in flight", "by hand"} {
		payByHand(r, key)
	}
	wantFindings(r, "sent_not_paid false retry", "voided_but_paid false void", "declined_but_paid paid after all", "declined_but_paid by hand")
}

func TestDeclinePaidByHandIsAFindingOnlyBesideALikePayment(t *testing.T) {
	r := newRig(t, fakestripe.Options{})
	for _, key := range []string{"alone", "doubled"} {
		charge(r, key, "cus_"+key, fakestripe.MethodDeclined)
	}
	r.Drain()
	charge(r, "doubled/second try", "cus_doubled", fakestripe.MethodVisa)
	r.Drain()
	imported(r, "last month", dedupe.StateSent, 28*day, seed(r, "last month", 28*day, func(i *fakestripe.Intent) { i.Customer = "cus_alone" }))
	imported(r, "other amount", dedupe.StateSent, 0, seed(r, "other amount", 0, func(i *fakestripe.Intent) { i.Customer, i.Amount = "cus_alone", 5 }))
	for _, key := range []string{"alone", "doubled"} {
		payByHand(r, key)
		r.Enqueue(key+"/void", apptest.Billing, `{"void_of": "`+key+`"}`)
	}
	r.Drain()
	r.Await("alone", dedupe.StateSent)
	r.Await("doubled", dedupe.StateSent)
	if detail := detailOf(wantFindings(r, "declined_but_paid doubled"), "doubled"); !strings.Contains(detail, "doubled/second try") {
		t.Error(detail)
	}
	refundOutside(r, r.Row("doubled/second try").ProviderID, "", 0)
	wantFindings(r)
}

func TestAuditFindsARerunUnderAChangedKeyFormat(t *testing.T) {
	r := newRig(t, fakestripe.Options{})
	for _, format := range []string{"invoice/%s/2026-10", "invoice-%s-2026-10"} {
		for _, customer := range []string{"cus_a", "cus_b"} {
			charge(r, fmt.Sprintf(format, customer), customer, fakestripe.MethodVisa)
		}
		r.Drain()
	}
	for key, age := range map[string]time.Duration{"before the period": 35 * day, "after it": 25 * day, "next time": 0} {
		imported(r, key, dedupe.StateSent, age, seed(r, key, age))
	}
	wantFindings(r)

	r.Settings(apptest.Billing).Money.RepeatWindow = 20 * day
	charge(r, "meant", "cus_a", fakestripe.MethodVisa)
	r.Drain()
	r.Exec(`SELECT outbox.approve('meant', 'a second seat', 'ana')`)
	r.Drain()
	r.Await("meant", dedupe.StateSent)
	result := wantFindings(r, "repeat_not_approved invoice-cus_a-2026-10", "repeat_not_approved invoice-cus_b-2026-10", "repeat_not_approved after it")
	if detail := detailOf(result, "invoice-cus_a-2026-10"); !strings.Contains(detail, `"invoice/cus_a/2026-10"`) || !strings.Contains(detail, "19.99 USD") {
		t.Error(detail)
	}
}
