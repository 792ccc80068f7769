package app_test

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/receiver"
	"github.com/outbox-dispatcher/dispatcher/internal/ops"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

func (s *saas) awaitHealth(id, health string) (e ops.Endpoint) {
	s.T.Helper()
	s.Until(id+" is "+health, func() bool {
		var err error
		e, err = (&ops.Operator{Store: s.daemon.Store}).Endpoint(s.T.Context(), id)
		s.Must(err)
		return string(e.Health) == health
	})
	return e
}

// failFirst gives one message's first attempt a fault, and accepts all else.
func (s *saas) failFirst(id string, fault receiver.Fault) {
	s.answer(func(c receiver.Call) receiver.Fault {
		if c.ID == id && c.Attempt == 1 {
			return fault
		}
		return receiver.Fault{}
	})
}

func TestEndpointChangesApplyWithNoRestart(t *testing.T) {
	s := newSaaS(t)
	s.daemon.Config.Endpoints.Settings.Retry.Initial, s.daemon.Config.Endpoints.Settings.Retry.Max = time.Hour, time.Hour
	s.daemon.Start()
	s.failFirst("a#ep_a", receiver.Fault{Status: 404})
	s.addEndpoint("ep_a", "", "paid")
	s.emit("a", "paid", "")
	s.awaitHealth("ep_a", "failing")

	s.Exec(`UPDATE outbox.endpoints SET url = $1, event_types = '{voided}'`, s.ReceiverURL+"/moved")
	s.emit("b", "paid", "")
	s.emit("c", "voided", "")
	s.AwaitCount(dedupe.StateSent, 2)
	s.wantAccepted("a#ep_a", "c#ep_a")
	if old, moved := len(s.calls("ep_a")), len(s.calls("moved")); old != 1 || moved != 2 {
		t.Errorf("%d requests to the old URL and %d to the new", old, moved)
	}
	s.awaitHealth("ep_a", "ok")
}

func TestBadEndpointIsRefusedWithTheReasonAndNoSecret(t *testing.T) {
	s := newSaaS(t)
	const good, hush = "https://hooks.acme.test/", "aHVzaGh1c2ho"
	for _, c := range []struct{ url, secret, want string }{
		{"hooks.acme.test/" + hush, "", "url must start with https://"},
		{"ftp://hooks.acme.test/", "", "url must start with https://"},
		{"https://ana:" + hush + "@hooks.acme.test/", "", "user name or password"},
		{"https:///in", "", "must name a host"},
		{"https://hooks.acme.test:99999999999/", "", "must name a host"},
		{"https://hooks.acme.test:65536/", "", "port from 1 to 65535"},
		{good + "a b", "", "spaces"},
		{good + "a\u00a0b", "", "spaces"},
		{good + "100%", "", "%25"},
		{good + strings.Repeat("x", 2048), "", "at most 2048"},
		{good, "whsec_" + hush, "secret must encode 24 to 64 bytes"},
		{good, "whsec_" + strings.Repeat(hush, 8), "secret must encode 24 to 64 bytes"},
		{good, "whsec_" + strings.Repeat(hush, 3) + "-", "secret must be whsec_ followed by"},
	} {
		_, err := s.Store.Exec(t.Context(), `INSERT INTO outbox.endpoints (url, secret) VALUES ($1, nullif($2, ''))`, c.url, c.secret)
		if all := fmt.Sprintf("%v %#v", err, err); !strings.Contains(all, c.want) || strings.Contains(all, hush) {
			t.Errorf("%.60s with %q: %s, want %q", c.url, c.secret, all, c.want)
		}
	}
	s.Exec(`INSERT INTO outbox.endpoints (url) VALUES (E' HTTPS://hooks.acme.test:8443/é?to=a@b\r\n'), ('https://[2001:db8::1]/')`)
	if n := apptest.Value[int](s.Rig, `SELECT count(DISTINCT secret) FROM outbox.endpoints`); n != 2 {
		t.Errorf("%d different secrets, want 2", n)
	}
}

func TestBothSecretsSignUntilTheOverlapEnds(t *testing.T) {
	s := newSaaS(t)
	s.addEndpoint("ep_a", "")
	s.daemon.Start()
	verifies := func(key, secret string) bool {
		s.Must(s.Receiver.SetSecrets(secret))
		s.emit(key, "paid", "")
		s.Until(key+" was tried", func() bool { return s.Row(key+"#ep_a").Attempts > 0 })
		return s.Receiver.Count(key+"#ep_a") == 1
	}
	second := apptest.Value[string](s.Rig, `SELECT outbox.rotate_secret('ep_a', '1 hour')`)
	if !verifies("a", apptest.WebhookSecret) || !verifies("b", second) {
		t.Error("both secrets should sign during the overlap")
	}
	s.Exec(`UPDATE outbox.endpoints SET previous_secret_until = previous_secret_until - interval '1 hour'`)
	if verifies("c", apptest.WebhookSecret) || !verifies("d", second) {
		t.Error("only the new secret should sign after the overlap")
	}
	third := apptest.Value[string](s.Rig, `SELECT outbox.rotate_secret('ep_a', '0')`)
	if verifies("e", second) || !verifies("f", third) {
		t.Error("only the new secret should sign with no overlap")
	}
}

