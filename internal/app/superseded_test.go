package app_test

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

// refusedWithIntent fails a charge of 50.00 on a connected account, and returns the unpaid intent that this leaves.
func (b till) refusedWithIntent(key string) string {
	refuseFirst(b.Rig, key, fakestripe.Refusal{Code: "resource_missing", Message: "No such PaymentMethod.", WithIntent: true})
	b.putCharge(key, 5000)
	return b.Await(key, dedupe.StateFailed).ProviderID
}

func (b till) putCharge(key string, amount int) {
	b.Exec(`SELECT outbox.put($1, 'billing', $2::text, 'replace')`, key, fmt.Sprintf(
		`{"amount": %d, "currency": "usd", "customer": "cus_%s", "payment_method": %q, "stripe_account": "acct_1"}`, amount, key, visa))
}

func (b till) wantIntents(key, want string) {
	b.T.Helper()
	var got []string
	for _, intent := range b.Stripe.Intents(key) {
		got = append(got, fmt.Sprint(intent.Amount, " ", intent.Status))
	}
	if fmt.Sprint(got) != want {
		b.T.Errorf("%s has the intents %v, want %s", key, got, want)
	}
}

func TestACorrectedChargeCancelsItsOldIntentBeforeItMakesAnother(t *testing.T) {
	b := newTill(t)
	b.open()
	for key, fault := range map[string]fakestripe.Kind{
		"plain": fakestripe.None, "lost": fakestripe.DropBefore, "unheard": fakestripe.DropAfter, "broken": fakestripe.Error500,
	} {
		b.refusedWithIntent(key)
		var met atomic.Bool
		b.Stripe.SetFaults(func(c fakestripe.Call) fakestripe.Fault {
			if c.Op == fakestripe.OpCancel && !met.Swap(true) {
				return fakestripe.Fault{Kind: fault}
			}
			return fakestripe.Fault{}
		})
		b.Stripe.ExpireKeys()
		b.putCharge(key, 500)
		b.ends(key, dedupe.StateSent, "")
		b.wantIntents(key, "[5000 canceled 500 succeeded]")
	}
}

func TestACustomerWhoPaysTheOldIntentAtTheLastMomentIsNotChargedAgain(t *testing.T) {
	b := newTill(t)
	b.open()
	old := b.refusedWithIntent("k")
	b.Stripe.SetFaults(func(c fakestripe.Call) (f fakestripe.Fault) {
		if c.Op.Writes() {
			f.During = func() { _, _ = b.Stripe.PayByHand(old, visa) }
		}
		return f
	})
	b.Stripe.ExpireKeys()
	b.putCharge("k", 500)
	b.Until("it has ended", func() bool { return b.Row("k").State != dedupe.StatePending })
	b.wantIntents("k", "[5000 succeeded]")
	if row := b.Row("k"); row.State != dedupe.StateUnknown || row.ErrorCode != "amount_mismatch" {
		t.Errorf("it is %+v", row)
	}
}

func TestACorrectionThatIsUndoneWaitsForItsKey(t *testing.T) {
	b := newTill(t)
	b.open()
	b.refusedWithIntent("k")
	b.Exec(`UPDATE outbox.lanes SET paused_at = now()`)
	b.putCharge("k", 500)
	b.putCharge("k", 5000)
	_, err := b.Store.Resume(t.Context(), apptest.Billing)
	b.Must(err)
	b.Until("its first refusal was replayed", func() bool { return len(b.Stripe.Requests("k")) > 2 || b.Row("k").State.Finished() })
	b.Stripe.ExpireKeys()
	b.ends("k", dedupe.StateSent, "")
	b.wantIntents("k", "[5000 canceled 5000 succeeded]")
}

func TestAVoidClosesTheIntentOfAChargeThatWasCorrectedAndThenCancelled(t *testing.T) {
	b := newTill(t)
	b.open()
	b.refusedWithIntent("k")
	b.Exec(`SELECT outbox.put('k', 'billing', payload::jsonb || '{"amount": 500}', 'replace'), outbox.cancel('k') FROM outbox.messages`)
	b.followed("void", `{"void_of": "k"}`, dedupe.StateSent, "")
	b.wantIntents("k", "[5000 canceled]")
}

func TestACorrectedChargeThatWasResolvedWithNoIDCanBeRefunded(t *testing.T) {
	b := newTill(t)
	old := paid("k")
	old.Status = fakestripe.StatusCanceled
	b.Stripe.Seed(old)
	intent := b.Stripe.Seed(paid("k"))
	b.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, state) VALUES ('k', 'billing', $1::text::json, 'unknown')`, apptest.ChargePayload)
	b.Exec(`SELECT outbox.resolve('k', 'sent', 'seen in Stripe', 'ana', NULL)`)
	b.open()
	b.follow("back", `{"refund_of": "k", "amount": 100}`)
	b.Until("it has ended", func() bool { return b.Row("back").State != dedupe.StatePending })
	if got := b.Stripe.Refunded(intent); got != 100 {
		t.Errorf("%d is refunded, and the refund is %+v", got, b.Row("back"))
	}
}

func TestAChargesCustomerCannotChangeThoughPostgreSQLCannotDecodeItsPayload(t *testing.T) {
	b := newTill(t)
	put := func(customer, description string) string {
		return apptest.Value[string](b.Rig, `SELECT outbox.put('k', 'billing', $1::text, 'replace')`,
			fmt.Sprintf(`{"amount": 100, "currency": "usd", "customer": %q, "description": "%s"}`, customer, description))
	}
	// In a LATIN1 database, an escaped euro sign does the same.
	put("cus_1", `\ud800`)
	if other, same := put("cus_2", "plain"), put("cus_1", `\u0000`); other != "differs" || same != "replaced" {
		t.Errorf("another customer gave %s, and the same one %s", other, same)
	}
}

func TestAFailedChargeThatIsEditedByHandDoesNotConfirmItsOldIntent(t *testing.T) {
	b := newTill(t)
	b.open()
	b.refusedWithIntent("k")
	b.Exec(`UPDATE outbox.messages SET payload = payload::jsonb || '{"metadata": {"order": "right"}}'`)
	dayPasses(b.Rig)
	b.Exec(`SELECT outbox.retry('k')`)
	if paid, _ := b.Stripe.Intent(b.ends("k", dedupe.StateSent, "").ProviderID); paid.Metadata["order"] != "right" {
		t.Errorf("the payment is %+v", paid)
	}
	b.wantIntents("k", "[5000 canceled 5000 succeeded]")
}
