package app_test

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
)

func TestOneBadEmailOfABatchFailsOrWaitsAlone(t *testing.T) {
	for name, c := range map[string]struct {
		refusal fakeresend.Fault
		state   dedupe.State
		code    string
	}{
		"address": {fakeresend.Fault{Status: 422, Name: "validation_error", Message: "bad: bulk6@acme.test"}, dedupe.StateFailed, "invalid_email"},
		"sender":  {fakeresend.Fault{Status: 403, Name: "validation_error", Message: "bulk6@acme.test not verified"}, dedupe.StatePending, "domain_not_verified"},
	} {
		t.Run(name, func(t *testing.T) {
			r := batching(t, 16)
			c.refusal.Kind = fakeresend.Refuse
			r.Resend.SetFaults(func(call fakeresend.Call) fakeresend.Fault {
				if batches := r.Resend.Batches(); call.Key == "bulk6" || (call.Batch > 0 && slices.Contains(batches[len(batches)-1].Subjects, "bulk6")) {
					return c.refusal
				}
				return fakeresend.Fault{}
			})
			enqueueBulk(r, "bulk", 16)
			r.Exec(`UPDATE outbox.messages SET payload = payload::jsonb || '{"from": "a@other.test"}' WHERE dedupe_key = 'bulk6'`)
			r.Start()
			r.AwaitCount(dedupe.StateSent, 15)
			r.Until("the bad one is refused alone", func() bool { row := r.Row("bulk6"); return row.State == c.state && row.ErrorCode == c.code })
			wantEmails(r, 15)
			if n := len(batchSizes(r)); n > 12 {
				t.Errorf("it took the batches %v", batchSizes(r))
			}
			if n := apptest.Value[int](r, `SELECT count(*) FROM outbox.attempts WHERE dedupe_key <> 'bulk6' AND error LIKE '%bulk6@%'`); n > 0 {
				t.Errorf("%d attempts of other emails name the bad address", n)
			}
			if n := apptest.Value[int](r, `SELECT max(attempts) FROM outbox.messages`); n != 1 {
				t.Errorf("an email spent %d attempts", n)
			}
		})
	}
}

func TestA429SplitsNoBatch(t *testing.T) {
	r := batching(t, 10)
	failFirstBatch(r, fakeresend.Fault{Kind: fakeresend.Refuse, Status: 429, Name: "rate_limit_exceeded", Header: http.Header{"Retry-After": {"1"}}})
	enqueueBulk(r, "bulk", 10)
	r.Start()
	r.AwaitCount(dedupe.StateSent, 10)
	wantBatches(r, 10, 10)
	wantEmails(r, 10)
}

func TestAnUnverifiedDomainSplitsNoBatch(t *testing.T) {
	r := batching(t, 8)
	s := r.Settings(apptest.Email)
	s.Retry.Initial, s.Retry.Max = time.Hour, time.Hour
	r.Resend.SetFaults(func(fakeresend.Call) fakeresend.Fault {
		return fakeresend.Fault{Kind: fakeresend.Refuse, Status: 403, Name: "validation_error", Message: "The acme.test domain is not verified."}
	})
	enqueueBulk(r, "bulk", 8)
	r.Drain()
	if n := apptest.Value[int](r, `SELECT count(*) FROM outbox.messages WHERE error_code = 'domain_not_verified'`); n != 8 {
		t.Errorf("%d emails say why they wait", n)
	}
	r.Resend.SetFaults(nil)
	r.Exec(`SELECT outbox.retry(dedupe_key) FROM outbox.messages`)
	r.Drain()
	wantBatches(r, 8, 8)
	wantEmails(r, 8)
}

func overQuota(kind fakeresend.Kind) fakeresend.Fault {
	return fakeresend.Fault{Kind: kind, Status: 429, Name: "daily_quota_exceeded", Resend: fakeresend.QueuesAll}
}

func TestABatchThatCrossesTheQuotaRepeatsAndLosesNothing(t *testing.T) {
	for name, kind := range map[string]fakeresend.Kind{"a part is queued": fakeresend.AcceptPart, "none is": fakeresend.Refuse} {
		t.Run(name, func(t *testing.T) {
			r := batching(t, 6)
			failFirstBatch(r, overQuota(kind))
			enqueueBulk(r, "bulk", 6)
			r.Start()
			r.AwaitCount(dedupe.StateSent, 6)
			wantEmails(r, 6)
		})
	}
}

func TestLooksAtABatchOverTheQuotaEndItsDoubtButNotTheHold(t *testing.T) {
	r := batching(t, 6)
	r.Resend.SetFaults(func(c fakeresend.Call) (f fakeresend.Fault) {
		if c.Op == fakeresend.OpSend {
			f = overQuota(fakeresend.Refuse)
		}
		return f
	})
	enqueueBulk(r, "bulk", 12)
	r.Start()
	r.Until("six are out of doubt, with nothing left of their batch", func() bool {
		return apptest.Value[bool](r, `SELECT count(*) = 6 FROM outbox.messages m JOIN outbox.queue q ON q.message_id = m.id
			WHERE EXISTS (SELECT FROM outbox.journal WHERE message_id = m.id AND kind = 'look') AND doubt_since IS NULL AND caution IS NULL
			  AND NOT EXISTS (SELECT FROM outbox.frozen WHERE message_id = m.id)`)
	})
	wantBatches(r, 6)
}

func TestTheQuotaEndsNoEarlierDoubt(t *testing.T) {
	r := batching(t, 6)
	leaveInDoubt(r, fakeresend.Drop)
	failFirstBatch(r, overQuota(fakeresend.AcceptPart))
	r.Start()
	r.AwaitCount(dedupe.StateSent, 3)
	wantUnknown(r, "batch_error", 3)
	wantEmails(r, 3)
}
