package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
)

func invoiceLines(from, to, amount int) (lines string) {
	for i := from; i <= to; i++ {
		lines += fmt.Sprintf(`{"dedupe_key": "invoice/%d", "destination": "billing", "payload": `+
			`{"amount": %d, "currency": "usd", "customer": "cus_%[1]d", "payment_method": "pm_card_visa"}}`+"\n", i, amount)
	}
	return lines
}

func TestCorrectedRerunAfterACancelChargesEachCustomerOnce(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	role, app := s.applicationShell()
	s.ok("migrate", "--grant", "producer="+role)
	const wrong, right = 199900, 1999

	// The wrong run charges two customers before anyone stops it.
	app.Stdin = invoiceLines(1, 2, wrong)
	app.ok("enqueue")
	s.Drain()
	app.Stdin = invoiceLines(1, 9, wrong)
	app.ok("enqueue").expect(0, "7 new messages; 2 keys existed already\n")
	app.ok("cancel", "invoice/3", "invoice/4").expect(0, "--replaceable")
	app.ok("cancel", "--key", "invoice/*", "--replaceable").expect(0, "Cancelled 5 pending", "--on-conflict replace")
	app.ok("cancel", "invoice/4", "--replaceable").expect(0, "Cancelled invoice/4")
	app.ok("cancel", "invoice/4", "--replaceable").expect(0, "No need to cancel")

	app.Stdin = invoiceLines(1, 10, right)
	app.run("enqueue", "--on-conflict", "update").expect(2, "ignore, error or replace")
	app.run("enqueue", "--on-conflict", "error").expect(1, "9 keys taken by other content, so nothing was loaded", "invoice/1: payload (amount)")
	app.ok("enqueue", "--dry-run").expect(0, "Would enqueue 1 new message; 9 keys existed already, 9 with other content")
	app.ok("enqueue", "--on-conflict", "replace", "--dry-run").expect(0, "and replace 6", "it is sent", "cancelled without --replaceable")
	r := decode[enqueueResult](app.ok("enqueue", "--on-conflict", "replace", "--json"))
	if r.New != 1 || r.Replaced != 6 || r.Differs != 3 || r.Differences[2].Key != "invoice/3" {
		t.Errorf("the corrected rerun gave %+v", r)
	}
	app.ok("enqueue", "--on-conflict", "replace").expect(0, "0 new messages and replaced 0")
	s.Drain()

	var charged []string
	for i := 1; i <= 10; i++ {
		var amounts []int64
		for _, intent := range s.Stripe.Intents(fmt.Sprint("invoice/", i)) {
			amounts = append(amounts, intent.Amount)
		}
		charged = append(charged, fmt.Sprint(amounts))
	}
	if got := strings.Join(charged, ""); got != "[199900][199900][]"+strings.Repeat("[1999]", 7) || s.Count(dedupe.StateSent) != 9 {
		t.Errorf("Stripe charged %s", got)
	}
	app.ok("show", "invoice/4").expect(0, "replace by "+role, "was cancelled; changed payload (amount)")
}

func TestEnqueueReplacesInTheOrderOfItsLines(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.Stdin = invoiceLines(1, 1, 100) + invoiceLines(1, 1, 200) + invoiceLines(1, 1, 300)
	s.ok("enqueue", "--dry-run").expect(0, "1 new message; 2 keys existed already, 2 with other content")
	s.ok("enqueue", "--on-conflict", "replace").expect(0, "1 new message and replaced 2")
	if got := s.sql(`SELECT payload ->> 'amount' FROM outbox.messages`); got != "300" {
		t.Errorf("the amount is %s", got)
	}
}
