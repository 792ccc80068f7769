package app_test

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
)

// batching is a rig with one worker, so that its batches are the same on every run.
func batching(t *testing.T, size int) *apptest.Rig {
	t.Helper()
	t.Parallel()
	r := apptest.New(t, apptest.Options{})
	s := r.Settings(apptest.Email)
	s.Batch, s.Concurrency = size, 1
	return r
}

// enqueueBulk inserts emails whose keys and subjects are the prefix and a number.
func enqueueBulk(r *apptest.Rig, prefix string, n int) {
	r.T.Helper()
	r.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, priority, payload)
		SELECT $1::text || i, 'email', 3, json_build_object('to', $1::text || i || '@acme.test', 'subject', $1::text || i, 'text', 'Hello')
		FROM generate_series(1, $2::integer) i`, prefix, n)
}

func batchSizes(r *apptest.Rig) (sizes []int) {
	for _, b := range r.Resend.Batches() {
		sizes = append(sizes, len(b.Subjects))
	}
	return sizes
}

func wantBatches(r *apptest.Rig, want ...int) {
	r.T.Helper()
	if got := batchSizes(r); !slices.Equal(got, want) {
		r.T.Errorf("the batches had %v emails, want %v", got, want)
	}
}

// wantEmails checks that Resend has so many emails, none of them twice, and that each sent row has its own email's id.
func wantEmails(r *apptest.Rig, want int) {
	r.T.Helper()
	ids := map[string]string{}
	for _, e := range r.Resend.Emails() {
		if ids[e.Subject] != "" {
			r.T.Errorf("%s went twice", e.Subject)
		}
		ids[e.Subject] = e.ID
	}
	if len(ids) != want {
		r.T.Errorf("%d emails went, want %d", len(ids), want)
	}
	for _, row := range apptest.Value[[]string](r, `SELECT ARRAY(SELECT dedupe_key || ' ' || provider_id FROM outbox.messages WHERE state = 'sent')`) {
		if key, id, _ := strings.Cut(row, " "); ids[key] != id {
			r.T.Errorf("%s has the id %s, but its email is %q", key, id, ids[key])
		}
	}
}

// failFirstBatch makes one request go wrong.
func failFirstBatch(r *apptest.Rig, fault fakeresend.Fault) {
	var struck atomic.Bool
	r.Resend.SetFaults(func(c fakeresend.Call) fakeresend.Fault {
		if c.Batch > 0 && struck.CompareAndSwap(false, true) {
			return fault
		}
		return fakeresend.Fault{}
	})
}

func TestBulkEmailsGoInFullBatchesThatLeaveNoBytesBehind(t *testing.T) {
	r := batching(t, 100)
	enqueueBulk(r, "bulk", 230)
	r.Drain()
	wantBatches(r, 100, 100, 30)
	wantEmails(r, 230)
	if sent, frozen := r.Count(dedupe.StateSent), apptest.Value[int](r, `SELECT count(*) FROM outbox.frozen`); sent != 230 || frozen != 0 {
		t.Errorf("%d are sent, and %d requests are still stored", sent, frozen)
	}
	detail := apptest.Value[string](r, `SELECT error FROM outbox.attempts WHERE dedupe_key = 'bulk1' AND outcome = 'sent'`)
	if want := "message 1 of 100 in " + r.Resend.Batches()[0].Key; detail != want {
		t.Errorf("the history says %q, want %q", detail, want)
	}
}

func TestABatchTakesOneSlotOfTheRateAndAnUrgentEmailTheNext(t *testing.T) {
	r := batching(t, 10)
	r.Settings(apptest.Email).Rate = 0.001
	enqueueBulk(r, "bulk", 30)
	r.Start()
	r.AwaitCount(dedupe.StateSent, 10)
	if slots := apptest.Value[int](r, `SELECT round(extract(epoch FROM rate_at - now()) / 1000) FROM outbox.lanes WHERE destination = 'email'`); slots != 1 {
		t.Errorf("the batch took %d slots", slots)
	}
	r.Exec(`SELECT outbox.enqueue('reset', 'email', '{"to": "ana@acme.test", "subject": "reset", "text": "Hi"}', priority => 1)`)
	r.Exec(`UPDATE outbox.lanes SET rate_at = now() WHERE destination = 'email'`)
	r.Await("reset", dedupe.StateSent)
	wantBatches(r, 10)
	wantEmails(r, 11)
}

func TestOnlyPlainBulkEmailsJoinABatch(t *testing.T) {
	r := batching(t, 5)
	enqueueBulk(r, "first", 1)
	for key, columns := range map[string]string{
		"normal": `priority => 2`, "ordered": `priority => 3, ordering_key => 'k'`,
		"expiring": `priority => 3, send_before => now() + '1 day'`, "later": `priority => 3, send_after => now() + '1 day'`,
	} {
		r.Exec(fmt.Sprintf(`SELECT outbox.enqueue('%[1]s', 'email', '{"to": "a@acme.test", "subject": "%[1]s", "text": "Hi"}', %s)`, key, columns))
	}
	r.Exec(`SELECT outbox.enqueue('attached', 'email',
		'{"to": "a@acme.test", "subject": "attached", "text": "Hi", "Attachments": [{"filename": "a", "content": "aGk="}]}', priority => 3)`)
	r.Exec(`SELECT outbox.enqueue('invalid', 'email', '{"subject": "invalid"}', priority => 3)`)
	enqueueBulk(r, "bulk", 4)
	r.Drain()
	wantBatches(r, 5)
	wantEmails(r, 9)
	if got := r.Resend.Batches()[0].Subjects; !slices.Equal(got, []string{"first1", "bulk1", "bulk2", "bulk3", "bulk4"}) {
		t.Errorf("the batch had %v", got)
	}
	if row := r.Row("invalid"); row.ErrorCode != "invalid_payload" {
		t.Errorf("the invalid email is %+v", row)
	}
}

func TestALoneBulkEmailGoesAtOnceUnderItsOwnKey(t *testing.T) {
	r := batching(t, 100)
	enqueueBulk(r, "bulk", 1)
	r.Drain()
	if wantBatches(r); r.Resend.Effects("bulk1") != 1 {
		t.Errorf("the email is %+v", r.Row("bulk1"))
	}
}

func TestABatchIsBoundedInBytes(t *testing.T) {
	r := batching(t, 100)
	r.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, priority, payload)
		SELECT 'big' || i, 'email', 3, json_build_object('to', 'a@acme.test', 'subject', 'big' || i, 'text', repeat('x', 1500000))
		FROM generate_series(1, 4) i`)
	r.Drain()
	wantBatches(r, 2, 2)
	wantEmails(r, 4)
}

