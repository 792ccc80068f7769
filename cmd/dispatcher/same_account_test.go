package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/secret"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/stripe"
)

// twoAccounts is a site whose providers each have a second account, for API keys with "stranger" in them.
type twoAccounts struct {
	*site
	otherResend *fakeresend.Server
	otherStripe *fakestripe.Server
	// losing drops the reply to the keys that start with reply-lost, and the request of those with request-lost.
	losing atomic.Bool
}

// keysInDoubt name their destinations last.
var keysInDoubt = []string{"reply-lost/email", "request-lost/email", "reply-lost/billing", "request-lost/billing"}

// leaveInDoubt runs a daemon until each destination has sent one message, and has two in doubt.
func leaveInDoubt(t *testing.T) *twoAccounts {
	t.Parallel()
	s := &twoAccounts{
		// The worst case: a new API key of the same team does not know the old one's idempotency keys.
		site:        newSite(t, apptest.Options{Resend: fakeresend.Options{ScopeByAPIKey: true}}),
		otherResend: fakeresend.New(fakeresend.Options{}), otherStripe: fakestripe.New(fakestripe.Options{IDsAfter: 1000}),
	}
	s.ResendConfig().BaseURL = s.Serve(s.route(s.Resend, s.otherResend))
	s.stripeConfig().BaseURL = s.Serve(s.route(s.Stripe, s.otherStripe))
	for _, name := range []string{apptest.Email, apptest.Billing} {
		s.Settings(name).Retry.Initial, s.Settings(name).Retry.Max = time.Hour, time.Hour
	}
	s.configure("")

	s.losing.Store(true)
	daemon := s.start("run")
	for _, key := range append([]string{"earlier/email", "earlier/billing"}, keysInDoubt...) {
		_, destination, _ := strings.Cut(key, "/")
		s.Enqueue(key, destination, map[string]string{apptest.Email: apptest.EmailPayload, apptest.Billing: apptest.ChargePayload}[destination])
		s.Until(key+" was tried", func() bool { row := s.Row(key); return row.State == dedupe.StateSent || row.ErrorCode != "" })
	}
	daemon.signal(syscall.SIGTERM).wait()
	s.losing.Store(false)
	return s
}

func (s *twoAccounts) stripeConfig() *stripe.Config {
	return s.Destination(apptest.Billing).Sender.(*stripe.Config)
}

func (s *twoAccounts) route(own, other http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		account, key := own, r.Header.Get("Idempotency-Key")
		if strings.Contains(r.Header.Get("Authorization"), "stranger") {
			account = other
		}
		switch losing := s.losing.Load(); {
		case losing && strings.HasPrefix(key, "reply-lost"):
			account.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		case losing && strings.HasPrefix(key, "request-lost"):
			panic(http.ErrAbortHandler)
		}
		account.ServeHTTP(w, r)
	})
}

// restartWith starts a daemon with API keys that have this name, and waits until no message is pending.
func (s *twoAccounts) restartWith(name string) {
	if name != "" {
		s.ResendConfig().APIKey, s.stripeConfig().APIKey = secret.New("re_"+name), secret.New("sk_test_"+name)
		s.Resend.SetKey("re_"+name, fakeresend.FullAccess)
		s.configure("")
	}
	s.Exec(`SELECT outbox.retry(dedupe_key) FROM outbox.messages WHERE state = 'pending'`)
	s.start("run")
	s.AwaitCount(dedupe.StatePending, 0)
}

func (s *twoAccounts) wantNothingSentToTheStranger() {
	s.T.Helper()
	if emails, charges := len(s.otherResend.Emails()), len(s.otherStripe.AllIntents()); emails+charges > 0 {
		s.T.Fatalf("the other account got %d emails and %d charges", emails, charges)
	}
	for _, key := range keysInDoubt {
		if row := s.Row(key); row.State != dedupe.StateUnknown || row.ErrorCode != "other_account" {
			s.T.Errorf("%s is %+v", key, row)
		}
	}
}

func (s *twoAccounts) wantEachSentOnce() {
	s.T.Helper()
	for _, key := range keysInDoubt {
		if row, n := s.Row(key), s.Resend.Effects(key)+s.Stripe.Effects(key); row.State != dedupe.StateSent || n != 1 {
			s.T.Errorf("%s has %d effects, and is %+v", key, n, row)
		}
	}
}

// forgetFingerprints leaves the rows as the first release does.
func (s *twoAccounts) forgetFingerprints() {
	s.Exec(`UPDATE outbox.frozen SET credential = NULL; DELETE FROM outbox.credentials`)
}

func TestAMessageInDoubtIsNotSentToAnotherAccount(t *testing.T) {
	leaveInDoubtAnd := func(name string, change func(*twoAccounts)) {
		t.Run(name, func(t *testing.T) {
			s := leaveInDoubt(t)
			change(s)
			s.restartWith("stranger")
			s.wantNothingSentToTheStranger()
		})
	}
	t.Parallel()
	leaveInDoubtAnd("inside the key window", func(*twoAccounts) {})
	leaveInDoubtAnd("past the key window", func(s *twoAccounts) {
		s.Exec(`UPDATE outbox.messages SET created_at = created_at - interval '2 days', doubt_since = doubt_since - interval '2 days'`)
	})
	leaveInDoubtAnd("with no fingerprint", (*twoAccounts).forgetFingerprints)
}

func TestANewKeyOfTheSameAccountSettlesDoubtWithNoPerson(t *testing.T) {
	s := leaveInDoubt(t)
	s.restartWith("rotated")
	s.wantEachSentOnce()
	if stored := apptest.Value[string](s.Rig, `SELECT string_agg(c::text, '') FROM outbox.credentials c`); strings.Contains(stored, "rotated") {
		t.Errorf("a key was stored: %s", stored)
	}
}

func TestDoubtWithNoFingerprintIsSettledInItsOwnAccount(t *testing.T) {
	s := leaveInDoubt(t)
	s.forgetFingerprints()
	s.restartWith("rotated")
	s.wantEachSentOnce()
}

func TestAnotherAccountsUnpaidIntentDoesNotDeclineAChargeInDoubt(t *testing.T) {
	const key = "reply-lost/billing"
	s := leaveInDoubt(t)
	paid := s.Stripe.Intents(key)[0]
	s.otherStripe.Seed(fakestripe.Intent{BillingKey: key, Customer: paid.Customer, Amount: paid.Amount, Currency: paid.Currency, Status: "canceled"})
	s.restartWith("stranger")
	if row := s.Row(key); row.State != dedupe.StateUnknown || row.ErrorCode != "other_account" || row.ProviderID != "" {
		t.Errorf("a charge that was paid is %+v", row)
	}
}
