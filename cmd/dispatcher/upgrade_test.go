package main

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/receiver"
	"github.com/outbox-dispatcher/dispatcher/migrations"
)

// growSchema stands for a later release: a version row, and a column in every table.
func (s *site) growSchema() {
	s.T.Helper()
	tables := apptest.Value[[]string](s.Rig, `SELECT array_agg(tablename::text) FROM pg_tables WHERE schemaname = $1`, s.Store.Schema())
	for _, table := range tables {
		s.Exec(`ALTER TABLE outbox.` + table + ` ADD COLUMN added_later text`)
	}
	s.Exec(`INSERT INTO outbox.migrations (version_id, is_applied) VALUES ($1, true)`, migrations.Latest()+1)
}

// exercise takes one message of each type to its end, with a retry, a refusal
// and a job's run, and checks that each had one effect.
func (s *site) exercise(round string) {
	s.T.Helper()
	emails, charges := len(s.Resend.Emails()), s.Stripe.Count(fakestripe.OpCreate)
	s.Receiver.SetFaults(func(c receiver.Call) receiver.Fault { return receiver.Fault{Drop: c.Attempt == 1} })
	s.Enqueue(round+"-email", apptest.Email, apptest.EmailPayload)
	s.Enqueue(round+"-charge", apptest.Billing, apptest.ChargePayload)
	s.Enqueue(round+"-hook", apptest.CRM, apptest.WebhookPayload)
	s.Enqueue(round+"-bad", apptest.Email, `{}`)
	for _, key := range []string{"-email", "-charge", "-hook"} {
		s.Await(round+key, dedupe.StateSent)
	}
	s.Await(round+"-bad", dedupe.StateFailed)
	emails, charges = len(s.Resend.Emails())-emails, s.Stripe.Count(fakestripe.OpCreate)-charges
	if hooks := s.Receiver.Count(round + "-hook"); emails != 1 || charges != 1 || hooks != 1 {
		s.T.Errorf("%s: %d emails, %d charges and %d webhooks, want one of each", round, emails, charges, hooks)
	}
	s.ok("job", "run", "nightly", "--period", round, "--", "true")
}

// The tests in test/release run released binaries on this schema. This one looks
// the other way: once released, this binary must work on a schema not yet written.
func TestThisBinaryKeepsWorkingWhenALaterReleaseAddsColumns(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	daemon := s.start("run")
	daemon.url()
	s.exercise("before") // Its connections cache plans for the tables as they are.
	s.growSchema()
	s.exercise("running")
	daemon.signal(syscall.SIGTERM).wait().expect(0)

	daemon = s.start("run", "--migrate")
	daemon.url()
	s.exercise("restarted")
	// A lease that ran out is written to the journal by a path of its own.
	if lost := s.sql(`SELECT outcome FROM outbox.lost_lease_entry(1, now(), 1)`); lost != "doubt" {
		t.Errorf("a lost lease's outcome is %q", lost)
	}
	for _, command := range [][]string{{"check"}, {"status"}, {"retry", "restarted-bad"}, {"job", "list"}, {"endpoint", "list"}} {
		s.ok(command...)
	}
}

func TestBinaryThatNeedsANewerSchemaSaysSoAndSendsNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.Enqueue("k", apptest.CRM, apptest.WebhookPayload)
	s.Exec(`DELETE FROM outbox.migrations WHERE version_id = $1`, migrations.Latest())
	s.run("run").expect(1, fmt.Sprintf("at version %d and this binary needs %d", migrations.Latest()-1, migrations.Latest()), "dispatcher migrate")
	if n := s.Receiver.Stats().Requests; n != 0 {
		t.Errorf("%d requests were sent", n)
	}
}
