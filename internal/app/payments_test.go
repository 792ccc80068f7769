package app_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/migrations"
)

// till is a rig whose charges each have a customer of their own.
type till struct{ *apptest.Rig }

func newTill(t *testing.T) till {
	t.Helper()
	t.Parallel()
	return till{apptest.New(t, apptest.Options{Stripe: fakestripe.Options{AnyCustomer: true}})}
}

// open starts a daemon with no more than its granted rights.
func (b till) open() *apptest.Daemon { return b.As(migrations.Dispatcher).Start() }

func (b till) bill(key, method string) {
	b.Enqueue(key, apptest.Billing, fmt.Sprintf(`{"amount": 5000, "currency": "usd", "customer": "cus_%s", "payment_method": %q}`, key, method))
}

// billed enqueues a charge, waits for a state, and returns its intent's id.
func (b till) billed(key, method string, state dedupe.State) string {
	b.T.Helper()
	b.bill(key, method)
	return b.Await(key, state).ProviderID
}

func (b till) follow(key, payload string) { b.Enqueue(key, apptest.Billing, payload) }

// followed enqueues a follow-up, and waits for it to end in a state with a code.
func (b till) followed(key, payload string, state dedupe.State, code string) apptest.Row {
	b.T.Helper()
	b.follow(key, payload)
	return b.ends(key, state, code)
}

func (b till) ends(key string, state dedupe.State, code string) apptest.Row {
	b.T.Helper()
	row := b.Await(key, state)
	if row.ErrorCode != code {
		b.T.Errorf("%s is %+v, want the code %q", key, row, code)
	}
	return row
}

func (b till) payByHand(intent, method string) {
	b.T.Helper()
	_, err := b.Stripe.PayByHand(intent, method)
	b.Must(err)
}

// wantTried checks that a charge has one intent, and which methods were tried on that.
func (b till) wantTried(key string, methods ...string) {
	b.T.Helper()
	intents := b.Stripe.Intents(key)
	if len(intents) != 1 {
		b.T.Fatalf("%s has %d intents", key, len(intents))
	}
	var tried []string
	for _, a := range b.Stripe.Attempts(intents[0].ID) {
		if tried = append(tried, a.Method); a.By != fakestripe.ByHand && !a.OffSession {
			b.T.Errorf("%s was tried on-session: %+v", key, a)
		}
	}
	if !slices.Equal(tried, methods) {
		b.T.Errorf("%s was tried with %q, want %q", key, tried, methods)
	}
}

// payment reads a column of outbox.payments as text.
func (b till) payment(key, column string) string {
	b.T.Helper()
	return apptest.Value[string](b.Rig, `SELECT coalesce(`+column+`::text, 'null') FROM outbox.payments WHERE dedupe_key = $1`, key)
}

// firstMeets gives the first request under each of some keys a fault.
func (b till) firstMeets(faults map[string]fakestripe.Fault) {
	b.Stripe.SetFaults(func(c fakestripe.Call) fakestripe.Fault {
		if c.Op.Writes() && c.N == 1 {
			return faults[c.Key]
		}
		return fakestripe.Fault{}
	})
}

const (
	visa    = fakestripe.MethodVisa
	noFunds = fakestripe.MethodInsufficientFunds
)

func TestPaymentsHasOneRowForEachChargeAndOutlivesItsPayload(t *testing.T) {
	b := newTill(t)
	b.open()
	intent := b.billed("paid", visa, dedupe.StateSent)
	b.followed("back", `{"refund_of": "paid", "amount": 1200}`, dedupe.StateSent, "")
	b.Enqueue("mail", apptest.Email, apptest.EmailPayload)
	b.Exec(`SELECT outbox.enqueue('later', 'billing', $1::text, send_after => now() + interval '1 day'), outbox.erase('paid')`,
		`{"amount": "7", "currency": "EUR", "customer": "cus_2", "stripe_account": "acct_1", "description": "\u0000 \\u"}`)

	got := apptest.Value[string](b.As(migrations.Producer), `
		SELECT string_agg(concat_ws(' ', dedupe_key, destination, state, customer, amount, currency, account, provider_id,
		                            sent_at IS NOT NULL, refunded, disputed_at, next_try_at), '; ' ORDER BY dedupe_key) FROM outbox.payments`)
	if want := "later billing pending cus_2 7 eur acct_1 f 0; paid billing sent cus_paid 5000 usd " + intent + " t 1200"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
