package app_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

func TestACustomerWhoPaidADeclineByHandIsNotChargedAgain(t *testing.T) {
	b := newTill(t)
	b.Stripe.SetCard("pm_flaky", fakestripe.Card{DeclineCode: "insufficient_funds", Times: 1})
	b.open()
	b.payByHand(b.billed("before", "pm_flaky", dedupe.StateDeclined), visa)
	b.followed("before-2", `{"retry_of": "before"}`, dedupe.StateCancelled, "already_paid")
	b.wantTried("before", "pm_flaky", visa)

	// This customer pays after the retry has read the intent.
	intent := b.billed("during", noFunds, dedupe.StateDeclined)
	b.firstMeets(map[string]fakestripe.Fault{"during-2": {During: func() { _, _ = b.Stripe.PayByHand(intent, visa) }}})
	b.followed("during-2", `{"retry_of": "during", "payment_method": "pm_new"}`, dedupe.StateCancelled, "already_paid")
	b.wantTried("during", noFunds, visa)

	for _, key := range []string{"before", "during"} {
		if row := b.Row(key); row.State != dedupe.StateSent || row.SentAt == nil || row.ErrorCode != "" {
			t.Errorf("%s did not follow its intent: %+v", key, row)
		}
	}
}

func TestARetryConfirmsTheChargesOwnIntentWithTheMethodLastTried(t *testing.T) {
	b := newTill(t)
	b.Stripe.SetCard("pm_second", fakestripe.Card{DeclineCode: "do_not_honor", Times: 1})
	b.open()
	intent := b.billed("k", noFunds, dedupe.StateDeclined)
	b.Exec(`SELECT outbox.erase('k')`)
	b.followed("k-2", `{"retry_of": "k"}`, dedupe.StateDeclined, "insufficient_funds")
	b.followed("k-3", `{"retry_of": "k", "payment_method": "pm_second", "mandate": "mandate_2"}`, dedupe.StateDeclined, "do_not_honor")
	// A card that the customer typed in is not ours to charge.
	b.payByHand(intent, fakestripe.MethodDeclined)
	if row := b.followed("k-4", `{"retry_of": "k"}`, dedupe.StateSent, ""); row.ProviderID != intent || b.Row("k").State != dedupe.StateSent {
		t.Errorf("the retry is %+v, and the charge %+v", row, b.Row("k"))
	}
	b.followed("k-5", `{"retry_of": "k"}`, dedupe.StateCancelled, "already_paid")
	b.wantTried("k", noFunds, noFunds, "pm_second", fakestripe.MethodDeclined, "pm_second")
	if last := b.Stripe.Attempts(intent)[4]; last.Mandate != "mandate_2" || last.Key != "k-4" {
		t.Errorf("the last attempt was %+v", last)
	}
}

func TestAMethodIsNotTriedAgainAfterADeclineThatForbidsIt(t *testing.T) {
	b := newTill(t)
	b.Stripe.SetCard("pm_advised", fakestripe.Card{DeclineCode: "generic_decline", AdviceCode: "do_not_try_again"})
	b.open()
	for i, method := range []string{fakestripe.MethodStolen, "pm_advised", fakestripe.MethodAuthenticationRequired} {
		key := fmt.Sprint("k", i)
		retry := func(n, members string, state dedupe.State, code string) {
			b.followed(key+n, fmt.Sprintf(`{"retry_of": %q%s}`, key, members), state, code)
		}
		b.billed(key, method, dedupe.StateDeclined)
		retry("-2", "", dedupe.StateCancelled, "do_not_retry")
		retry("-3", `, "payment_method": "`+noFunds+`"`, dedupe.StateDeclined, "insufficient_funds")
		retry("-4", `, "payment_method": "`+method+`"`, dedupe.StateCancelled, "do_not_retry")
		b.wantTried(key, method, noFunds)
	}
}

func TestARetryInDoubtMakesOneAttemptAndIsNeverCancelled(t *testing.T) {
	b := newTill(t)
	b.firstMeets(map[string]fakestripe.Fault{
		"paid-2": {Kind: fakestripe.DropAfter}, "declined-2": {Kind: fakestripe.DropAfter},
		"lost-2": {Kind: fakestripe.DropBefore}, "voided-2": {Kind: fakestripe.DropBefore},
	})
	for _, key := range []string{"paid", "declined", "lost", "voided"} {
		b.bill(key, noFunds)
	}
	b.Drain()
	b.follow("declined-2", `{"retry_of": "declined"}`)
	for _, key := range []string{"paid", "lost", "voided"} {
		b.follow(key+"-2", fmt.Sprintf(`{"retry_of": %q, "payment_method": %q}`, key, visa))
	}
	attemptOnce(b.Rig, apptest.Billing)
	b.follow("void", `{"void_of": "voided"}`)
	dayPasses(b.Rig)

	b.open()
	b.ends("paid-2", dedupe.StateSent, "")
	b.wantTried("paid", noFunds, visa)
	b.ends("declined-2", dedupe.StateDeclined, "insufficient_funds")
	b.wantTried("declined", noFunds, noFunds)
	b.ends("lost-2", dedupe.StateSent, "")
	b.wantTried("lost", noFunds, visa)
	b.ends("voided-2", dedupe.StateDeclined, "nothing_to_retry")
	b.ends("void", dedupe.StateSent, "")
	b.wantTried("voided", noFunds)
}

