package migrations

import (
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
)

func TestInsertedFollowUpsAreLinkedAndQueuedWithoutReadingTheOthers(t *testing.T) {
	t.Parallel()
	conn := connect(t, pgtest.Database(t))
	mustApply(t, conn.Config(), "outbox", Latest())
	execute(t, conn, "VACUUM ANALYZE outbox.follow_ups")
	execute(t, conn, `BEGIN;
		SELECT outbox.enqueue('alone', 'billing', '{"void_of": "k"}');
		INSERT INTO outbox.messages (dedupe_key, destination, payload)
		SELECT n::text, 'billing', json_build_object(CASE WHEN n % 2 = 0 THEN 'refund_of' ELSE 'as_of' END, 'k') FROM generate_series(1, 200) n`)

	if read := query[int](t, conn, "SELECT seq_tup_read FROM pg_stat_xact_user_tables WHERE relname = 'follow_ups'"); read > 0 {
		t.Errorf("scans read %d rows of follow_ups", read)
	}
	linked, queued := query[int](t, conn, "SELECT count(*) FROM outbox.follow_ups"), query[int](t, conn, "SELECT count(*) FROM outbox.queue")
	if linked != 101 || queued != 201 {
		t.Errorf("%d are linked and %d queued, want 101 and 201", linked, queued)
	}
}
