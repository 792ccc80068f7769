package main

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/ops"
)

// follow pastes a suggested command into a shell.
func (s *site) follow(command string) result {
	s.T.Helper()
	return s.spawn("bash", "-c", "PATH="+binDir+"; "+command).wait().expect(0)
}

func TestSuggestedCommandsLeadFromStatusToASettledCharge(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	keys := []string{"-it's $HOME; `x` *", "right\u202eleft\\'"}
	s.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, state)
		SELECT unnest($1::text[]), 'billing', $2::text::json, 'unknown'`, keys, apptest.ChargePayload)

	attention := decode[statusResult](s.ok("status", "--json")).Attention
	i := slices.IndexFunc(attention, func(n concern) bool { return n.Kind == "unknown" })
	if i < 0 {
		t.Fatalf("status says %+v", attention)
	}
	s.follow(attention[i].Command).expect(0, keys[0])
	for i, want := range []dedupe.State{dedupe.StateSent, dedupe.StateFailed} {
		command := decode[showResult](s.ok("show", "--json", "--", keys[i])).Commands[i]
		s.ok("show", "--", keys[i]).expect(0, command, "do not send it another way")
		s.spawn("bash", "-c", "PATH="+binDir+"; "+command).wait().expect(2, `replace "HOW YOU KNOW"`)
		if got := s.Row(keys[i]).State; got != dedupe.StateUnknown {
			t.Errorf("%s, pasted unchanged, made it %s", command, got)
		}
		s.follow(strings.Replace(command, "HOW YOU KNOW", "asked Stripe", 1))
		if got := s.Row(keys[i]).State; got != want {
			t.Errorf("%s left it %s", command, got)
		}
	}
	s.ok("show", keys[1]).expect(0, "resolve by ", "as failed: asked Stripe", "dispatcher retry ")
}

func TestShowHasTheChargeAndItsAttempts(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.Enqueue("bill", apptest.Billing, apptest.ChargePayload)
	s.Drain()
	s.ok("show", "bill").expect(0, "19.99 USD", "cus_1", s.Row("bill").ProviderID, "attempt 1: sent", "Nothing: it was sent.")
	s.ok("list", "--customer", "cus_1").expect(0, "bill ")
	s.run("show", "bil").expect(1, "dispatcher list --key '*bil*'").oneLine()
}

func TestShowHasAChargesFollowUpsWithTheirAmounts(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.Enqueue("bill", apptest.Billing, apptest.ChargePayload)
	s.Drain()
	s.Enqueue("back", apptest.Billing, `{"refund_of": "bill", "amount": 500}`)
	for _, key := range []string{"bill", "back"} {
		s.ok("show", key).expect(0, "bill: 19.99 USD, sent", "back: 5.00 USD, pending")
	}
}

func TestRepliesAndPayloadsCannotDriveTheTerminal(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.WebhookConfig().URL = s.Serve(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "\x1b[2Jgotcha\a\u009b", http.StatusBadRequest)
	}))
	s.Enqueue("k\u202e", apptest.CRM, "\"\u009b\u202e\"")
	s.Start()
	s.Until("it was tried", func() bool { return s.Row("k\u202e").ErrorCode != "" })
	for _, command := range []string{"show k\u202e", "show k\u202e --json", "list", "list --json", "status", "erase k\u202e"} {
		r := s.run(strings.Fields(command)...)
		if strings.ContainsAny(r.Stdout+r.Stderr, "\x1b\a\u009b\u202e") || r.Stdout+r.Stderr == "" {
			t.Errorf("%q", r)
		}
	}
	s.ok("show", "k\u202e").expect(0, "gotcha")
}

func TestListPagesAndFilters(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.EnqueueMany("a/", apptest.CRM, "1", 3)
	s.EnqueueMany("b/", apptest.Email, "1", 2)
	s.Exec(`UPDATE outbox.messages SET created_at = '2020-06-01Z' WHERE dedupe_key = 'a/2'`)
	for flags, want := range map[string]string{
		"--limit 2":                         "b/2 b/1 next:b/1",
		"--limit 3 --after b/1":             "a/3 a/2 a/1",
		"--destination crm --since 1h":      "a/3 a/1",
		"--key a/* --since 2020-06-01":      "a/3 a/2 a/1",
		"--key */1 --state pending":         "b/1 a/1",
		"--since 2999-01-01T00:00:00+02:00": "",
	} {
		r := decode[ops.Page](s.ok(strings.Fields("list --json " + flags)...))
		var got []string
		for _, m := range r.Messages {
			got = append(got, m.Key)
		}
		if r.Next != nil {
			got = append(got, "next:"+*r.Next)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s gave %q", flags, got)
		}
	}
	s.run("list", "--after", "nope").expect(2, "last key")
}

func TestShellCompletesStatesAndDestinations(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.Exec(`INSERT INTO outbox.endpoints (id, url) VALUES ('ep_a', $1)`, s.ReceiverURL)
	s.ok("__complete", "retry", "--state", "").expect(0, "failed\nunknown\n")
	s.ok("__complete", "list", "--destination", "e").expect(0, "email\nep_a\n:")
	s.ok("__complete", "pause", "b").expect(0, "billing\n:")
	s.ok("--help").expect(0, "Look:\n  list")
}
