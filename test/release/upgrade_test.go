//go:build release

package release

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

func TestMigrationChangesNoStoredRow(t *testing.T) {
	eachRelease(t, func(t *testing.T, released version) {
		s := install(t, released)
		s.populate(released).stop()
		columns := s.columns()
		before := s.rows(columns)
		s.upgrade()
		before.mustSurviveIn(t, s.rows(columns))
	})
}

func TestUpgradeUnderARunningDaemonLosesAndRepeatsNothing(t *testing.T) {
	eachRelease(t, func(t *testing.T, released version) {
		s := install(t, released)
		old := s.populate(released)
		s.editFrozen("doubt")
		s.enqueueEach("in-flight")
		s.awaitSendsBy(released, "in-flight")

		// A daemon writes to these tables even when idle. The test above covers them.
		columns := s.columns("lanes", "wake", "activity", "jobs", "job_alerts", "job_duplicates")
		before := s.rows(columns)
		stopProducing := s.produce("during")
		s.awaitSendsBy(released, "during")
		s.upgrade()
		stopProducing()
		before.mustSurviveIn(t, s.rows(columns))

		// The released daemon, still the same process, works on the new schema.
		s.answerInFlight()
		s.enqueueEach("after")
		s.await(each("in-flight", "sent"))
		s.await(each("after", "sent"))

		// Both work side by side.
		latest := s.start(current)
		stopProducing = s.produce("together")
		s.awaitSendsBy(released, "together")
		s.awaitSendsBy(current, "together")
		stopProducing()
		s.await(s.query(`SELECT dedupe_key, 'sent' FROM outbox.messages WHERE dedupe_key ~ '^(during|together)'`))
		old.stop()

		// The current version finishes what the release left.
		s.resendFrozen("doubt", released, current)
		s.finishTheRest()
		s.enqueueEach("doubt-later")
		s.await(each("doubt-later", "pending: connection_lost"))
		s.editFrozen("doubt-later")
		latest.stop()

		// After a rollback, the release finishes what the current version left.
		old = s.start(released)
		s.resendFrozen("doubt-later", current, released)
		s.awaitNotifications()
		old.stop()
		s.checkEffects()
	})
}

// columns lists the columns of each table, but for the tables named.
func (s *site) columns(except ...string) facts {
	columns := s.query(`
		SELECT relname::text, string_agg(quote_ident(attname), ', ' ORDER BY attnum) FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
		WHERE relnamespace = 'outbox'::regnamespace AND relkind = 'r' AND attnum > 0 AND NOT attisdropped GROUP BY relname`)
	maps.DeleteFunc(columns, func(table, _ string) bool { return slices.Contains(except, table) })
	return columns
}

// rows has a fact for each stored row: how many copies of it there are.
func (s *site) rows(columns facts) facts {
	rows := facts{}
	for table, names := range columns {
		maps.Copy(rows, s.query(fmt.Sprintf(`SELECT '%[1]s ' || ROW(%[2]s)::text, count(*)::text FROM outbox.%[1]s GROUP BY 1`, table, names)))
	}
	return rows
}

// produce keeps inserting messages of each type, and events, until it is stopped.
// A refused insert fails the test, and so does one that was committed and is missing.
func (s *site) produce(name string) (stop func()) {
	stopped, committed := make(chan struct{}), facts{}
	var producer sync.WaitGroup
	producer.Go(func() {
		for n := 0; ; n++ {
			key := fmt.Sprintf("%s-%d", name, n)
			_, err := s.producer.db.Exec(s.t.Context(), `
				WITH event AS (INSERT INTO outbox.events (dedupe_key, type, tenant, data) VALUES ($1, 'tick', 'acme', '{}'))
				SELECT outbox.enqueue($1 || '/' || key, key, value) FROM json_each_text($2)`, key, payloads)
			if err != nil {
				if s.t.Context().Err() == nil {
					s.t.Errorf("a producer's insert failed: %v", err)
				}
				return
			}
			maps.Copy(committed, each(key, exists))
			committed[key+"#ep_plain"], committed[key+"#ep_rotating"] = exists, exists
			select {
			case <-stopped:
				return
			case <-time.After(20 * time.Millisecond):
			}
		}
	})
	s.t.Cleanup(producer.Wait)
	return func() {
		s.t.Helper()
		close(stopped)
		producer.Wait()
		committed.mustSurviveIn(s.t, s.query(`SELECT dedupe_key, $1::text FROM outbox.messages`, exists))
	}
}

// awaitSendsBy waits until a version has sent a message of each type whose key has the prefix.
func (s *site) awaitSendsBy(v version, prefix string) {
	s.t.Helper()
	for destination := range payloads {
		wanted := func(r request) bool { return r.sender == v.name && strings.HasSuffix(r.key, "/"+destination) }
		if !eventually(func() bool { return slices.ContainsFunc(s.received(prefix), wanted) }) {
			s.t.Fatalf("the %s daemon sent no %q message to %s", v.name, prefix, destination)
		}
	}
}

