package main

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

type attentionEntry struct{ Kind, Destination, Key, Message string }

// attentionOf returns what status lists of one kind.
func (s *site) attentionOf(kind string) []attentionEntry {
	s.T.Helper()
	all := decode[struct{ Attention []attentionEntry }](s.ok("status", "--json")).Attention
	return slices.DeleteFunc(all, func(e attentionEntry) bool { return e.Kind != kind })
}

// awaitAttention waits until the daemon's metrics and status both have the kind.
func (s *site) awaitAttention(daemon *process, kind string) (found attentionEntry) {
	s.T.Helper()
	s.Until(kind+" needs attention", func() bool {
		if _, scrape := s.Get(daemon.url() + "/metrics"); len(captures(`needs_attention\{kind="`+kind+`"\} ([1-9])`, scrape)) == 0 {
			return false
		}
		entries := s.attentionOf(kind)
		if len(entries) > 0 {
			found = entries[0]
		}
		return len(entries) > 0
	})
	return found
}

const withTriggersOff = "SET session_replication_role = replica; "

func TestRowsInsertedWithTriggersOffAreFoundAndNotSentTwice(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	// The database that these rows came from had made one of the charges, too long ago for Stripe to know its key.
	s.Stripe.Seed(fakestripe.Intent{
		Amount: 1999, Currency: "usd", Customer: "cus_1", Status: "succeeded", Metadata: map[string]string{"billing_key": "paid"},
	})
	s.sql(withTriggersOff + fmt.Sprintf(`INSERT INTO outbox.messages (dedupe_key, destination, payload, created_at, send_after) VALUES
		('paid', 'billing', '%[1]s', now() - interval '2 days', NULL), ('unpaid', 'billing', '%[1]s', now() - interval '2 days', NULL),
		('old-mail', 'email', '%[2]s', now() - interval '2 days', NULL), ('later', 'email', '%[2]s', now(), now() + '30 days'),
		('hook', 'crm', '1', now(), NULL)`, apptest.ChargePayload, apptest.EmailPayload))
	s.ok("status").expect(0, "5 unfinished messages missing from the queue", "dispatcher show paid")
	s.run("cancel", "paid").expect(1, "may have sent it")

	daemon := s.start("run")
	for key, state := range map[string]dedupe.State{"paid": "sent", "unpaid": "sent", "hook": "sent", "old-mail": "unknown"} {
		s.Await(key, state)
	}
	if creates, emails := s.Stripe.Count(fakestripe.OpCreate), len(s.Resend.Emails()); creates != 1 || emails != 0 || s.Receiver.Count("hook") != 1 {
		t.Errorf("%d creates, %d emails and the webhooks %v", creates, emails, s.Receiver.Counts())
	}
	if e := s.awaitAttention(daemon, "mismatch"); !strings.Contains(e.Message, "5 unfinished messages found") {
		t.Errorf("status says %q", e.Message)
	}
	daemon.await("missing from the queue")
	s.ok("list", "--state", "pending").expect(0, "later")
	s.ok("show", "paid").expect(0, "missing from the queue")
	s.ok("cancel", "later") // It was never due, so it is in no doubt.
}

func TestADrainFindsRowsInsertedWithTriggersOff(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.sql(withTriggersOff + `INSERT INTO outbox.messages (dedupe_key, destination, payload) VALUES ('hook', 'crm', '1')`)
	if s.ok("run", "--drain"); s.Receiver.Count("hook") != 1 {
		t.Errorf("the drain delivered %v", s.Receiver.Counts())
	}
}

func TestAResultThatTheDatabaseRefusesNeedsAttentionUntilItIsWritten(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	mend := s.ownTrigger("messages", `NEW.state = 'sent'`, `RAISE 'invoice 7 is closed';`)
	s.Enqueue("k", apptest.CRM, "1")
	daemon := s.start("run")
	if e := s.awaitAttention(daemon, "database_error"); e.Destination != apptest.CRM || e.Key != "k" || !strings.Contains(e.Message, "invoice 7 is closed") {
		t.Errorf("status has %+v", e)
	}
	daemon.await("invoice 7 is closed")
	if code, _ := s.Get(daemon.url() + "/readyz"); code != http.StatusOK {
		t.Errorf("/readyz answers %d", code)
	}

	mend()
	s.Await("k", dedupe.StateSent)
	s.Until("it needs no attention", func() bool { return len(s.attentionOf("database_error")) == 0 })
	if s.Receiver.Count("k") != 1 {
		t.Errorf("it was delivered %d times", s.Receiver.Count("k"))
	}
}

func TestAFailingChoreNeedsAttentionEvenIfNothingCanBeStored(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.sql(`CREATE FUNCTION outbox.refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no writes today'; END $$;
		CREATE TRIGGER refuse BEFORE INSERT ON outbox.troubles EXECUTE FUNCTION outbox.refuse()`)
	s.configure("admin_token: " + adminToken)
	daemon := s.start("run")
	s.Until("the daemon's own dashboard shows the error", func() bool {
		return strings.Contains(s.dashboardPage(&apptest.Daemon{URL: daemon.url()}, "/"), "no writes today")
	})
}

