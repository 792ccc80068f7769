package app_test

import (
	"sync"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

func TestARetryThatARestoreFoundProcessingEndsWhenItsDebitFails(t *testing.T) {
	b := newTill(t)
	b.bill("k", noFunds)
	b.Drain()
	intent := b.Row("k").ProviderID
	b.follow("k-2", `{"retry_of": "k", "payment_method": "`+fakestripe.MethodProcessing+`"}`)
	// This stands for the confirm that the restore forgot.
	b.payByHand(intent, fakestripe.MethodProcessing)
	_, err := b.Store.DoubtAll(t.Context(), apptest.Billing)
	b.Must(err)
	b.open()
	b.Await("k-2", dedupe.StateProcessing)
	b.Stripe.Settle(intent, fakestripe.StatusDeclined)
	b.Await("k-2", dedupe.StateDeclined)
	b.wantTried("k", noFunds, fakestripe.MethodProcessing)
}

func TestARetryWhoseDebitFailedDoesNotTakeTheNextRetrysPaymentForItsOwn(t *testing.T) {
	b := newTill(t)
	b.open()
	intent := b.billed("k", noFunds, dedupe.StateDeclined)
	b.followed("k-2", `{"retry_of": "k", "payment_method": "`+fakestripe.MethodProcessing+`"}`, dedupe.StateProcessing, "")
	// While its queue row is locked, the first retry is not looked at.
	late := b.LockWith(`SELECT FROM outbox.queue WHERE message_id = (SELECT id FROM outbox.messages WHERE dedupe_key = 'k-2') FOR UPDATE`)
	b.Stripe.Settle(intent, fakestripe.StatusDeclined)
	b.Await("k", dedupe.StateDeclined)
	b.follow("k-3", `{"retry_of": "k", "payment_method": "pm_new"}`)
	b.Until("the second has had its chance", func() bool { row := b.Row("k-3"); return row.State.Finished() || row.ErrorCode != "" })
	b.Must(late.Rollback(t.Context()))
	b.ends("k-3", dedupe.StateSent, "")
	b.Until("the first has ended", func() bool { return b.Row("k-2").State.Finished() })
	if row := b.Row("k-2"); row.State != dedupe.StateDeclined {
		t.Errorf("the retry whose debit failed is %+v", row)
	}
}

func TestARefundThatIsEditedDuringItsLookIsMadeAsEdited(t *testing.T) {
	b := newTill(t)
	b.open()
	intent := b.billed("k", visa, dedupe.StateSent)
	edit := sync.OnceFunc(func() {
		b.Exec(`UPDATE outbox.messages SET payload = '{"refund_of": "k", "amount": 40}' WHERE dedupe_key = 'back'`)
	})
	b.Stripe.SetFaults(func(c fakestripe.Call) fakestripe.Fault {
		if c.Op == fakestripe.OpListRefunds {
			edit()
		}
		return fakestripe.Fault{}
	})
	b.followed("back", `{"refund_of": "k", "amount": 4000}`, dedupe.StateSent, "")
	if got := b.Stripe.Refunded(intent); got != 40 {
		t.Errorf("%d is refunded", got)
	}
}

func TestNoFollowUpActsOnAnotherCustomersPayment(t *testing.T) {
	b := newTill(t)
	b.open()
	theirs := b.billed("theirs", visa, dedupe.StateSent)
	b.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, state, sent_at, provider_id)
		VALUES ('k', 'billing', $1::text::json, 'sent', now(), $2)`, apptest.ChargePayload, theirs)
	b.follow("back", `{"refund_of": "k"}`)
	b.Until("it has ended", func() bool { return b.Row("back").State != dedupe.StatePending })
	if row := b.Row("back"); b.Stripe.Refunded(theirs) != 0 || row.State != dedupe.StateFailed || row.ErrorCode != "invalid_payload" {
		t.Errorf("%d is refunded, and the refund is %+v", b.Stripe.Refunded(theirs), row)
	}
}

func TestAVoidWaitsForACorrectionThatIsNotYetCommitted(t *testing.T) {
	b := newTill(t)
	b.open()
	b.billed("k", fakestripe.MethodMissing, dedupe.StateFailed)
	rerun := b.LockWith(`SELECT outbox.put('k', 'billing', payload::jsonb || '{"payment_method": "pm_new"}', 'replace') FROM outbox.messages`)
	b.follow("void", `{"void_of": "k"}`)
	b.Until("the void has had its chance", func() bool { row := b.Row("void"); return row.State.Finished() || row.ErrorCode != "" })
	b.Stripe.ExpireKeys()
	b.Must(rerun.Commit(t.Context()))
	b.Await("k", dedupe.StateSent)
	b.Until("the void has ended", func() bool { return b.Row("void").State.Finished() })
	if row := b.Row("void"); row.ErrorCode != "already_paid" {
		t.Errorf("the void of a paid charge is %+v", row)
	}
}

func TestARefundThatAPersonResolvedIsCountedOnce(t *testing.T) {
	b := newTill(t)
	b.open()
	intent := b.billed("k", visa, dedupe.StateSent)
	b.firstMeets(map[string]fakestripe.Fault{"back": {Kind: fakestripe.Error500}})
	b.follow("back", `{"refund_of": "k", "amount": 1000}`)
	b.Await("back", dedupe.StateUnknown)
	_, err := b.Stripe.RefundOutside(fakestripe.Refund{IntentID: intent, Amount: 1000})
	b.Must(err)
	b.Exec(`SELECT outbox.resolve('back', 'sent', 'refunded by hand', 'ana', NULL)`)
	if got := b.payment("k", "refunded"); got != "1000" {
		t.Errorf("refunded is %s", got)
	}
	b.followed("more", `{"refund_of": "k", "amount": 5}`, dedupe.StateSent, "")
	if got := b.payment("k", "refunded"); got != "1005" {
		t.Errorf("refunded is %s once Stripe has shown both", got)
	}
}

func TestARefundThatHasLostItsBillingKeyIsKnownByItsID(t *testing.T) {
	b := newTill(t)
	b.open()
	id, err := b.Stripe.RefundOutside(fakestripe.Refund{IntentID: b.billed("k", visa, dedupe.StateSent), Amount: 100})
	b.Must(err)
	b.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, state, provider_id)
		VALUES ('back', 'billing', '{"refund_of": "k", "amount": 100}', 'processing', $1)`, id)
	b.Until("it has ended, or was looked for twice", func() bool {
		return b.Row("back").State.Finished() || b.Stripe.Count(fakestripe.OpListRefunds) > 1
	})
	if row := b.Row("back"); row.State != dedupe.StateSent {
		t.Errorf("it is %+v", row)
	}
}
