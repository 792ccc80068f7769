package app_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/receiver"
)

// applicationTx opens a transaction on a connection of its own, with the outbox on its search path.
func applicationTx(r *apptest.Rig) pgx.Tx {
	return r.LockWith(`SET LOCAL search_path = ` + pgx.Identifier{r.Config.Database.Schema}.Sanitize())
}

func TestRowThatCommitsAfterALaterOneIsDelivered(t *testing.T) {
	forEachOf(t, everyType, func(t *testing.T, r *apptest.Rig, destination string) {
		r.Start()
		tx := applicationTx(r)
		_, err := tx.Exec(t.Context(), `SELECT enqueue('k1', $1, $2::text)`, destination, validPayload[destination])
		r.Must(err)
		r.Enqueue("k2", destination, validPayload[destination])
		r.Await("k2", dedupe.StateSent)
		r.Must(tx.Commit(t.Context()))
		r.Await("k1", dedupe.StateSent)
		wantOneEffectEach(r, "k", 2)
	})
}

func TestRowsLockedByAnApplicationKeepBackNoOthers(t *testing.T) {
	forEachOf(t, everyType, func(t *testing.T, r *apptest.Rig, destination string) {
		const locked, free = 100, 100
		for i := 1; i <= locked; i++ {
			r.Enqueue(fmt.Sprint("locked/", i), destination, validPayload[destination])
			r.Enqueue(fmt.Sprint("free/", i), destination, validPayload[destination])
		}
		tx := applicationTx(r)
		_, err := tx.Exec(t.Context(), `SELECT FROM messages WHERE dedupe_key LIKE 'locked/%' FOR UPDATE`)
		r.Must(err)
		r.Start()
		r.AwaitCount(dedupe.StateSent, free)

		r.Must(tx.Rollback(t.Context()))
		r.AwaitCount(dedupe.StateSent, locked+free)
		wantOneEffectEach(r, "locked/", locked)
		wantOneEffectEach(r, "free/", free)
	})
}

func TestShutdownsNeverFailAMessageOnItsLastTry(t *testing.T) {
	forEachOf(t, everyType, func(t *testing.T, r *apptest.Rig, destination string) {
		const deploys = 7
		r.Config.ShutdownTimeout = time.Millisecond
		r.Settings(destination).Retry.GiveUpAfter = time.Millisecond
		var stalled atomic.Int32
		stalls := func(n int) bool {
			if n <= deploys {
				stalled.Add(1)
				<-t.Context().Done()
			}
			return n <= deploys
		}
		onSend(r, func(_ string, n int) mishap {
			if stalls(n) {
				return requestLost
			}
			return mishap{}
		})
		r.Receiver.SetFaults(func(c receiver.Call) receiver.Fault { return receiver.Fault{Drop: stalls(c.Attempt)} })

		r.Enqueue("k", destination, validPayload[destination])
		for i := range int32(deploys) {
			d := r.Start()
			r.Until("the request is in flight", func() bool { return stalled.Load() > i })
			if d.Stop(); r.Row("k").State != dedupe.StatePending {
				t.Fatalf("shutdown %d left the row %+v", i+1, r.Row("k"))
			}
		}
		r.Start()
		if r.Await("k", dedupe.StateSent); effectsOf(r, "k") != 1 {
			t.Errorf("%d effects", effectsOf(r, "k"))
		}
	})
}

func TestResultThatCannotBeWrittenOutlivesItsLease(t *testing.T) {
	forEachOf(t, everyType, func(t *testing.T, r *apptest.Rig, destination string) {
		r.Config.LeaseMargin, r.Settings(destination).Timeout = 2*time.Second, 2*time.Second
		r.Exec(`ALTER TABLE outbox.messages ADD CONSTRAINT never CHECK (state <> 'sent')`)
		r.Enqueue("k", destination, validPayload[destination])
		first := r.Start()
		r.Until("the result is refused", func() bool { return strings.Contains(first.Log(), "violates check constraint") })
		r.Start()
		r.Until("the first lease would have ended", func() bool {
			return apptest.Value[bool](r, `SELECT coalesce(now() > tried_since + interval '4.5 seconds', false) FROM outbox.queue`)
		})
		r.Exec(`ALTER TABLE outbox.messages DROP CONSTRAINT never`)
		if row := r.Await("k", dedupe.StateSent); row.Attempts != 1 || sendsSeen(r) != 1 {
			t.Errorf("the row is %+v, after %d requests", row, sendsSeen(r))
		}
	})
}

func TestUnprintableAndEndlessRepliesAreCutAndRecorded(t *testing.T) {
	r := newRig(t)
	const garbage = "odd\x00\xff\xfe\xc3 reply"
	onSend(r, func(key string, n int) mishap {
		if n > 1 || !strings.HasPrefix(key, "odd/") {
			return mishap{}
		}
		return mishap{
			fakestripe.Fault{Kind: fakestripe.Custom, Status: 502, Body: garbage},
			fakeresend.Fault{Kind: fakeresend.Refuse, Status: 502, Name: "odd", Message: garbage},
		}
	})
	r.Receiver.SetFaults(func(c receiver.Call) receiver.Fault {
		switch {
		case c.ID == "endless-ok":
			return receiver.Fault{Body: garbage, Endless: true}
		case c.Attempt > 1 || !strings.HasPrefix(c.ID, "odd/"):
			return receiver.Fault{}
		}
		return receiver.Fault{Status: 502, Body: garbage, Endless: c.ID == "odd/endless"}
	})
	r.Enqueue("endless-ok", apptest.CRM, "1")
	r.Enqueue("odd/endless", apptest.CRM, "1")
	for _, destination := range everyType {
		r.Enqueue("odd/"+destination, destination, validPayload[destination])
		r.EnqueueMany(destination, destination, validPayload[destination], 20)
	}
	r.Start()
	r.AwaitCount(dedupe.StateSent, 65)

	for _, destination := range everyType {
		wantOneEffectEach(r, destination, 20)
	}
	if n := apptest.Value[int](r, `SELECT count(*) FROM outbox.attempts WHERE http_status = 502 AND NOT late`); n != 4 || sendsSeen(r) != 69 {
		t.Errorf("%d odd replies were recorded, of %d requests", n, sendsSeen(r))
	}
	for _, key := range []string{"odd/crm", "odd/endless"} {
		reply := apptest.Value[string](r, `SELECT reply FROM outbox.attempts WHERE dedupe_key = $1 AND attempt = 1`, key)
		if !strings.HasPrefix(reply, "odd") || !strings.Contains(reply, "reply") || len(reply) > 8<<10 {
			t.Errorf("%s kept %d bytes: %.40q", key, len(reply), reply)
		}
	}
}
