package main

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/receiver"
	"github.com/outbox-dispatcher/dispatcher/migrations"
)

func (s *site) sendsAnEmail(key string) {
	s.T.Helper()
	s.Enqueue(key, apptest.Email, apptest.EmailPayload)
	s.Await(key, dedupe.StateSent)
}

func (s *site) addEndpointA() {
	s.Exec(`INSERT INTO outbox.endpoints (id, url, secret) VALUES ('ep_a', $1, $2)`, s.ReceiverURL, apptest.WebhookSecret)
}

func TestOpenRemovalOfAPausedEndpointStopsNoOtherDestination(t *testing.T) {
	t.Parallel()
	const events = 2500
	s := newSite(t, apptest.Options{})
	s.addEndpointA()
	s.ok("pause", "ep_a")
	tx := s.LockWith(`DELETE FROM outbox.endpoints`)
	s.sql(fmt.Sprintf(`DO $$ BEGIN FOR i IN 1 .. %d LOOP
		INSERT INTO outbox.events (dedupe_key, type, data) VALUES ('e' || i, 'paid', '{}'); END LOOP; END $$`, events))
	s.start("run")
	s.sendsAnEmail("meanwhile")

	s.Must(tx.Commit(t.Context()))
	s.AwaitCount(dedupe.StateCancelled, events)
	if n := s.Receiver.Stats().Requests; n != 0 {
		t.Errorf("the endpoint got %d requests", n)
	}
}

func TestLockedLaneWithManyWakesStopsNoOtherDestination(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.start("run").url()
	tx := s.LockWith(`SELECT FROM outbox.lanes WHERE destination = 'crm' FOR UPDATE`)
	s.Exec(`INSERT INTO outbox.wake (destination, rank, due_at) SELECT 'crm', 2, now() FROM generate_series(1, 5000)`)
	s.Enqueue("waits", apptest.CRM, "1")
	s.sendsAnEmail("meanwhile")
	s.Must(tx.Rollback(t.Context()))
	s.Await("waits", dedupe.StateSent)
}

func TestThousandsOfLockedWebhooksKeepBackNoEmail(t *testing.T) {
	t.Parallel()
	const locked = 6000
	s := newSite(t, apptest.Options{})
	s.Settings(apptest.CRM).Timeout = 2 * apptest.Patience
	s.configure("")
	s.EnqueueMany("locked", apptest.CRM, "1", locked)
	tx := s.LockWith(`SELECT FROM outbox.messages FOR UPDATE`)
	s.start("run")
	for i, last := 0, false; !last; i++ {
		last = s.Receiver.Stats().Requests >= locked
		s.sendsAnEmail(fmt.Sprint("urgent", i))
	}
	s.Enqueue("free", apptest.CRM, "1")
	s.Await("free", dedupe.StateSent)

	s.Must(tx.Rollback(t.Context()))
	s.AwaitCount(dedupe.StatePending, 0)
	if got := s.Receiver.Stats(); got.Requests != locked+1 || got.Distinct != locked+1 {
		t.Errorf("the receiver saw %+v", got)
	}
}

func TestClaimsSeldomReadTheLockedBacklogOfARemovedEndpoint(t *testing.T) {
	t.Parallel()
	const emails = 60
	s := newSite(t, apptest.Options{})
	s.addEndpointA()
	s.EnqueueMany("locked", "ep_a", "1", 10_000)
	s.sql(`CREATE TABLE outbox.visits (destination text);
		CREATE FUNCTION outbox.visit() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN INSERT INTO outbox.visits VALUES (NEW.destination); RETURN NULL; END $$;
		CREATE TRIGGER visit AFTER UPDATE OF rate_at ON outbox.lanes FOR EACH ROW EXECUTE FUNCTION outbox.visit()`)
	s.LockWith(`DELETE FROM outbox.endpoints`)
	// With one ordering key, each email takes a claim of its own.
	s.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, ordering_key)
		SELECT 'email' || i, 'email', $1::text::json, 'one' FROM generate_series(1, $2::integer) i`, apptest.EmailPayload, emails)
	s.start("run")
	s.Await(fmt.Sprint("email", emails), dedupe.StateSent)
	if n := apptest.Value[int](s.Rig, `SELECT count(*) FROM outbox.visits WHERE destination = 'ep_a'`); n == 0 || n >= emails {
		t.Errorf("the locked rows were read %d times while %d emails went", n, emails)
	}
}

func TestWebhookLockedForFiveLeasesIsDeliveredOnce(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.Settings(apptest.CRM).Timeout, s.Config.LeaseMargin = time.Second, 400*time.Millisecond
	s.configure("")
	s.EnqueueMany("k", apptest.CRM, "1", 3)
	tx := s.LockWith(`SELECT FROM outbox.messages WHERE dedupe_key = 'k1' FOR UPDATE;
		SELECT FROM outbox.messages WHERE dedupe_key = 'k2' FOR SHARE`)
	// An edit of a message in flight locks its queue row too, where the lease is.
	edited := make(chan error, 1)
	s.Receiver.SetFaults(func(c receiver.Call) receiver.Fault {
		if c.ID == "k3" && c.Attempt == 1 {
			_, err := tx.Exec(t.Context(), migrations.Rename(`UPDATE outbox.messages SET priority = 1 WHERE dedupe_key = 'k3'`, s.Store.Schema()))
			edited <- err
		}
		return receiver.Fault{}
	})
	first := s.start("run")
	s.Until("all have arrived", func() bool { return s.Receiver.Stats().Distinct == 3 })
	s.Must(<-edited)
	s.start("run")
	s.Until("five leases have passed", func() bool {
		return apptest.Value[bool](s.Rig, `SELECT now() > min(tried_since) + interval '7 seconds' FROM outbox.queue`)
	})

	// The other process has its chance at the overdue row before the first can write.
	first.freeze()
	s.Must(tx.Commit(t.Context()))
	s.Enqueue("after", apptest.CRM, "1")
	s.Await("after", dedupe.StateSent)
	first.signal(syscall.SIGCONT)
	s.AwaitCount(dedupe.StateSent, 4)
	if got := s.Receiver.Counts(); got["k1"] != 1 || got["k2"] != 1 || got["k3"] != 1 {
		t.Fatalf("the deliveries are %v", got)
	}
	first.await(`task="record results" destination=crm .*has locked`)
}

func TestDrainOutwaitsALockOnTheWholeTable(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.EnqueueMany("hook", apptest.CRM, "1", 20)
	tx := s.LockWith(`LOCK TABLE outbox.messages IN SHARE MODE`)
	drain := s.start("run", "--drain")
	drain.await(`task="record results" destination=crm .*has locked`)
	s.Must(tx.Commit(t.Context()))
	drain.wait().expect(0)
	if sent, requests := s.Count(dedupe.StateSent), s.Receiver.Stats().Requests; sent != 20 || requests != 20 {
		t.Errorf("%d are sent, by %d requests", sent, requests)
	}
}
