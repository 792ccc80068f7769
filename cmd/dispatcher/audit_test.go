package main

import (
	"strings"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/audit"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

func TestAuditExitsZeroOnlyWhenCompleteAndClean(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.Enqueue("k", apptest.Billing, strings.Replace(apptest.ChargePayload, "{", `{"stripe_account": "acct_1", `, 1))
	s.Drain()
	s.ok("reconcile", "--since", "30d").expect(0, "rows 1, intents 1, findings 0")

	s.Stripe.SetAccountRevoked("acct_1", true)
	s.run("reconcile", "--since", "30d").expect(1, "incomplete", "acct_1")
	s.Stripe.SetAccountRevoked("acct_1", false)

	id := s.Stripe.Seed(fakestripe.Intent{BillingKey: "stray\x1b[2J", Amount: 5})
	if r := s.run("reconcile", "--since", "30d").expect(1, "paid_without_row", id); strings.Contains(r.Stdout, "\x1b") {
		t.Errorf("a control character reached the terminal: %q", r.Stdout)
	}
	r := s.run("reconcile", "--since", "30d", "--json").expect(1)
	if found := decode[audit.Result](r).Findings; len(found) != 1 || found[0].Intents[0] != id {
		t.Error(r)
	}

	s.Stripe.SetAPIKey(apptest.StripeKey, fakestripe.KeyWriteOnly)
	if r := s.run("reconcile", "--since", "30d", "--json").expect(1, "incomplete", "read_forbidden"); r.Stdout != "" {
		t.Error(r)
	}
}

func TestAuditRefusesAWrongCall(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	for _, period := range []string{"", "30", "-1d", "soon"} {
		s.run("reconcile", "--since="+period).expect(2, "--since")
	}
	s.run("reconcile", "--since", "30d", "--after-restore").expect(2, "after-restore")
}
