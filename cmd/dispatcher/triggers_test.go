package main

import (
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/receiver"
)

// ownTrigger runs PL/pgSQL after each update of a table's rows that meets a condition.
// It returns a function that makes the trigger do nothing.
func (s *site) ownTrigger(table, when, do string) (mend func()) {
	define := func(body string) {
		s.sql(`CREATE OR REPLACE FUNCTION outbox.own() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN ` + body + ` RETURN NULL; END $$`)
	}
	define(do)
	s.sql(`CREATE TRIGGER own AFTER UPDATE ON outbox.` + table + ` FOR EACH ROW WHEN (` + when + `) EXECUTE FUNCTION outbox.own()`)
	return func() { define("") }
}

func TestTriggerThatRaisesOnSentIsLoggedAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.Settings(apptest.CRM).Timeout, s.Settings(apptest.Email).Timeout = 2*apptest.Patience, 2*apptest.Patience
	s.configure("")
	mend := s.ownTrigger("messages", `NEW.state = 'sent' AND NEW.dedupe_key LIKE 'bad%'`, `RAISE 'no such invoice';`)
	for destination, payload := range map[string]string{apptest.CRM: "1", apptest.Email: apptest.EmailPayload} {
		s.Enqueue("bad-"+destination, destination, payload)
		s.EnqueueMany(destination, destination, payload, 20)
	}
	daemon := s.start("run")
	s.AwaitCount(dedupe.StateSent, 40)
	daemon.await(`task="record results" destination=crm key=bad-crm .*no such invoice`)
	daemon.await(`task="record results" destination=email key=bad-email .*no such invoice`)
	s.sendsAnEmail("later")

	mend()
	s.AwaitCount(dedupe.StatePending, 0)
	daemon.await(`stopped failing.* destination=crm`)
	if hooks, emails := s.Receiver.Count("bad-crm"), len(s.Resend.Requests("bad-email")); hooks != 1 || emails != 1 {
		t.Errorf("%d requests for the webhook, and %d for the email", hooks, emails)
	}
}

func TestTriggerThatRaisesOnAnyUpdateKeepsBackOnlyItsRows(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	// These messages come after their endpoint's removal, so the daemon must cancel them.
	s.addEndpointA()
	s.Exec(`DELETE FROM outbox.endpoints`)
	s.Enqueue("bad-hook", "ep_a", "1")
	s.Enqueue("bad-email", apptest.Email, apptest.EmailPayload)
	mend := s.ownTrigger("messages", `NEW.dedupe_key LIKE 'bad%'`, `RAISE 'this row is read only';`)
	daemon := s.start("run")
	daemon.await(`read only`)
	s.sendsAnEmail("meanwhile")
	daemon.await(`task="begin attempts" destination=email key=bad-email .*this row is read only`)
	daemon.await(`task="cancel messages" destination=ep_a .*this row is read only`)
	if n := len(s.Resend.Requests("bad-email")); n != 0 {
		t.Errorf("%d requests were made for an attempt that is not on record", n)
	}

	mend()
	s.Await("bad-hook", dedupe.StateCancelled)
	if row := s.Await("bad-email", dedupe.StateSent); row.Attempts != 1 {
		t.Errorf("the email is %+v", row)
	}
}

func TestSlowTriggerDelaysOnlyItsOwnDestination(t *testing.T) {
	t.Parallel()
	for destination, payload := range map[string]string{apptest.CRM: "1", apptest.Billing: apptest.ChargePayload} {
		t.Run(destination, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, apptest.Options{})
			s.sql(`CREATE TABLE outbox.gate AS SELECT; CREATE SEQUENCE outbox.waits`)
			// After a failure the trigger would otherwise run for ever, on a server that outlives the test.
			t.Cleanup(func() { s.Exec(`DELETE FROM outbox.gate`) })
			s.ownTrigger("messages", `NEW.dedupe_key = 'slow'`,
				`PERFORM nextval('outbox.waits'); WHILE EXISTS (SELECT FROM outbox.gate) LOOP PERFORM pg_sleep(0.05); END LOOP;`)
			s.Enqueue("slow", destination, payload)
			s.start("run")
			s.Until("the trigger runs", func() bool { return apptest.Value[bool](s.Rig, `SELECT is_called FROM outbox.waits`) })
			s.sendsAnEmail("meanwhile")
			if n := apptest.Value[int](s.Rig, `SELECT last_value FROM outbox.waits`); n != 1 {
				t.Errorf("the email waited for the trigger to be cut short and run %d times", n)
			}

			s.Exec(`DELETE FROM outbox.gate`)
			s.Await("slow", dedupe.StateSent)
			if n := s.Receiver.Count("slow") + s.Stripe.Effects("slow"); n != 1 {
				t.Errorf("%d effects", n)
			}
		})
	}
}

func TestDestinationWhoseClaimRaisesStopsNoOther(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	mend := s.ownTrigger("queue", `NEW.destination = 'crm'`, `RAISE 'hands off';`)
	s.Enqueue("hook", apptest.CRM, "1")
	daemon := s.start("run")
	daemon.await(`hands off`)
	s.sendsAnEmail("meanwhile")
	daemon.await(`task="claim messages" destination=crm .*hands off`)
	mend()
	s.Await("hook", dedupe.StateSent)
	daemon.await(`stopped failing.* destination=crm`)
}

func TestResultWhoseTextIsRefusedIsRecordedWithoutIt(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.Exec(`ALTER TABLE outbox.journal ADD CHECK (reply NOT LIKE '%4242%')`)
	s.Receiver.SetFaults(func(c receiver.Call) receiver.Fault {
		if c.Attempt == 1 {
			return receiver.Fault{Status: 503, Body: "card 4242"}
		}
		return receiver.Fault{}
	})
	s.Enqueue("k", apptest.CRM, "1")
	s.start("run")
	s.Await("k", dedupe.StateSent)
	if got := s.sql(`SELECT http_status, reply IS NULL, error FROM outbox.attempts WHERE attempt = 1`); got != "503|t|the database refused to store this text" {
		t.Errorf("the first attempt is %q", got)
	}
}

func TestLockedResultDoesNotKeepItsDestinationStopped(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.Settings(apptest.CRM).Timeout = 2 * apptest.Patience
	s.configure("")
	// A 429 stops the process from sending until the database has heard of it.
	s.Receiver.SetFaults(func(c receiver.Call) receiver.Fault {
		if c.ID == "locked" && c.Attempt == 1 {
			return receiver.Fault{Status: 429}
		}
		return receiver.Fault{}
	})
	s.Enqueue("locked", apptest.CRM, "1")
	s.LockWith(`SELECT FROM outbox.messages FOR UPDATE`)
	s.start("run")
	s.Until("the destination is held", func() bool { return apptest.Value[int](s.Rig, `SELECT count(held_since) FROM outbox.lanes`) == 1 })
	s.Enqueue("free", apptest.CRM, "1")
	s.Await("free", dedupe.StateSent)
}
