package app_test

import (
	"strings"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/secret"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/email"
	"github.com/outbox-dispatcher/dispatcher/migrations"
)

// leaveInDoubt makes one batch of six go wrong. Its members are then due, and no daemon runs.
func leaveInDoubt(r *apptest.Rig, kind fakeresend.Kind) {
	r.T.Helper()
	s := r.Settings(apptest.Email)
	usual := *s
	s.Retry.Initial, s.Retry.Max, s.Settle = time.Hour, time.Hour, time.Hour
	failFirstBatch(r, fakeresend.Fault{Kind: kind})
	enqueueBulk(r, "bulk", 6)
	r.Drain()
	*s = usual
	r.Exec(`SELECT outbox.retry(dedupe_key) FROM outbox.messages WHERE dedupe_key LIKE 'bulk%'`)
}

func wantTheSameBatchTwice(r *apptest.Rig) {
	r.T.Helper()
	if b := r.Resend.Batches(); len(b) != 2 || b[0].Key != b[1].Key || b[0].BodyHash != b[1].BodyHash {
		r.T.Errorf("the batches were %+v", b)
	}
}

func wantUnknown(r *apptest.Rig, code string, n int) {
	r.T.Helper()
	r.AwaitCount(dedupe.StateUnknown, n)
	if got := apptest.Value[int](r, `SELECT count(*) FROM outbox.messages WHERE state = 'unknown' AND error_code = $1`, code); got != n {
		r.T.Errorf("%d of %d unknown emails have the code %s", got, n, code)
	}
}

func TestABatchInDoubtIsSentAgainExactlyWhateverChanges(t *testing.T) {
	for name, size := range map[string]int{"batch is off": 0, "batch is lower": 2, "batch is higher": 100} {
		t.Run(name, func(t *testing.T) {
			r := batching(t, 6)
			leaveInDoubt(r, fakeresend.AcceptThenDrop)
			if apptest.Value[bool](r, `SELECT outbox.cancel('bulk2')`) {
				t.Error("a member in doubt was cancelled")
			}
			if got := apptest.Value[string](r, `SELECT outbox.put('bulk3', 'email', '{"to": "b@acme.test"}', on_conflict => 'replace')`); got != "differs" {
				t.Errorf("replacing a member in doubt gave %s", got)
			}
			r.Exec(`UPDATE outbox.messages SET payload = '{"to": "b@acme.test", "subject": "edited", "text": "x"}', priority = 1 WHERE dedupe_key = 'bulk4'`)
			// Several workers of two processes each claim a member.
			s := r.Settings(apptest.Email)
			s.Batch, s.Concurrency = size, 2
			r.Exec(`UPDATE outbox.lanes SET paused_at = now() WHERE destination = 'email'`)
			r.Start()
			r.Start()
			r.Exec(`UPDATE outbox.lanes SET paused_at = NULL WHERE destination = 'email'`)
			r.AwaitCount(dedupe.StateSent, 6)
			wantTheSameBatchTwice(r)
			wantEmails(r, 6)
		})
	}
}

func TestABatchThatMayBePartlyQueuedIsLookedUpBeforeAnyResend(t *testing.T) {
	for name, c := range map[string]struct {
		fault          fakeresend.Fault
		sent, requests int
	}{
		"part queued, key forgotten": {fakeresend.Fault{Kind: fakeresend.AcceptPart, Resend: fakeresend.QueuesAll}, 3, 1},
		"too few ids":                {fakeresend.Fault{Kind: fakeresend.AcceptWithFewIDs}, 6, 1},
		"nothing queued":             {fakeresend.Fault{Kind: fakeresend.Fail500}, 6, 2},
	} {
		t.Run(name, func(t *testing.T) {
			r := batching(t, 6)
			failFirstBatch(r, c.fault)
			enqueueBulk(r, "bulk", 6)
			r.Start()
			r.AwaitCount(dedupe.StateSent, c.sent)
			wantUnknown(r, "batch_error", 6-c.sent)
			wantEmails(r, c.sent)
			if n := r.Resend.Calls(fakeresend.OpSend); n != c.requests {
				t.Errorf("there were %d sends, want %d", n, c.requests)
			}
			if c.requests == 2 {
				wantTheSameBatchTwice(r)
			}
		})
	}
}

func TestABatchThatCannotBeSentAgainIsLookedUpMemberByMember(t *testing.T) {
	for name, c := range map[string]struct {
		mishap string
		left   int
	}{
		"a member is deleted":  {`DELETE FROM outbox.messages WHERE dedupe_key = 'bulk2'`, 5},
		"a member expires":     {`UPDATE outbox.messages SET send_before = now() WHERE dedupe_key = 'bulk6'`, 6},
		"the window has ended": {`UPDATE outbox.messages SET doubt_since = doubt_since - interval '23 hours'`, 6},
	} {
		for fate, kind := range map[dedupe.State]fakeresend.Kind{dedupe.StateSent: fakeresend.AcceptThenDrop, dedupe.StateUnknown: fakeresend.Drop} {
			t.Run(name+"/"+string(fate), func(t *testing.T) {
				r := batching(t, 6)
				leaveInDoubt(r, kind)
				r.Exec(c.mishap)
				r.Start()
				r.AwaitCount(fate, c.left)
				if n := r.Resend.Calls(fakeresend.OpSend); n != 1 {
					t.Errorf("there were %d sends", n)
				}
			})
		}
	}
}