func TestAMessageThatDoesNotMoveWhileOthersDoNeedsAttention(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.Exec(`INSERT INTO outbox.endpoints (id, url, secret) VALUES ('ep_a', $1, $2), ('ep_b', $1, $2)`, s.ReceiverURL, apptest.WebhookSecret)
	s.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, created_at) VALUES ('k', 'ep_a', '1', now() - interval '40s')`)
	s.Enqueue("other", "ep_b", "1")
	application := s.LockWith(`UPDATE outbox.messages SET priority = 1 WHERE dedupe_key = 'k'`)

	daemon := s.start("run")
	s.Await("other", dedupe.StateSent)
	if e := s.awaitAttention(daemon, "stalled"); e.Key != "k" || !strings.Contains(e.Message, fmt.Sprint("pid ", application.Conn().PgConn().PID())) {
		t.Errorf("status has %+v", e)
	}
	daemon.await("a due message does not move")
	s.Must(application.Commit(t.Context()))
	s.Await("k", dedupe.StateSent)
	s.Until("it needs no attention", func() bool { return len(s.attentionOf("stalled")) == 0 })
}

func TestTheQueueIsMendedAfterEditsThatNoTriggerSaw(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.Exec(`SELECT outbox.enqueue(k || i, 'crm', '1', ordering_key => k, send_after => CASE i WHEN 1 THEN now() + '1 day' END)
		FROM unnest('{finished,deleted}'::text[]) k, generate_series(1, 2) i ORDER BY k, i`)
	s.Exec(`SELECT outbox.enqueue('hurried', 'crm', '1', send_after => now() + '1 year')`)
	s.insert("reopened", apptest.CRM, "unknown")
	s.ok("run", "--drain")
	s.Enqueue("moved", "nobody", "1")
	s.Enqueue("dequeued", apptest.CRM, "1")
	s.Enqueue("unannounced", apptest.Email, apptest.EmailPayload)
	s.sql(withTriggersOff + `TRUNCATE outbox.wake;
		UPDATE outbox.messages SET state = 'cancelled' WHERE dedupe_key = 'finished1';
		UPDATE outbox.messages SET state = 'pending', send_after = NULL WHERE dedupe_key IN ('hurried', 'reopened');
		UPDATE outbox.messages SET destination = 'crm' WHERE dedupe_key = 'moved';
		DELETE FROM outbox.queue USING outbox.messages WHERE id = message_id AND dedupe_key IN ('deleted1', 'dequeued');
		DELETE FROM outbox.messages WHERE dedupe_key = 'deleted1'`)

	s.start("run")
	for _, key := range []string{"finished2", "deleted2", "moved", "dequeued", "unannounced", "hurried", "reopened"} {
		s.Await(key, dedupe.StateSent)
	}
	if n := s.Receiver.Stats().Requests; n != 6 {
		t.Errorf("the receiver got %v", s.Receiver.Counts())
	}
}

func TestALockedMessageWhoseTurnHasComeNeedsAttention(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, ordering_key, created_at)
		SELECT 'o' || i, 'crm', '1', 'o', now() - interval '40s' FROM generate_series(1, 3) i`)
	s.LockWith(`SELECT outbox.cancel('o2')`)
	if e := s.awaitAttention(s.start("run"), "stalled"); e.Key != "o2" || !strings.Contains(e.Message, "has locked it") {
		t.Errorf("status has %+v", e)
	}
}

func TestMessagesHiddenByRowSecurityStayQueuedAndNeedAttention(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	role, asDaemon := s.loginWithGrant("dispatcher")
	s.Exec(`ALTER TABLE outbox.messages ENABLE ROW LEVEL SECURITY`)
	s.Enqueue("k", apptest.CRM, "1")
	if e := s.awaitAttention(asDaemon.start("run"), "database_error"); !strings.Contains(e.Message, "row-level security hides") {
		t.Errorf("status has %+v", e)
	}
	s.Exec(`CREATE POLICY everything ON outbox.messages TO ` + role + ` USING (true)`)
	s.Await("k", dedupe.StateSent)
}

func TestAStrayThatATriggerRefusesStopsNoOther(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.ownTrigger("messages", `NEW.dedupe_key = 'bad'`, `RAISE 'not this one';`)
	s.sql(withTriggersOff + `INSERT INTO outbox.messages (dedupe_key, destination, payload)
		SELECT unnest('{bad,good}'::text[]), 'billing', '` + apptest.ChargePayload + `'`)
	s.ok("run", "--drain")
	if s.ok("status").expect(0, "not this one"); s.Stripe.Effects("good") != 1 || s.Stripe.Effects("bad") != 0 {
		t.Errorf("the charges are %v", s.Stripe.AllEffects())
	}
}