func TestAVoidStopsRetriesFromItsInsertAndClosesTheIntent(t *testing.T) {
	b := newTill(t)
	b.open()
	intent := b.billed("k", noFunds, dedupe.StateDeclined)
	b.Exec(`SELECT outbox.enqueue('void', 'billing', '{"void_of": "k"}', send_after => now() + interval '1 day')`)
	b.followed("k-2", `{"retry_of": "k", "payment_method": "pm_new"}`, dedupe.StateCancelled, "nothing_to_retry")
	b.Exec(`UPDATE outbox.messages SET send_after = NULL WHERE dedupe_key = 'void'`)
	b.ends("void", dedupe.StateSent, "")
	b.followed("void-again", `{"void_of": "k"}`, dedupe.StateSent, "")
	if _, err := b.Stripe.PayByHand(intent, visa); err == nil || b.Stripe.Count(fakestripe.OpCancel) != 1 {
		t.Errorf("paying a voided charge gave %v, after %d cancels", err, b.Stripe.Count(fakestripe.OpCancel))
	}
	b.wantTried("k", noFunds)

	b.payByHand(b.billed("late", noFunds, dedupe.StateDeclined), visa)
	b.followed("late-void", `{"void_of": "late"}`, dedupe.StateCancelled, "already_paid")
	b.ends("late", dedupe.StateSent, "")
}

func TestAVoidBetweenARetrysReadAndItsConfirmStopsIt(t *testing.T) {
	b := newTill(t)
	b.open()
	b.billed("k", noFunds, dedupe.StateDeclined)
	b.Stripe.SetFaults(func(c fakestripe.Call) fakestripe.Fault {
		if c.Op == fakestripe.OpRetrieve && c.N == 1 {
			b.follow("void", `{"void_of": "k"}`)
		}
		return fakestripe.Fault{}
	})
	b.followed("k-2", `{"retry_of": "k", "payment_method": "pm_new"}`, dedupe.StateCancelled, "nothing_to_retry")
	b.ends("void", dedupe.StateSent, "")
	b.wantTried("k", noFunds)
}

func TestAVoidedRetryWhoseRowIsLockedIsReportedAndNeverSent(t *testing.T) {
	b := newTill(t)
	daemon := b.open()
	b.billed("k", noFunds, dedupe.StateDeclined)
	b.Stripe.SetFaults(func(c fakestripe.Call) fakestripe.Fault {
		if c.Op == fakestripe.OpRetrieve && c.N == 1 {
			_, err := b.Store.Pause(t.Context(), apptest.Billing)
			b.Must(err)
		}
		return fakestripe.Fault{}
	})
	b.follow("k-2", `{"retry_of": "k", "payment_method": "pm_new"}`)
	b.Until("its look has permitted it", func() bool {
		return apptest.Value[bool](b.Rig, `SELECT EXISTS (SELECT FROM outbox.queue WHERE permit_until IS NOT NULL)`)
	})
	b.follow("void", `{"void_of": "k"}`)
	lock := b.LockWith(`SELECT FROM outbox.messages WHERE dedupe_key = 'k-2' FOR UPDATE`)
	_, err := b.Store.Resume(t.Context(), apptest.Billing)
	b.Must(err)

	b.Until("the daemon says that it cannot begin", func() bool { return strings.Contains(daemon.Log(), `task="begin attempts"`) })
	b.Must(lock.Rollback(t.Context()))
	b.ends("k-2", dedupe.StateCancelled, "nothing_to_retry")
	b.ends("void", dedupe.StateSent, "")
	b.wantTried("k", noFunds)
}

func TestFollowUpsWaitForTheirChargeAndThenGoInOrder(t *testing.T) {
	b := newTill(t)
	b.Settings(apptest.Billing).Retry = senders.Retry{Initial: apptest.Patience * 2, Max: apptest.Patience * 2, GiveUpAfter: 1}
	b.bill("k", fakestripe.MethodProcessing)
	b.follow("k-2", `{"retry_of": "k", "payment_method": "pm_new"}`)
	b.follow("k-3", `{"retry_of": "k", "payment_method": "pm_other"}`)
	b.follow("back", `{"refund_of": "k", "amount": 100}`)
	b.open()
	intent := b.Await("k", dedupe.StateProcessing).ProviderID
	b.Until("they wait", func() bool { return b.Row("back").ErrorCode == "waiting_for_charge" })
	b.Stripe.Settle(intent, fakestripe.StatusDeclined)

	b.ends("back", dedupe.StateSent, "")
	b.ends("k-2", dedupe.StateSent, "")
	b.ends("k-3", dedupe.StateCancelled, "already_paid")
	b.wantTried("k", fakestripe.MethodProcessing, "pm_new")
}

