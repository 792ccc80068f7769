package main

import (
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/receiver"
)

var crashKeys = []string{apptest.Billing, apptest.CRM, apptest.Email}

// midRequest starts a process and returns once it has a request of each type in
// flight, each keyed by its destination's name. The fakes stall those three until
// release is called; the receiver then answers with the given status.
func midRequest(t *testing.T, status int) (s *site, first *process, release func()) {
	t.Helper()
	s = newSite(t, apptest.Options{})
	s.Config.LeaseMargin = 500 * time.Millisecond
	for _, name := range crashKeys {
		s.Settings(name).Timeout = 3 * time.Second
	}
	s.configure("")

	arrived, released := make(chan struct{}, len(crashKeys)), make(chan struct{})
	release = sync.OnceFunc(func() { close(released) })
	t.Cleanup(release)
	stall := func(n int) {
		if n == 1 {
			arrived <- struct{}{}
			<-released
		}
	}
	s.Stripe.SetFaults(func(c fakestripe.Call) fakestripe.Fault { stall(c.N); return fakestripe.Fault{} })
	s.Resend.SetFaults(func(c fakeresend.Call) fakeresend.Fault { stall(c.N); return fakeresend.Fault{} })
	s.Receiver.SetFaults(func(c receiver.Call) receiver.Fault {
		if stall(c.Attempt); c.Attempt == 1 {
			return receiver.Fault{Status: status, Accept: true}
		}
		return receiver.Fault{}
	})

	s.Enqueue(apptest.Billing, apptest.Billing, apptest.ChargePayload)
	s.Enqueue(apptest.CRM, apptest.CRM, apptest.WebhookPayload)
	s.Enqueue(apptest.Email, apptest.Email, apptest.EmailPayload)
	first = s.start("run")
	s.Until("three requests are in flight", func() bool { return len(arrived) == len(crashKeys) })
	return s, first, release
}

func wantOneEffectOfTwoRequests(t *testing.T, s *site) {
	t.Helper()
	if effects, requests := s.Stripe.Effects(apptest.Billing), len(s.Stripe.Requests(apptest.Billing)); effects != 1 || requests != 2 {
		t.Errorf("%d charges from %d requests under the key", effects, requests)
	}
	if effects, requests := len(s.Resend.Emails()), len(s.Resend.Requests(apptest.Email)); effects != 1 || requests != 2 {
		t.Errorf("%d emails from %d requests under the key", effects, requests)
	}
	if got := s.Receiver.Stats(); got.Requests != 2 || got.Distinct != 1 {
		t.Errorf("the receiver should have seen one id twice, but saw %+v", got)
	}
}

func TestAnotherProcessResumesWithTheSameKeyAfterSIGKILL(t *testing.T) {
	t.Parallel()
	s, first, release := midRequest(t, 204)
	first.signal(syscall.SIGKILL).wait()
	release()
	s.Until("the dead process's requests have their effects", func() bool {
		return s.Stripe.Effects(apptest.Billing) == 1 && s.Resend.Effects(apptest.Email) == 1
	})
	earliest := apptest.Value[time.Time](s.Rig, `SELECT min(due_at) FROM outbox.queue`)
	if apptest.Value[bool](s.Rig, `SELECT bool_or(due_at > started_at + interval '3.5 s') FROM outbox.queue`) {
		t.Error("a lease outlasts the timeout plus the margin")
	}

	s.start("run")
	for _, key := range crashKeys {
		if row := s.Await(key, dedupe.StateSent); row.Attempts != 2 || row.SentAt.Before(earliest) {
			t.Errorf("%s is %+v, and the first lease ended at %s", key, row, earliest)
		}
	}
	wantOneEffectOfTwoRequests(t, s)
	if n := apptest.Value[int](s.Rig, `SELECT count(*) FROM outbox.attempts WHERE attempt = 1 AND error_code = 'lease_expired'`); n != 3 {
		t.Errorf("the history has %d of the three lost attempts", n)
	}
}

func TestResultStandsWhenAStoppedProcessResumes(t *testing.T) {
	t.Parallel()
	s, first, release := midRequest(t, 500)
	first.freeze()
	release()
	second := s.start("run")
	s.AwaitCount(dedupe.StateSent, len(crashKeys))
	second.signal(syscall.SIGTERM).wait().expect(0)
	if n := apptest.Value[int](s.Rig, `SELECT count(*) FROM outbox.attempts WHERE error_code = 'lease_expired'`); n != len(crashKeys) {
		t.Fatalf("only %d leases ran out while the first process was stopped", n)
	}
	const ledger = `SELECT json_agg(m ORDER BY id)::text FROM outbox.messages m`
	before := apptest.Value[string](s.Rig, ledger)

	first.signal(syscall.SIGCONT)
	s.Until("what the first process heard is kept as evidence", func() bool {
		return apptest.Value[int](s.Rig, `SELECT count(DISTINCT dedupe_key) FROM outbox.attempts WHERE late AND attempt = 1`) == len(crashKeys)
	})
	first.signal(syscall.SIGTERM).wait().expect(0, "kept only as evidence")
	if after := apptest.Value[string](s.Rig, ledger); after != before {
		t.Errorf("the ledger changed from\n%s\nto\n%s", before, after)
	}
	wantOneEffectOfTwoRequests(t, s)
}
