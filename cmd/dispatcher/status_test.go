package main

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
)

func TestStatusSaysWhatIsStuckAndWhatToRun(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{Resend: fakeresend.Options{Domains: []string{"other.test"}}})
	s.Enqueue("mail", apptest.Email, apptest.EmailPayload)
	s.Exec(`SELECT outbox.enqueue('o' || i, 'crm', '1', ordering_key => 'acct', send_after => CASE i WHEN 1 THEN now() + '1 day' END)
		FROM generate_series(1, 3) i`)
	s.Exec(`INSERT INTO outbox.endpoints (id, url) SELECT 'ep_' || i, $1 FROM generate_series(1, 8) i`, s.ReceiverURL)
	s.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, state) SELECT id, id, '1', 'failed' FROM outbox.endpoints`)
	s.EnqueueMany("typo", "emial", "1", 2)
	s.Start()
	s.Until("the email was refused", func() bool { return s.Row("mail").ErrorCode != "" })

	r := s.ok("status").expect(0,
		"email: 1 message waiting for a fix", "dispatcher show mail",
		"crm: 2 messages blocked behind o1", "dispatcher show o1",
		"dispatcher list --state pending --destination emial",
		"endpoints (8)", "ep_5: 1 failed", "3 more in trouble")
	for line := range strings.Lines(r.Stdout) {
		if utf8.RuneCountInString(line) > pageWidth+1 || strings.Contains(line, "ep_6") {
			t.Errorf("too much: %s", line)
		}
	}
}

func TestStatusEstimatesTheTimeToDrain(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.Settings(apptest.CRM).Rate = 0.5
	s.configure("")
	s.Exec(`INSERT INTO outbox.lanes (destination, type, served_at) VALUES ('crm', 'webhook', now() + interval '1 hour')`)
	s.ok("status").expect(0, "No message needs attention")
	s.EnqueueMany("k", apptest.CRM, "1", 60)
	s.ok("status").expect(0, "2m at best")
	s.Exec(`UPDATE outbox.queue SET due_at = now() - interval '1 hour'`)
	s.ok("status").expect(0, "not draining", "none is in flight")
	s.sentInEveryBucket(5)
	s.ok("status").expect(0, "drains in 2m")
	s.ok("pause", apptest.CRM)
	s.ok("status").expect(0, "paused, not draining", "dispatcher resume crm")
}

// sentInEveryBucket gives crm a steady past, and a future too, since a slow test may reach it.
func (s *site) sentInEveryBucket(n int) {
	s.Exec(`INSERT INTO outbox.activity (at, destination, sent)
		SELECT date_bin('10s', now(), 'epoch') + i * interval '10s', 'crm', $1 FROM generate_series(-6, 6) i`, n)
}

func TestStatusMakesNoEstimateFromATimeThatWasMostlyIdle(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.Settings(apptest.CRM).Rate = 5
	s.configure("")
	s.Exec(`INSERT INTO outbox.lanes (destination, type, served_at) VALUES ('crm', 'webhook', now() + interval '1 hour')`)
	s.Exec(`INSERT INTO outbox.activity (at, destination, sent)
		VALUES (date_bin('10s', now(), 'epoch') - interval '30s', 'crm', 1), (date_bin('10s', now(), 'epoch'), 'crm', 10)`)
	s.EnqueueMany("k", apptest.CRM, "1", 600)
	s.ok("status").expect(0, "2m at best")
}
