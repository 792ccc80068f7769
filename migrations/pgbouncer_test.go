//go:build pgbouncer

package migrations

import (
	"sync"
	"sync/atomic"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
)

func TestPgBouncerInTransactionModeCarriesConcurrentMigrations(t *testing.T) {
	t.Parallel()
	url := pgtest.Database(t)
	direct, pooled := connect(t, url), parse(t, pgtest.PgBouncer(t, url))

	var total atomic.Int64
	var group sync.WaitGroup
	for range 10 {
		group.Go(func() {
			applied, err := Up(t.Context(), pooled, "outbox")
			if err != nil {
				t.Error(err)
			}
			total.Add(int64(applied))
		})
	}
	group.Wait()

	if total.Load() != Latest() {
		t.Errorf("the calls applied %d migrations together, want %d", total.Load(), Latest())
	}
	if describe(t, direct, "outbox") != reference(t) {
		t.Error("the schema differs from that of a direct run")
	}
	if query[bool](t, direct, `
		SELECT EXISTS (SELECT FROM pg_locks JOIN pg_database d ON d.oid = database
		               WHERE locktype = 'advisory' AND datname = current_database())`) {
		t.Error("a pooled connection still holds a lock")
	}
}