func TestGoneDisablesAnEndpointAndEnablingDeliversItsBacklog(t *testing.T) {
	s := newSaaS(t)
	s.daemon.Config.Endpoints.Settings.Concurrency = 1
	s.addEndpoint("ep_a", "")
	s.addEndpoint("ep_b", "")
	s.failFirst("a#ep_a", receiver.Fault{Status: http.StatusGone})
	s.emit("a", "paid", "")
	s.emit("b", "paid", "")
	s.daemon.Drain()
	if e := s.awaitHealth("ep_a", "disabled"); !strings.Contains(e.Reason, "410") || e.Pending != 2 || len(s.calls("ep_a")) != 1 {
		t.Fatalf("%+v after %d requests", e, len(s.calls("ep_a")))
	}
	s.emit("missed", "paid", "")
	s.Exec(`UPDATE outbox.endpoints SET disabled_at = NULL`)
	s.daemon.Drain()
	s.wantAccepted("a#ep_a", "b#ep_a", "a#ep_b", "b#ep_b", "missed#ep_b")
}

func TestEnablingSkipsBackoffButNotSendAfter(t *testing.T) {
	s := newSaaS(t)
	s.addEndpoint("ep_a", "")
	s.failFirst("a#ep_a", receiver.Fault{Status: 503, Header: http.Header{"Retry-After": {"999999999"}}})
	s.emit("a", "paid", "")
	s.Exec(`SELECT outbox.enqueue('later', 'ep_a', '1', send_after => now() + interval '2 days')`)
	s.daemon.Drain()
	hours := apptest.Value[int](s.owner, `SELECT round(date_part('epoch', min(due_at) - now()) / 3600)::integer FROM outbox.queue`)
	if hours != 24 {
		t.Errorf("an endless Retry-After delays the message by %d hours, want 24", hours)
	}
	s.Exec(`UPDATE outbox.endpoints SET disabled_at = now()`)
	s.Exec(`UPDATE outbox.endpoints SET disabled_at = NULL`)
	s.daemon.Drain()
	s.wantAccepted("a#ep_a")
}

func TestEndpointThatKeepsFailingIsDisabledAndCanBeReplayed(t *testing.T) {
	s := newSaaS(t)
	endpoints := &s.daemon.Config.Endpoints
	s.addEndpoint("ep_a", "")
	s.answerAll(500)
	s.emit("lost", "paid", "")
	endpoints.Settings.Retry.GiveUpAfter = time.Nanosecond
	s.daemon.Drain()
	s.Await("lost#ep_a", dedupe.StateFailed)
	s.awaitHealth("ep_a", "failing")

	endpoints.Settings.Retry.GiveUpAfter, endpoints.DisableAfter = time.Hour, 1500*time.Millisecond
	s.emit("kept", "paid", "")
	d := s.daemon.Start()
	e := s.awaitHealth("ep_a", "disabled")
	d.Stop()
	if !strings.Contains(e.Reason, "kept failing") || e.DisabledAt.Sub(s.calls("ep_a")[0].at) < endpoints.DisableAfter {
		t.Errorf("disabled too early, or for another reason: %+v", e)
	}

	s.answerAll(204)
	got, err := s.daemon.Store.EnableEndpoint(t.Context(), "ep_a", true)
	if want := (outbox.Enabled{ID: "ep_a", Pending: 1, Replayed: 1}); err != nil || got != want {
		t.Errorf("%+v, %v", got, err)
	}
	s.daemon.Drain()
	s.wantAccepted("lost#ep_a", "kept#ep_a")
	s.awaitHealth("ep_a", "ok")
}

func TestEndpointsRedirectIsNotFollowed(t *testing.T) {
	s := newSaaS(t)
	s.addEndpoint("ep_a", "")
	s.failFirst("a#ep_a", receiver.Fault{Status: 307, Header: http.Header{"Location": {s.ReceiverURL + "/elsewhere"}}})
	s.emit("a", "paid", "")
	s.daemon.Start()
	if row := s.Await("a#ep_a", dedupe.StateSent); row.Attempts != 2 || len(s.calls("ep_a")) != 2 || s.Receiver.Stats().Requests != 2 {
		t.Errorf("%+v after %+v", row, s.Receiver.Stats())
	}
}

