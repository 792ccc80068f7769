package main

import (
	"strconv"
	"strings"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
)

// aimWebhooksAt gives one URL to the configured webhook and to an endpoint, and enqueues a message for each.
func aimWebhooksAt(s *site, url, payload string) {
	s.T.Helper()
	s.WebhookConfig().URL = url
	s.configure("")
	s.Exec(`INSERT INTO outbox.endpoints (id, url, secret) VALUES ('ep_a', $1, $2)`, url, apptest.WebhookSecret)
	s.Enqueue("configured", apptest.CRM, payload)
	s.Enqueue("endpoint", "ep_a", payload)
}

// firstAttempts waits for the messages of aimWebhooksAt to be tried.
func firstAttempts(s *site) (rows []apptest.Row) {
	s.T.Helper()
	for _, key := range []string{"configured", "endpoint"} {
		var row apptest.Row
		s.Until(key+" has been tried", func() bool {
			row = s.Row(key)
			return row.State == dedupe.StateSent || row.ErrorCode != ""
		})
		rows = append(rows, row)
	}
	return rows
}

func wantDeliveredAtOnce(s *site) {
	s.T.Helper()
	for _, row := range firstAttempts(s) {
		if row.State != dedupe.StateSent || row.Attempts != 1 {
			s.T.Errorf("%s after %d attempts: %s: %s", row.State, row.Attempts, row.ErrorCode, row.LastError)
		}
	}
}

func TestWebhookURLIsPercentEncodedOnce(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	handler, posts := tapPosts(s.Receiver)
	aimWebhooksAt(s, s.Serve(handler)+"/é/a%2Fb?team=Zürich&q={a}%20b", apptest.WebhookPayload)
	s.start("run")
	s.AwaitCount(dedupe.StateSent, 2)
	for range 2 {
		if got := (<-posts).RequestURI; got != "/%C3%A9/a%2Fb?team=Z%C3%BCrich&q=%7Ba%7D%20b" {
			t.Errorf("the receiver was asked for %s", got)
		}
	}
	s.Exec(`INSERT INTO outbox.endpoints (url, disabled_at) VALUES ('https://bücher.test/in', now())`)
}

func TestWebhookThatWasEncodedTwiceIsSentUnchangedWithOneWarning(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.Receiver.Keep()
	twice := strconv.Quote(apptest.WebhookPayload)
	s.EnqueueMany("k", apptest.CRM, twice, 50)
	s.Exec(`INSERT INTO outbox.endpoints (id, url, secret) VALUES ('ep_a', $1, $2)`, s.ReceiverURL, apptest.WebhookSecret)
	s.Exec(`INSERT INTO outbox.events (dedupe_key, type, data) SELECT 'e' || i, 'paid', $1::text::json FROM generate_series(1, 50) i`, twice)
	log := s.ok("run", "--drain").Stderr

	for _, call := range s.Receiver.Deliveries() {
		if body := string(call.Body); body != twice && !strings.HasSuffix(body, `"data":`+twice+"}") {
			t.Fatalf("the receiver got %s", body)
		}
	}
	var warned []string
	for line := range strings.Lines(log) {
		if strings.Contains(line, "level=WARN") && strings.Contains(line, "encoded twice") {
			warned = append(warned, line)
		}
	}
	all := strings.Join(warned, "")
	if s.Count(dedupe.StateSent) != 100 || len(warned) != 2 || !strings.Contains(all, "destination=crm") || !strings.Contains(all, "destination=ep_a") {
		t.Errorf("%d were sent, with %d warnings:\n%s", s.Count(dedupe.StateSent), len(warned), log)
	}
}

func TestEmailAndChargeThatWereEncodedTwiceNameThatCause(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.Enqueue("email", apptest.Email, strconv.Quote(apptest.EmailPayload))
	s.Enqueue("charge", apptest.Billing, strconv.Quote(apptest.ChargePayload))
	s.start("run")
	for _, key := range []string{"email", "charge"} {
		if row := s.Await(key, dedupe.StateFailed); row.ErrorCode != "invalid_payload" || !strings.Contains(row.LastError, "encoded twice") {
			t.Errorf("%s: %s: %s", key, row.ErrorCode, row.LastError)
		}
	}
}
