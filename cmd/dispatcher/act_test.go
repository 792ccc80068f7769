package main

import (
	"reflect"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/ops"
	"github.com/outbox-dispatcher/dispatcher/migrations"
)

// acts runs an action after its dry run, which must foretell it.
func (s *site) acts(code int, args ...string) ops.ActionResult {
	s.T.Helper()
	dry := decode[ops.ActionResult](s.run(append(args, "--json", "--dry-run")...).expect(code))
	done := decode[ops.ActionResult](s.run(append(args, "--json")...).expect(code))
	if dry.DryRun = false; !reflect.DeepEqual(dry, done) {
		s.T.Errorf("%q: the dry run said %+v, and the run %+v", args, dry, done)
	}
	return done
}

func TestBulkRetryReplaysSentWebhooksOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.EnqueueMany("hook/", apptest.CRM, "1", 2)
	s.Enqueue("mail", apptest.Email, apptest.EmailPayload)
	s.Drain()
	s.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, state)
		VALUES ('hook/failed', 'crm', '1', 'failed'), ('hook/cancelled', 'crm', '1', 'cancelled')`)

	if r := s.acts(0, "retry", "--key", "*"); r.Changed != 1 || s.Row("hook/failed").State != dedupe.StatePending {
		t.Errorf("a filter gave %+v", r)
	}
	s.Stdin = "\ufeffhook/1\r\n\r\n hook/failed \r\nhook/cancelled\r\nhook/cancelled"
	if r := s.acts(0, "retry", "--file", "-"); r.Changed != 1 || r.Already != 2 || s.Count(dedupe.StateSent) != 3 {
		t.Errorf("a file gave %+v", r)
	}
	if r := s.acts(1, "retry", "--state", "Sent"); r.Changed != 2 || r.Reasons[0].Keys[0] != "mail" || s.Count(dedupe.StateSent) != 1 {
		t.Errorf("--state sent gave %+v", r)
	}
}

func TestActionWithNothingOrAnEmptyFilterIsAWrongCall(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.run("erase").expect(2, "say what to erase")
	s.run("cancel", "--state", "pending", "--destination", "").expect(2, "--destination is empty")
	s.run("cancel", "--state", "pending", "--file", "").expect(2, "--file is empty")
	s.run("cancel", "--key", "a/1", "a/2").expect(2, "Quote a glob")
	s.run("retry", "--state", "broken").expect(2, "failed, unknown")
	s.run("list", "--since", "01/02/2026").expect(2, "2026-10-23")
}

func TestBulkCancelGoesPastALockedRowAndCanBeRepeated(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	const n = ops.ActionBatch + 20
	s.EnqueueMany("k", apptest.CRM, "1", n)
	conn, err := pgx.Connect(t.Context(), s.Config.Database.URL.Reveal())
	s.Must(err)
	defer conn.Close(t.Context())
	_, err = conn.Exec(t.Context(), migrations.Rename(`BEGIN; SELECT FROM outbox.messages WHERE dedupe_key = 'k210' FOR UPDATE`, s.Store.Schema()))
	s.Must(err)

	s.run("cancel", "--destination", apptest.CRM).expect(1, "Cancelled 219 pending messages", "k210: another transaction has it locked")
	if got := s.Count(dedupe.StateCancelled); got != n-1 {
		t.Errorf("%d were cancelled", got)
	}
	_, err = conn.Exec(t.Context(), `ROLLBACK`)
	s.Must(err)
	s.ok("cancel", "k1", "k2", "k210").expect(0, "Cancelled 1 message", "No need to cancel 2 messages")
	s.run("cancel", "k1", "nope", "nor").expect(1, "cannot cancel 2 messages: no message has this key\n  nope\n  nor\n")
}

func TestEraseTakesAnEventsKeyAndNamesTheCopiesLeft(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.Exec(`INSERT INTO outbox.endpoints (id, url) VALUES ('ep_a', $1), ('ep_b', $1)`, s.ReceiverURL)
	s.Exec(`INSERT INTO outbox.events (dedupe_key, type, data) VALUES ('ev', 'user.created', '"Ana"')`)
	s.ok("cancel", "ev#ep_a")
	if r := s.acts(1, "erase", "ev"); r.Changed != 1 || r.Refused != 1 || r.Reasons[0].Keys[0] != "ev#ep_b" {
		t.Errorf("with a pending copy: %+v", r)
	}
	s.ok("cancel", "ev#ep_b")
	if r := s.acts(0, "erase", "ev"); r.Changed != 1 {
		t.Errorf("with none: %+v", r)
	}
	if r := s.acts(0, "erase", "ev", "ev#ep_a"); r.Already != 2 {
		t.Errorf("again: %+v", r)
	}
	if left := s.sql(`SELECT payload FROM outbox.messages UNION ALL SELECT data FROM outbox.events`); strings.Contains(left, "Ana") {
		t.Errorf("left: %s", left)
	}
}
