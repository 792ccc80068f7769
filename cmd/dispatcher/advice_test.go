package main

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
)

func TestShowNeverAdvisesChargingAStolenCardAgain(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, state, error_code)
		VALUES ('stolen', 'billing', $1, 'declined', 'stolen_card')`, apptest.ChargePayload)
	s.Enqueue("short", apptest.Billing, strings.Replace(apptest.ChargePayload, "pm_card_visa", "pm_card_chargeDeclinedInsufficientFunds", 1))
	s.ok("run", "--drain")
	for key, want := range map[string]string{"stolen": "Do not charge this payment method again", "short": "To try the card again"} {
		if got := decode[showResult](s.ok("show", key, "--json")).NextStep; !strings.Contains(got, want) {
			t.Errorf("%s: %q does not say %q", key, got, want)
		}
	}
}

func TestShowSendsAPersonToTheRightProviderForAnImportedCharge(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, state)
		SELECT name, name, $1, 'unknown' FROM unnest('{billing,old-billing}'::text[]) name`, apptest.ChargePayload)
	for key, want := range map[string]string{"billing": "Look in Stripe", "old-billing": "Check with the provider"} {
		got := decode[showResult](s.ok("show", key, "--json")).NextStep
		if !strings.Contains(got, want) || !strings.Contains(got, "sent it without this key") || strings.Contains(got, "Resend") {
			t.Errorf("%s: %q", key, got)
		}
	}
}

func TestAdviceAfterCancellingAMistypedDestinationLeadsToOneChargeEach(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	job := func(destination string) result {
		s.Stdin = ""
		for _, key := range []string{"bill/1", "bill/2"} {
			s.Stdin += fmt.Sprintf(`{"dedupe_key": %q, "destination": %q, "payload": %s}`+"\n", key, destination, apptest.ChargePayload)
		}
		return s.ok("enqueue")
	}
	const mistyped = "bill'ng"
	job(mistyped)
	if attention := decode[statusResult](s.run("status", "--json")).Attention; !strings.Contains(fmt.Sprint(attention), "stays taken") {
		t.Errorf("status says %+v", attention)
	}
	before := decode[showResult](s.ok("show", "bill/1", "--json"))
	cancel := s.ok("cancel", "--destination", mistyped).expect(0, "stays taken")
	after := decode[showResult](s.ok("show", "bill/1", "--json"))
	job(apptest.Billing).expect(0, "0 new messages", "another destination", "bill/2 (cancelled, for bill'ng)")
	job(mistyped).expect(0, "0 new messages", "belongs to a cancelled message")

	correct := regexp.MustCompile(`UPDATE .*;`).FindString(cancel.Stderr)
	for _, shown := range []showResult{before, after} {
		if !strings.Contains(shown.NextStep, "stays taken") || !strings.HasSuffix(shown.NextStep, "run: "+correct) {
			t.Errorf("the advice for a %s message is %q", shown.State, shown.NextStep)
		}
	}
	s.follow(regexp.MustCompile(`dispatcher retry --state .*`).FindString(cancel.Stderr))
	s.sql(strings.Replace(correct, "RIGHT_NAME", apptest.Billing, 1))
	s.ok("run", "--drain")
	if got := s.Stripe.AllEffects(); got["bill/1"] != 1 || got["bill/2"] != 1 {
		t.Errorf("the charges are %v", got)
	}
	if r := job(apptest.Billing); r.Stderr != "" {
		t.Errorf("an ordinary rerun has a warning: %s", r)
	}
}

func TestDryRunNamesTheLineAndFieldOfEachPayloadThatCouldNotBeSent(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	decimal := strings.Replace(apptest.ChargePayload, "1999", "19.99", 1)
	for i, line := range [][2]string{
		{apptest.Billing, apptest.ChargePayload},
		{apptest.Billing, decimal},
		{apptest.CRM, decimal},
		{apptest.Email, apptest.EmailPayload},
		{apptest.Email, `{"to": "ana@acme.test", "text": "Hello"}`},
	} {
		s.Stdin += fmt.Sprintf(`{"dedupe_key": "k%d", "destination": %q, "payload": %s}`+"\n", i+1, line[0], line[1])
	}
	faults := []string{"line 2: billing cannot send this payload: amount", "line 5: email cannot send this payload: subject"}
	if r := s.run("enqueue", "--dry-run").expect(1, faults...); r.Stdout != "" || strings.Count(r.Stderr, "line ") != len(faults) {
		t.Errorf("%s", r)
	}
	s.run("enqueue", "k", "--destination", apptest.Billing, "--payload", decimal, "--dry-run").expect(2, "amount")
	s.ok("enqueue").expect(0, append(faults, "Enqueued 5 new")...)
	s.ok("run", "--drain")
	if s.Count(dedupe.StateSent) != 3 || s.Row("k2").ErrorCode != "invalid_payload" || s.Row("k5").ErrorCode != "invalid_payload" {
		t.Errorf("the daemon disagrees with the dry run:\n%s", s.ok("list").Stdout)
	}
}

func TestImportInTheDocsSendsNothingThatTheOldScriptMayHaveSent(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	section := regexp.MustCompile("(?s)\n## Importing.*?```sql\n(.*?)```").FindStringSubmatch(readRepositoryFile(t, "docs/sql.md"))
	if section == nil {
		t.Fatal("docs/sql.md has no SQL for an import")
	}
	// The script sent 1 and 2, and died before it could mark 2. It never came to 3.
	s.sql(`CREATE TEMPORARY TABLE old_emails AS
		SELECT id, id || '@acme.test' AS recipient, 'Your invoice' AS subject, 'Hello' AS body, now() - interval '1 hour' AS created_at,
		       CASE id WHEN 1 THEN now() END AS sent_at
		FROM generate_series(1, 3) id;` + section[1])
	s.ok("run", "--drain")
	s.run("reconcile")
	if sent := s.Resend.Emails(); len(sent) != 0 || s.Count(dedupe.StateUnknown) != 2 || s.Count(dedupe.StateSent) != 1 {
		t.Fatalf("the import sent %+v, and left:\n%s", sent, s.ok("list").Stdout)
	}

	s.ok("resolve", "old-email/2", "--as", "sent", "--reason", "Resend lists it")
	s.ok("resolve", "old-email/3", "--as", "failed", "--reason", "Resend does not list it")
	s.ok("retry", "old-email/3")
	s.ok("run", "--drain")
	if got := s.Resend.AllEffects(); len(got) != 1 || got["old-email/3"] != 1 {
		t.Errorf("the emails sent are %v", got)
	}
}
