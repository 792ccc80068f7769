package app_test

import (
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
)

func TestPlansMadeWhileTheTablesWereEmptySurviveABurst(t *testing.T) {
	const burst = 3000
	r := newRigAlone(t)
	r.Exec(`ALTER TABLE outbox.queue SET (autovacuum_enabled = off)`)
	// A sweep reads the backlog again in each round, which would be counted too.
	r.Exec(`CREATE OR REPLACE FUNCTION outbox.sweep_queue(period interval, OUT queued integer, OUT mended integer) LANGUAGE sql AS 'SELECT 0, 0'`)
	r.Enqueue("before", apptest.CRM, "1")
	r.Drain()
	r.Exec(`ANALYZE outbox.messages, outbox.queue, outbox.lanes`)
	// One connection, so that the plans of the first message serve the burst.
	// The chores share it, and on a busy machine they would fill it at their usual pace.
	r.Config.Database.MaxConnections, r.Config.ReconcileInterval = 1, time.Second
	d := r.Start()
	r.Enqueue("first", apptest.CRM, "1")
	r.Await("first", dedupe.StateSent)
	r.EnqueueMany("k", apptest.CRM, "1", burst)
	for n := 500; n < burst; n += 500 {
		r.Until("more have arrived", func() bool { return r.Receiver.Stats().Distinct >= n+2 })
	}
	r.Until("all have arrived", func() bool { return r.Receiver.Stats().Distinct == burst+2 })
	r.AwaitCount(dedupe.StateSent, burst+2)
	d.Stop()

	const queue = `FROM pg_stat_user_tables WHERE relid = 'outbox.queue'::regclass`
	r.Until("the statistics are in", func() bool { return apptest.Value[int](r, `SELECT n_tup_del `+queue) == burst+2 })
	// The engine's statements can use indexes only. Each message is read about four times,
	// and a plan that scans the queue would read it once for each claim.
	if fetched := apptest.Value[int](r, `SELECT idx_tup_fetch `+queue); fetched > 8*burst {
		t.Errorf("%d queue rows were read for %d messages", fetched, burst)
	}
}