func TestOverloadSlowsTheWholeEndpointDown(t *testing.T) {
	for status, attempts := range map[int]int{429: 1, 502: 2, 504: 2} {
		t.Run(strconv.Itoa(status), func(t *testing.T) {
			s := newSaaS(t)
			s.addEndpoint("ep_a", "")
			// A 429 waits for the backoff, and the others for a second of their own.
			if retry := &s.daemon.Config.Endpoints.Settings.Retry; status == 429 {
				retry.Initial, retry.Max = 1300*time.Millisecond, 1300*time.Millisecond
			}
			s.failFirst("a#ep_a", receiver.Fault{Status: status})
			s.emit("a", "paid", "")
			s.daemon.Start()
			s.Until("the refusal is on record", func() bool {
				return apptest.Value[bool](s.Rig, `SELECT EXISTS (SELECT FROM outbox.attempts WHERE http_status = $1)`, status)
			})
			s.emit("b", "paid", "")
			s.AwaitCount(dedupe.StateSent, 2)
			s.wantAccepted("a#ep_a", "b#ep_a")
			calls := s.calls("ep_a")
			if gap, row := calls[1].at.Sub(calls[0].at), s.Row("a#ep_a"); gap < time.Second || row.Attempts != attempts {
				t.Errorf("the next request came after %s; %+v", gap, row)
			}
		})
	}
}

func TestRetryWaitsForRetryAfterAndIsSignedAfresh(t *testing.T) {
	s := newSaaS(t)
	s.addEndpoint("ep_seconds", "")
	s.addEndpoint("ep_date", "")
	s.answer(func(c receiver.Call) receiver.Fault {
		after := "1"
		if c.Attempt > 1 {
			return receiver.Fault{}
		} else if c.Path == "/ep_date" {
			after = time.Now().Add(2 * time.Second).UTC().Format(http.TimeFormat)
		}
		return receiver.Fault{Status: 503, Header: http.Header{"Retry-After": {after}}}
	})
	s.emit("a", "paid", "")
	s.daemon.Start()
	s.AwaitCount(dedupe.StateSent, 2)
	s.wantAccepted("a#ep_seconds", "a#ep_date")
	for _, id := range []string{"ep_seconds", "ep_date"} {
		first, second := s.calls(id)[0], s.calls(id)[1]
		if gap := second.at.Sub(first.at); gap < time.Second || string(first.Body) != string(second.Body) {
			t.Errorf("%s: after %s, %s became %s", id, gap, first.Body, second.Body)
		}
		for _, name := range []string{"Webhook-Timestamp", "Webhook-Signature"} {
			if first.Header.Get(name) == second.Header.Get(name) {
				t.Errorf("%s: the retry has the same %s", id, name)
			}
		}
	}
}

func TestRemovalCancelsWhatWaitsAndWhatFailsInFlight(t *testing.T) {
	s := newSaaS(t)
	s.daemon.Config.Endpoints.Settings.Concurrency = 2
	s.addEndpoint("ep_a", "")
	release := make(chan struct{})
	s.answer(func(c receiver.Call) receiver.Fault {
		return receiver.Fault{Hang: release, Status: map[string]int{"refused#ep_a": 500}[c.ID]}
	})
	s.emit("accepted", "paid", "")
	s.emit("refused", "paid", "")
	s.daemon.Start()
	s.Until("two are in flight", func() bool { return len(s.calls("ep_a")) == 2 })
	s.Exec(`SELECT outbox.enqueue('waiting', 'ep_a', '1', send_after => 'infinity')`)
	late := s.emitUncommitted("late")

	got, err := s.daemon.Store.RemoveEndpoint(t.Context(), "ep_a")
	if want := (outbox.Removed{ID: "ep_a", Cancelled: 1, InFlight: 2}); err != nil || got != want {
		t.Errorf("%+v, %v", got, err)
	}
	close(release)
	s.Await("accepted#ep_a", dedupe.StateSent)
	s.Await("refused#ep_a", dedupe.StateCancelled)
	s.Must(late.Commit(t.Context()))
	if row := s.Await("late#ep_a", dedupe.StateCancelled); row.ErrorCode != "endpoint_removed" || len(s.calls("ep_a")) != 2 {
		t.Errorf("%+v after %d requests", row, len(s.calls("ep_a")))
	}
	s.wantAccepted("accepted#ep_a")
}

func TestRemovalCancelsLateRowsOfAnEndpointThatWasPausedOrNeverServed(t *testing.T) {
	s := newSaaS(t)
	s.addEndpoint("ep_paused", "")
	s.daemon.Drain()
	_, err := s.daemon.Store.Pause(t.Context(), "ep_paused")
	s.Must(err)
	s.addEndpoint("ep_unserved", "")
	late := s.emitUncommitted("late")
	s.Exec(`DELETE FROM outbox.endpoints`)
	s.Must(late.Commit(t.Context()))
	s.Enqueue("typo", "ep_typo", "1")
	s.daemon.Drain()
	for key, want := range map[string]dedupe.State{
		"late#ep_paused": dedupe.StateCancelled, "late#ep_unserved": dedupe.StateCancelled, "typo": dedupe.StatePending,
	} {
		if got := s.Row(key).State; got != want {
			t.Errorf("%s is %s, want %s", key, got, want)
		}
	}

	s.addEndpoint("ep_unserved", "")
	s.emit("again", "paid", "")
	s.daemon.Drain()
	s.wantAccepted("again#ep_unserved")
}
