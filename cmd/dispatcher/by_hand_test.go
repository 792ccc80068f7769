package main

import (
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/receiver"
)

func TestFinishingARowByHandFreesItsOrderingKey(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	// Each state is given to the first row of an ordering key, which nothing would ever claim.
	s.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, ordering_key, send_after)
		SELECT state || i, 'crm', '1', state, CASE i WHEN 1 THEN now() + interval '1 year' END
		FROM unnest('{sent,declined,failed,cancelled}'::text[]) state, generate_series(1, 2) i ORDER BY i`)
	s.start("run")
	s.sendsAnEmail("before")
	s.Exec(`UPDATE outbox.messages SET state = ordering_key, sent_at = CASE ordering_key WHEN 'sent' THEN now() END WHERE send_after IS NOT NULL`)
	s.AwaitCount(dedupe.StatePending, 0)
	if got := s.sql(`SELECT (SELECT count(*) FROM outbox.queue), count(*) FROM outbox.messages WHERE finished_at IS NULL`); got != "0|0" {
		t.Errorf("queue rows, and messages with no finished_at: %s", got)
	}
	if got := s.Receiver.Counts(); len(got) != 4 {
		t.Errorf("the deliveries are %v", got)
	}

	s.Exec(`UPDATE outbox.messages SET state = 'unknown' WHERE dedupe_key = 'failed1'`)
	if got := s.sql(`SELECT watched FROM outbox.queue`); got != "t" {
		t.Errorf("a message that was made unknown has the queue row %q", got)
	}
}

func TestStateSetByHandStandsWhenTheReplyComes(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	replies := make(chan struct{})
	s.Receiver.SetFaults(func(c receiver.Call) receiver.Fault {
		return receiver.Fault{Hang: replies, Status: map[string]int{"cancelled": 204, "unknown": 503}[c.ID]}
	})
	s.Enqueue("cancelled", apptest.CRM, "1")
	s.Enqueue("unknown", apptest.CRM, "1")
	s.start("run")
	s.Until("both are in flight", func() bool { return s.Receiver.Stats().InFlight == 2 })
	s.Exec(`UPDATE outbox.messages SET state = dedupe_key`)
	close(replies)
	s.Until("both replies are on record", func() bool { return s.sql(`SELECT count(http_status) FROM outbox.attempts`) == "2" })
	if got := s.sql(`SELECT string_agg(state, ' ' ORDER BY id) FROM outbox.messages`); got != "cancelled unknown" {
		t.Errorf("the states are %q", got)
	}
}

func TestReplyNeverCountsForANewRowWithTheSameID(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	replies := make(chan struct{})
	release := sync.OnceFunc(func() { close(replies) })
	defer release()
	var arrived atomic.Int32
	delayed := func(next http.Handler) string {
		return s.Serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPost {
				arrived.Add(1)
				<-replies
			}
			next.ServeHTTP(w, r)
		}))
	}
	s.ResendConfig().BaseURL, s.WebhookConfig().URL = delayed(s.Resend), delayed(s.Receiver)
	s.configure("")
	s.Enqueue("old1", apptest.Email, apptest.EmailPayload)
	s.Enqueue("old2", apptest.CRM, "1")
	daemon := s.start("run")
	s.Until("both are in flight", func() bool { return arrived.Load() == 2 })

	s.Exec(`TRUNCATE outbox.messages RESTART IDENTITY`)
	// The first is in doubt and past its key window, so it would believe an id that was heard for it.
	s.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, send_after, doubt_since)
		SELECT 'new' || i, 'email', $1::text::json, now() + interval '1 year', CASE i WHEN 1 THEN now() - interval '2 days' END
		FROM generate_series(1, 2) i`, apptest.EmailPayload)
	release()
	s.Until("both replies have come", func() bool { return strings.Count(daemon.output(), "after its lease had ended") == 2 })
	s.Exec(`UPDATE outbox.messages SET send_after = NULL`)
	s.AwaitCount(dedupe.StatePending, 0)
	if row := s.Row("new1"); row.State != dedupe.StateUnknown {
		t.Errorf("the new row had %d emails, and is %+v", s.Resend.Effects("new1"), row)
	}
	if n := s.sql(`SELECT count(*) FROM outbox.attempts WHERE late`); n != "0" {
		t.Errorf("the new rows' history has %s replies of the old", n)
	}
}

func TestFinishingARowByHandLeavesTheApplicationsTriggerItsSearchPath(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.Enqueue("k", apptest.CRM, "1")
	s.ownTrigger("messages", `true`, `INSERT INTO changes VALUES (NEW.id);`)
	s.sql(`CREATE TABLE outbox.changes (id bigint); SET search_path = ` + s.Store.Schema() + `; UPDATE messages SET state = 'cancelled'`)
	if row := s.Row("k"); row.State != dedupe.StateCancelled || row.FinishedAt == nil {
		t.Errorf("the row is %+v", row)
	}
}