func TestALockedEmailKeepsNoOtherOutOfABatch(t *testing.T) {
	r := batching(t, 5)
	enqueueBulk(r, "bulk", 6)
	tx := r.LockWith(`SELECT FROM outbox.messages WHERE dedupe_key = 'bulk3' FOR UPDATE`)
	r.Start()
	r.AwaitCount(dedupe.StateSent, 5)
	r.Must(tx.Rollback(t.Context()))
	r.Await("bulk3", dedupe.StateSent)
	wantBatches(r, 5)
	wantEmails(r, 6)
}

func TestARowThatItsSourceStillShowsAsNewJoinsNoBatch(t *testing.T) {
	r := batching(t, 5)
	enqueueBulk(r, "bulk", 4)
	r.Exec(`INSERT INTO outbox.unmarked SELECT id FROM outbox.messages WHERE dedupe_key = 'bulk4'`)
	r.Exec(`INSERT INTO outbox.ledger DEFAULT VALUES`)
	r.Start()
	r.AwaitCount(dedupe.StateSent, 3)
	wantBatches(r, 3)
}

func TestAnEmailThatATriggerRefusesKeepsNoOtherFromGoing(t *testing.T) {
	r := batching(t, 8)
	r.Exec(`CREATE FUNCTION outbox.refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'not this one'; END $$;
		CREATE TRIGGER refuse BEFORE UPDATE ON outbox.messages FOR EACH ROW WHEN (NEW.dedupe_key = 'bulk5') EXECUTE FUNCTION outbox.refuse()`)
	enqueueBulk(r, "bulk", 8)
	r.Start()
	r.AwaitCount(dedupe.StateSent, 7)
	wantEmails(r, 7)
}

func TestBatchesGoOnAfterTheirLaneIsOverwritten(t *testing.T) {
	r := batching(t, 5)
	r.Start()
	r.Exec(`UPDATE outbox.lanes SET batch_window = NULL`)
	enqueueBulk(r, "bulk", 5)
	r.AwaitCount(dedupe.StateSent, 5)
	wantBatches(r, 5)
}

func TestAMailingThatOneClaimLeasesStillGoesInFullBatches(t *testing.T) {
	for emails, want := range map[int][]int{4: {4}, 8: {5, 3}} {
		t.Run(fmt.Sprint(emails), func(t *testing.T) {
			r := batching(t, 5)
			s := r.Settings(apptest.Email)
			s.Concurrency, s.Rate = 8, 0
			enqueueBulk(r, "bulk", emails)
			r.Drain()
			if got := batchSizes(r); !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
				t.Errorf("the batches had %v emails, want %v", got, want)
			}
			wantEmails(r, emails)
		})
	}
}
