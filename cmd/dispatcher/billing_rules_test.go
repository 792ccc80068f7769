package main

import (
	"strings"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

// billOctober gives accounts 1, 2 and so on these cards, and bills each 20.00 USD.
func billOctober(t *testing.T, cards ...string) *billingApp {
	t.Parallel()
	s := newBillingApp(t)
	s.configure(s.fakes)
	s.call(`
		INSERT INTO accounts SELECT n, n || '@acme.test', 'cus_' || n, card, 2000
		FROM unnest($1::text[]) WITH ORDINALITY c (card, n) ON CONFLICT DO NOTHING`, cards)
	s.call(`SELECT bill('2026-10-01')`)
	return s
}

func (s *billingApp) settle() {
	s.operator.ok("run", "--drain")
	s.cron("keep_books").wait().expect(0)
}

func TestBillingPassesOverAnEndedSubscriptionUntilItIsPaid(t *testing.T) {
	s := billOctober(t, fakestripe.MethodExpired, fakestripe.MethodExpired, fakestripe.MethodExpired)
	s.Exec(`UPDATE invoices SET billed_at = now() - interval '8 days' WHERE account_id < 3`)
	s.settle()
	active := func() string {
		return apptest.Value[string](s.Rig, `SELECT string_agg(account_id::text, ' ' ORDER BY account_id) FROM subscriptions WHERE active`)
	}
	if got := active(); got != "3" {
		t.Fatalf("only the account that has not had its week should be active, but these are: %s", got)
	}
	s.call(`CALL change_card(2, 'pm_new')`)
	s.settle()
	s.call(`SELECT bill('2026-11-30')`)
	billed := apptest.Value[string](s.Rig, `SELECT string_agg(key, ' ' ORDER BY key) FROM invoices WHERE key LIKE '%/2026-11/%'`)
	if got := active(); got != "2 3" || billed != "invoice/2026-11/2 invoice/2026-11/3" {
		t.Errorf("active: %s; billed: %s", got, billed)
	}
}

func TestBillingRefusesARefundThatItCannotMakeAndEnqueuesNothing(t *testing.T) {
	s := billOctober(t, fakestripe.MethodVisa, fakestripe.MethodExpired)
	s.settle()
	s.call(`CALL refund('invoice/2026-10/1', 'a', 500)`)
	for call, want := range map[string]string{
		`refund('invoice/2026-10/1', 'b', 1501)`: "which has $15.00 left",
		`refund('invoice/2026-10/1', 'b', 0)`:    "cannot refund $0.00",
		`refund('invoice/2026-10/1', 'a', 600)`:  "amount",
		`refund('invoice/2026-10/2', 'b')`:       "unpaid",
		`refund('invoice/2026-10/3', 'b')`:       "no invoice",
		`change_card(3, 'pm_new')`:               "no account 3",
	} {
		if _, err := s.conn.Exec(t.Context(), "CALL "+call); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", call, err, want)
		}
	}
	s.settle()
	if made, i := s.fakes.Fakes().Stripe.AllRefunds(), s.invoices()[0]; len(made) != 1 || i.Refunded != 500 || i.Balance != 0 {
		t.Errorf("Stripe has the refunds %+v, and the books %+v", made, i)
	}
}

func TestBillingChargesNoCardForAnInvoiceThatATransferReachedFirst(t *testing.T) {
	s := billOctober(t, fakestripe.MethodVisa)
	s.call(`CALL record_transfer('invoice/2026-10/1')`)
	s.settle()
	if intents, i := s.fakes.Fakes().Stripe.AllIntents(), s.invoices()[0]; len(intents) != 0 || i.Balance != 0 {
		t.Errorf("Stripe has %+v, and the books %+v", intents, i)
	}
}

func TestBillingTakesANewCardForAChargeThatStripeRefused(t *testing.T) {
	s := billOctober(t, fakestripe.MethodMissing)
	s.settle()
	s.call(`CALL change_card(1, 'pm_new')`)
	s.fakes.Fakes().Stripe.ExpireKeys()
	s.settle()
	if i := s.invoices()[0]; i.ByCard != 2000 || s.fakes.Fakes().Stripe.Effects(i.Key) != 1 {
		t.Errorf("the books have %+v, and the charge is %+v", i, s.Row(i.Key))
	}
}

func TestBillingTriesACardAgainWhenItsCustomerGoesBackToIt(t *testing.T) {
	s := billOctober(t, fakestripe.MethodExpired)
	stripe := s.fakes.Fakes().Stripe
	stripe.SetCard("pm_topped_up", fakestripe.Card{DeclineCode: "insufficient_funds"})
	for _, card := range []string{"pm_topped_up", "pm_topped_up", fakestripe.MethodDeclined} {
		s.call(`CALL change_card(1, $1)`, card)
		s.settle()
	}
	if n := apptest.Value[int](s.Rig, `SELECT count(*) FROM outbox.messages WHERE destination = 'billing' AND dedupe_key LIKE '%/card/%'`); n != 2 {
		t.Errorf("two cards and a second click made %d retries", n)
	}
	stripe.SetCard("pm_topped_up", fakestripe.Card{})
	s.call(`CALL change_card(1, 'pm_topped_up')`)
	s.settle()
	if i := s.invoices()[0]; i.ByCard != 2000 {
		t.Errorf("the books have %+v", i)
	}
}