// editFrozen changes the payloads of messages in doubt, so that a request that
// is built again differs from the frozen one.
func (s *site) editFrozen(name string) {
	s.t.Helper()
	s.exec(s.owner, `
		UPDATE outbox.messages
		SET payload = (payload::jsonb || jsonb_build_object(CASE destination WHEN 'email' THEN 'text' ELSE 'description' END, 'edited'))::json
		WHERE starts_with(dedupe_key, $1)`, name+"/")
}

// resendFrozen ends the backoff of messages in doubt, and checks that the second
// version repeats the request of the first.
func (s *site) resendFrozen(name string, first, second version) {
	s.t.Helper()
	s.exec(s.producer, `SELECT outbox.retry(dedupe_key) FROM outbox.messages WHERE starts_with(dedupe_key, $1)`, name+"/")
	s.await(each(name, "sent"))
	for key := range each(name, "") {
		sends := s.received(key)
		if len(sends) != 2 || sends[0].sender != first.name || sends[1].sender != second.name {
			s.t.Fatalf("%s: want a request from %s and then one from %s, got %+v", key, first.name, second.name, sends)
		}
		if sends[0].body != sends[1].body {
			s.t.Errorf("%s: %s froze\n%s\nand %s sent\n%s", key, first.name, sends[0].body, second.name, sends[1].body)
		}
		// The current version may add a header, so the release's request goes first.
		if first.name == current.name {
			slices.Reverse(sends)
		}
		sends[0].facts().mustSurviveIn(s.t, sends[1].facts())
	}
}

// finishTheRest removes whatever each stored message waits for, as its operator would.
func (s *site) finishTheRest() {
	s.t.Helper()
	waiting := []string{"ordered/future", "ordered/parked", "waiting/paused", "throttled/busy", "cancelled/email"}
	for _, key := range waiting {
		if n := s.effects(key); n != 0 {
			s.t.Errorf("%s was sent while it should have waited", key)
		}
	}
	s.stripe.Settle(s.stripe.Intents("processing/billing")[0].ID, fakestripe.StatusSucceeded)
	s.stripe.Seed(fakestripe.Intent{BillingKey: "unknown/billing", Customer: "cus_2", Amount: 300})
	s.resend.VerifyDomain("other.test")
	s.exec(s.owner, `UPDATE outbox.messages SET send_after = NULL WHERE dedupe_key = 'ordered/future'`)
	s.exec(s.owner, `UPDATE outbox.messages SET destination = 'crm' WHERE destination IN ('unserved', 'busy')`)
	s.exec(s.owner, `UPDATE outbox.messages SET payload = $1 WHERE dedupe_key = 'failed/email'`, payloads["email"])
	for _, command := range []string{
		"reconcile",
		"resolve unknown/email --as failed --reason unlisted",
		"retry unknown/email failed/email cancelled/email unverified/email",
		"resume paused",
		"endpoint enable ep_disabled",
		"job run nightly --period 2020-01-02 -- true",
		"job run nightly --period 2020-01-01 -- false", // It is done, so the command does not run.
	} {
		s.ok(current, s.dispatcher, strings.Fields(command)...)
	}
	s.await(s.query(`SELECT dedupe_key, CASE dedupe_key WHEN 'declined/billing' THEN 'declined' ELSE 'sent' END FROM outbox.messages`))
	if sends := s.received("ordered/"); len(sends) != 2 || sends[0].key != "ordered/future" {
		s.t.Errorf("messages with one ordering key arrived as %+v", sends)
	}
}

// checkEffects compares every message with what the providers did.
func (s *site) checkEffects() {
	s.t.Helper()
	for key, state := range s.query(`SELECT dedupe_key, state::text FROM outbox.messages`) {
		wantState, want := "sent", 1
		switch key {
		case "declined/billing":
			wantState, want = "declined", 0
		case "doubt/crm", "doubt-later/crm":
			want = 2 // A receiver sees a webhook again if its reply was lost.
		case "odd key é.%":
			key = "odd%20key%20%C3%A9%2E%25"
		}
		if got := s.effects(key); state != wantState || got != want {
			s.t.Errorf("%s is %s with %d effects, want %s with %d", key, state, got, wantState, want)
		}
		// The providers' own deduplication would hide a needless second request.
		if n := len(slices.DeleteFunc(s.received(key), func(r request) bool { return r.key != key })); n != 1 && !retried(key) {
			s.t.Errorf("%s took %d requests, want 1", key, n)
		}
	}
}

// retried reports whether a message's first request is meant to fail.
func retried(key string) bool {
	return strings.HasPrefix(key, "doubt") || slices.Contains([]string{"unknown/email", "unverified/email", "throttled/busy"}, key)
}
