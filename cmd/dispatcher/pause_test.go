package main

import (
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
)

func TestPauseWorksBeforeAnyDaemonHasRun(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.Exec(`INSERT INTO outbox.endpoints (id, url, secret) VALUES ('ep_a', $1, $2)`, s.ReceiverURL, apptest.WebhookSecret)
	s.ok("resume", apptest.Email)
	s.ok("pause", apptest.CRM).expect(0, "Paused crm")
	s.ok("pause", "ep_a", "--json").expect(0, `"paused": true`)
	s.Enqueue("own", apptest.CRM, "1")
	s.Exec(`INSERT INTO outbox.events (dedupe_key, type, data) VALUES ('e', 'paid', '1')`)
	s.Drain()
	if n := s.Receiver.Stats().Requests; n != 0 {
		t.Fatalf("%d requests while paused", n)
	}
	s.ok("endpoint", "list").expect(0, "paused")

	s.ok("resume", apptest.CRM).expect(0, "Resumed crm")
	s.ok("resume", "ep_a")
	s.Drain()
	if s.Receiver.Count("own") != 1 || s.Receiver.Count("e#ep_a") != 1 {
		t.Errorf("resuming delivered %v", s.Receiver.Counts())
	}
	for _, verb := range []string{"pause", "resume"} {
		s.run(verb, "cmr").expect(1, `no destination is named "cmr"`).oneLine()
		s.run(verb, "ep_b").expect(1, `no endpoint has the id "ep_b"`).oneLine()
	}
}
