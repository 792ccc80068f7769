package main

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/receiver"
)

var insertOneOfEach = fmt.Sprintf(`INSERT INTO outbox.messages (dedupe_key, destination, payload)
	VALUES ('mail', 'email', '%s'), ('hook', 'crm', '%s'), ('charge', 'billing', '%s') ON CONFLICT (dedupe_key) DO NOTHING`,
	apptest.EmailPayload, apptest.WebhookPayload, apptest.ChargePayload)

// sentOneOfEach checks the fakes after insertOneOfEach.
func (s *site) sentOneOfEach() {
	s.T.Helper()
	effects := [3]int{s.Resend.Effects("mail"), s.Receiver.Count("hook"), s.Stripe.Effects("charge")}
	requests := [3]int{len(s.Resend.Requests("mail")), s.Receiver.Stats().Requests, s.Stripe.Count(fakestripe.OpCreate)}
	if once := [3]int{1, 1, 1}; effects != once || requests != once || s.Count(dedupe.StateSent) != 3 {
		s.T.Fatalf("effects %v, requests %v, %d rows sent", effects, requests, s.Count(dedupe.StateSent))
	}
}

func TestRowsInsertedTwiceAreSentOnce(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.sql("DROP SCHEMA " + s.Config.Database.Schema + " CASCADE")
	s.ok("run", "--migrate", "--drain")
	for _, want := range []string{"INSERT 0 3", "INSERT 0 0"} {
		if got := s.sql(insertOneOfEach); got != want {
			t.Fatalf("psql said %q, not %q", got, want)
		}
		s.ok("run", "--migrate", "--drain", "--log-level", "debug")
		s.sentOneOfEach()
	}
}

func TestChargeInDoubtIsPaidOnceAfterItsKeyExpires(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{Stripe: fakestripe.Options{KeyTTL: 2 * time.Second}})
	billing := s.Settings(apptest.Billing)
	// No retry falls inside the window, and the key is gone before the doubt settles.
	billing.KeyWindow, billing.Settle = 2*time.Second, 2500*time.Millisecond
	billing.Retry.Initial, billing.Retry.Max = 7*time.Second, 7*time.Second
	s.configure("")
	s.Stripe.SetFaults(func(c fakestripe.Call) fakestripe.Fault {
		if c.Op != fakestripe.OpCreate || c.N > 1 {
			return fakestripe.Fault{}
		}
		return fakestripe.Fault{Kind: map[string]fakestripe.Kind{"reply-lost": fakestripe.DropAfter, "never-arrived": fakestripe.DropBefore}[c.Key]}
	})
	s.start("run").url()
	requests := map[string]int{"reply-lost": 1, "never-arrived": 2}
	for key := range requests {
		s.Enqueue(key, apptest.Billing, apptest.ChargePayload)
	}
	for key, want := range requests {
		row, got := s.Await(key, dedupe.StateSent), len(s.Stripe.Requests(key))
		if s.Stripe.Effects(key) != 1 || got != want || row.ProviderID != s.Stripe.Intents(key)[0].ID {
			t.Errorf("%s is %+v, with %d charges from %d requests", key, row, s.Stripe.Effects(key), got)
		}
	}
	if s.Stripe.Count(fakestripe.OpList) == 0 {
		t.Error("the charges were never looked up")
	}
}

func TestProbesIgnoreAProviderThatRefusesItsKey(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.Stripe.SetAPIKey(apptest.StripeKey, fakestripe.KeyRevoked)
	url := s.start("run", "--log-level", "debug").url()
	s.sql(insertOneOfEach)
	s.Until("billing is held", func() bool { return s.Backlog(apptest.Billing).HeldSince != nil })
	for _, path := range []string{"/healthz", "/readyz"} {
		if status, body := s.Get(url + path); status != http.StatusOK {
			t.Errorf("%s gave %d: %s", path, status, body)
		}
	}
	s.Until("the metrics count the email", func() bool {
		_, page := s.Get(url + "/metrics")
		if strings.Contains(page, apptest.StripeKey) {
			t.Fatal("the metrics hold the API key")
		}
		return strings.Contains(page, `dispatcher_attempts_total{destination="email",outcome="sent"} 1`) &&
			strings.Contains(page, `dispatcher_oldest_due_seconds{destination="billing"}`)
	})
	s.ok("status").expect(0, "held (")
}

func TestSIGTERMLetsARequestInFlightFinish(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.Config.ShutdownTimeout = time.Minute
	s.configure("")
	s.Receiver.SetFaults(func(receiver.Call) receiver.Fault { return receiver.Fault{Delay: 2 * time.Second} })
	s.Enqueue("k", apptest.CRM, apptest.WebhookPayload)
	daemon := s.start("run")
	s.Until("the request arrives", func() bool { return s.Receiver.Stats().Requests > 0 })
	daemon.signal(syscall.SIGTERM).wait().expect(0, "msg=stopped")
	if row := s.Row("k"); row.State != dedupe.StateSent || s.Receiver.Count("k") != 1 {
		t.Errorf("the row is %+v after %d deliveries", row, s.Receiver.Count("k"))
	}
}