func TestAnotherAPIKeyResendsABatchOnlyForTheSameAccount(t *testing.T) {
	for name, witnessed := range map[string]bool{"shown to be the same": true, "not shown": false} {
		t.Run(name, func(t *testing.T) {
			r := batching(t, 6)
			if witnessed {
				enqueueBulk(r, "earlier", 1)
				r.Drain()
			}
			leaveInDoubt(r, fakeresend.Drop)
			r.Resend.SetKey("re_second", fakeresend.FullAccess)
			r.ResendConfig().APIKey = secret.New("re_second")
			r.Start()
			if witnessed {
				r.AwaitCount(dedupe.StateSent, 7)
				wantTheSameBatchTwice(r)
			} else {
				wantUnknown(r, "other_account", 6)
				wantBatches(r, 6)
			}
		})
	}
}

func TestALockedMemberHoldsUpItsBatchInDoubtAndIsReported(t *testing.T) {
	r := batching(t, 6)
	leaveInDoubt(r, fakeresend.Drop)
	tx := r.LockWith(`SELECT FROM outbox.messages WHERE dedupe_key = 'bulk3' FOR UPDATE`)
	enqueueBulk(r, "other", 2)
	d := r.Start()
	r.AwaitCount(dedupe.StateSent, 2)
	r.Until("the lock is logged", func() bool { return strings.Contains(d.Log(), "another transaction has locked") })
	r.Must(tx.Rollback(t.Context()))
	r.AwaitCount(dedupe.StateSent, 8)
	wantBatches(r, 6, 2, 6)
	wantEmails(r, 8)
}

// firstReleaseBegins reports whether a daemon of the first release, given a lease, could send a message.
func firstReleaseBegins(r *apptest.Rig, key string) bool {
	r.T.Helper()
	id := apptest.Value[int64](r, `UPDATE outbox.queue SET lease_id = 7, due_at = now() + '1 minute'
		WHERE message_id = (SELECT id FROM outbox.messages WHERE dedupe_key = $1) RETURNING message_id`, key)
	return apptest.Value[bool](r, `SELECT count(*) > 0 FROM outbox.intend(ARRAY[$1::bigint], '{7}', '{NULL}', '[{}]')`, id)
}

func TestTheDatabaseLetsNoDaemonSendAMemberAlone(t *testing.T) {
	r := batching(t, 6)
	leaveInDoubt(r, fakeresend.AcceptThenDrop)
	if firstReleaseBegins(r, "bulk2") {
		t.Error("a member could be sent alone")
	}
	r.Start()
	r.AwaitCount(dedupe.StateSent, 6)
	wantEmails(r, 6)
}

func TestABatchOutlivesAProcessThatDiesAtAnyStep(t *testing.T) {
	for name, begun := range map[string]bool{"with its members leased": false, "with its attempt begun": true} {
		t.Run(name, func(t *testing.T) {
			r := batching(t, 6)
			r.Drain()
			enqueueBulk(r, "bulk", 6)
			want := map[string]outbox.Want{apptest.Email: {Room: 1, Lease: 60}}
			members, _, err := r.Store.Claim(t.Context(), outbox.Plan{Destinations: want})
			r.Must(err)
			followers, err := r.Store.FillBatch(t.Context(), members[0], *r.Settings(apptest.Email), 1, 1<<20)
			r.Must(err)
			sender, err := email.New(*r.ResendConfig())
			r.Must(err)
			b := outbox.Batch{Key: "batch-1", Members: append(members, followers...), Credential: sender.Credential().Fingerprint}
			r.Must(r.Store.Load(t.Context(), b.Members))
			for _, m := range b.Members {
				prepared, err := m.Request(sender)
				r.Must(err)
				b.Requests = append(b.Requests, prepared.Frozen)
			}
			if begun {
				_, err = r.Store.BeginBatch(t.Context(), b)
				r.Must(err)
				sender.SendBatch(t.Context(), senders.Request{Key: b.Key}, b.Requests)
				sender.Close()
			}
			r.Exec(`UPDATE outbox.queue SET due_at = now(); INSERT INTO outbox.wake (destination, rank, due_at) VALUES ('email', 0, now())`)
			r.Drain()
			if wantEmails(r, 6); begun {
				wantTheSameBatchTwice(r)
			} else {
				wantBatches(r, 6)
			}
		})
	}
}

func TestTheDispatchersOwnRoleMaySendResendAndRestoreBatches(t *testing.T) {
	r := batching(t, 6).As(migrations.Dispatcher)
	leaveInDoubt(r, fakeresend.AcceptThenDrop)
	r.Drain()
	wantTheSameBatchTwice(r)
	enqueueBulk(r, "doubted", 1)
	restore(r)
	r.Start()
	wantUnknown(r, "batch_forgotten", 1)
}

func TestErasingAMemberRemovesItsBytesFromItsBatch(t *testing.T) {
	r := batching(t, 6)
	leaveInDoubt(r, fakeresend.Drop)
	if apptest.Value[bool](r, `SELECT outbox.erase('bulk2')`) {
		t.Error("a member in doubt was erased")
	}
	r.Exec(`UPDATE outbox.messages SET state = 'unknown' WHERE dedupe_key = 'bulk2'`)
	r.Exec(`SELECT outbox.resolve('bulk2', 'failed', 'not in Resend', 'ana', NULL), outbox.erase('bulk2')`)
	if n := apptest.Value[int](r, `SELECT count(*) FROM outbox.frozen WHERE position('bulk2@'::bytea IN request) > 0`); n != 0 {
		t.Error("its address is still stored")
	}
	r.Start()
	wantUnknown(r, "not_found", 5)
	wantBatches(r, 6)
}