func TestAnErasedChargeFollowsItsIntentThroughProcessing(t *testing.T) {
	b := newTill(t)
	b.open()
	intent := b.billed("k", noFunds, dedupe.StateDeclined)
	b.Exec(`SELECT outbox.erase('k')`)
	b.followed("k-2", `{"retry_of": "k", "payment_method": "`+fakestripe.MethodProcessing+`"}`, dedupe.StateProcessing, "")
	b.ends("k", dedupe.StateProcessing, "")
	b.Stripe.Settle(intent, fakestripe.StatusDeclined)
	b.Await("k-2", dedupe.StateDeclined)
	b.Await("k", dedupe.StateDeclined)

	b.payByHand(intent, fakestripe.MethodProcessing)
	b.follow("void", `{"void_of": "k"}`)
	b.Until("the charge is processing", func() bool { return b.Row("k").State == dedupe.StateProcessing })
	b.Stripe.Settle(intent, fakestripe.StatusSucceeded)
	b.ends("k", dedupe.StateSent, "")
	b.ends("void", dedupe.StateCancelled, "already_paid")
	if n := apptest.Value[int](b.Rig, `SELECT count(*) FROM outbox.frozen f JOIN outbox.messages m ON id = message_id WHERE dedupe_key = 'k'`); n != 0 {
		t.Error("the erased charge still has a stored request")
	}
}

func TestAnImportedChargeIsLookedUpByItsKey(t *testing.T) {
	b := newTill(t)
	old := paid("found")
	old.Status = fakestripe.StatusDeclined
	intent := b.Stripe.Seed(old)
	b.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, state)
		SELECT key, 'billing', $1::text::json, 'declined' FROM unnest('{found,absent}'::text[]) key`, apptest.ChargePayload)
	b.open()
	b.followed("absent-2", `{"retry_of": "absent"}`, dedupe.StateCancelled, "nothing_to_retry")
	b.followed("absent-back", `{"refund_of": "absent"}`, dedupe.StateFailed, "nothing_to_refund")
	b.followed("absent-void", `{"void_of": "absent"}`, dedupe.StateSent, "")
	b.followed("found-2", `{"retry_of": "found"}`, dedupe.StateSent, "")
	if row := b.ends("found", dedupe.StateSent, ""); row.ProviderID != intent || len(b.Stripe.AllIntents()) != 1 {
		t.Errorf("the charge is %+v, and there are %d intents", row, len(b.Stripe.AllIntents()))
	}
}

func TestABadFollowUpFailsAloneAndNamesItsField(t *testing.T) {
	b := newTill(t)
	b.Enqueue("mail", apptest.Email, apptest.EmailPayload)
	b.open()
	b.billed("k", visa, dedupe.StateSent)
	b.followed("good", `{"refund_of": " k ", "amount": "10", "reason": " Duplicate"}`, dedupe.StateSent, "")
	bad := map[string]string{
		`{"retry_of": "nobody"}`:                          "retry_of: no message has this key",
		`{"void_of": "mail"}`:                             "void_of: that message went to the destination email",
		`{"refund_of": "good"}`:                           "refund_of: that message is a retry, a void or a refund",
		`{"refund_of": ["k"]}`:                            "refund_of: must be the dedupe_key",
		`{"refund_of": "k\u0000"}`:                        "refund_of: must be the dedupe_key",
		`{"refund_of": "k", "amount": 1.5}`:               "amount: has a decimal point",
		`{"refund_of": "k", "amount": 0}`:                 "amount: must be at least 1",
		`{"refund_of": "k", "amount": null}`:              "amount: is null",
		`{"refund_of": "k", "reason": "sorry"}`:           "reason: must be one of",
		`{"refund_of": "k", "reverse_transfer": "maybe"}`: "reverse_transfer: must be true or false",
		`{"refund_of": "k", "retry_of": "k"}`:             "retry_of: unknown field",
		`{"retry_of": "k", "amount": 100}`:                "amount: unknown field",
		`{"retry_of": null}`:                              "retry_of: is null",
	}
	for payload := range bad {
		b.follow(payload, payload)
	}
	for payload, want := range bad {
		if row := b.ends(payload, dedupe.StateFailed, "invalid_payload"); !strings.HasPrefix(row.LastError, want) {
			t.Errorf("%s: %s", payload, row.LastError)
		}
	}
	if n := len(b.Stripe.AllRefunds()); n != 1 {
		t.Errorf("%d refunds", n)
	}
}
