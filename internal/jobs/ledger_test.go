package jobs_test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"go.uber.org/goleak"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/jobs"
	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
	"github.com/outbox-dispatcher/dispatcher/migrations"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(withPostgres{m}) }

// withPostgres stops the tests' server before goleak counts goroutines.
type withPostgres struct{ m *testing.M }

func (w withPostgres) Run() int { return pgtest.Main(w.m) }

type books struct {
	*apptest.Rig
	jobs.Ledger
}

func newBooks(t *testing.T) books {
	t.Parallel()
	r := apptest.New(t, apptest.Options{})
	return books{r, jobs.Ledger{Store: r.Store}}
}

func (b books) claim(period string, lease time.Duration) jobs.Attempt {
	a, _, err := b.Claim(b.T.Context(), jobs.Claim{Job: "report", Period: period, Lease: lease})
	b.Must(err)
	return a
}

// session opens a connection of its own, and returns what runs SQL on it.
func (b books) session() func(sql string) error {
	conn, err := pgx.Connect(b.T.Context(), b.Config.Database.URL.Reveal())
	b.Must(err)
	b.T.Cleanup(func() { _ = conn.PgConn().Conn().Close() })
	return func(sql string) error {
		_, err := conn.Exec(b.T.Context(), migrations.Rename(sql, b.Config.Database.Schema))
		return err
	}
}

func (b books) awaitWaiters(n int) {
	b.Until("sessions wait for a lock", func() bool {
		return apptest.Value[int](b.Rig, `SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()`) >= n
	})
}

func (b books) expect(want, sql string) {
	b.T.Helper()
	if got := apptest.Value[string](b.Rig, sql); got != want {
		b.T.Errorf("got %q; want %q from %s", got, want, sql)
	}
}

func (b books) refused(err error, want string) {
	b.T.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		b.T.Errorf("got %v; want an error with %q", err, want)
	}
}

func TestTenTransactionsDoTheWorkOnceAfterTheFirstRollsBack(t *testing.T) {
	b := newBooks(t)
	const run = `DO $$ DECLARE a integer := outbox.claim_run('report', 'p', '1 hour'); BEGIN
		IF a IS NOT NULL THEN INSERT INTO outbox.work VALUES (a); PERFORM outbox.finish_run('report', 'p', a, 1); END IF; END $$`
	b.Exec(`CREATE TABLE outbox.work (attempt integer)`)
	first := b.session()
	b.Must(first(`BEGIN; ` + run))
	var group sync.WaitGroup
	for range 10 {
		exec := b.session()
		group.Go(func() {
			if err := exec(run); err != nil {
				t.Error(err)
			}
		})
	}
	b.awaitWaiters(10)
	if a := b.claim("p", time.Hour); a.Number != 0 {
		t.Errorf("attempt %d claimed a period that a transaction has locked", a.Number)
	}
	b.Must(first(`ROLLBACK`))
	group.Wait()
	b.expect("{1} 9", `SELECT array_agg(attempt)::text || ' ' || (SELECT count(*) FROM outbox.job_duplicates) FROM outbox.work`)
}

func TestDuplicateClaimNeitherBlocksTheOwnerNorWaitsForIt(t *testing.T) {
	b := newBooks(t)
	b.claim("p", time.Microsecond)
	owner, loser, late := b.session(), b.session(), b.session()
	const claim = `BEGIN; SELECT outbox.claim_run('report', 'p', '1 hour')`
	b.Must(owner(claim))
	lost := make(chan error)
	go func() { lost <- loser(claim) }()
	b.awaitWaiters(1)
	b.Must(owner(`COMMIT`))
	b.Must(<-lost)
	b.Must(owner(`SET lock_timeout = '5s'; BEGIN; SELECT outbox.finish_run('report', 'p', 2, 0)`))
	b.Must(late(`SET lock_timeout = '5s'; SELECT outbox.claim_run('report', 'p', '1 hour')`))
	b.Must(errors.Join(owner(`COMMIT`), loser(`COMMIT`)))
	b.expect("done 2 2", `SELECT concat_ws(' ', state, attempt, (SELECT count(*) FROM outbox.job_duplicates)) FROM outbox.job_runs`)
}

func TestTakeoverAndRerunFenceEarlierAttemptsAndKeepTheHistory(t *testing.T) {
	b, ctx := newBooks(t), t.Context()
	lost := func(a jobs.Attempt) {
		t.Helper()
		for _, err := range []error{b.Extend(ctx, a, time.Hour, false), b.Finish(ctx, a, nil, ""), b.Fail(ctx, a, "x", true)} {
			if !errors.Is(err, jobs.ErrLost) {
				t.Errorf("attempt %d got %v; want ErrLost", a.Number, err)
			}
		}
	}
	reopen := func(reason string) {
		_, err := b.Reopen(ctx, "report", "p", reason, "")
		b.Must(err)
	}
	// The lease runs out by the clock, even within one transaction.
	b.Exec(`SELECT outbox.claim_run('report', 'p', '1 millisecond'), pg_sleep(0.002), outbox.claim_run('report', 'p', '1 hour')`)
	lost(jobs.Attempt{Job: "report", Period: "p", Number: 1})
	b.Must(b.Fail(ctx, jobs.Attempt{Job: "report", Period: "p", Number: 2}, "busy\x00", true))
	b.Must(b.Fail(ctx, b.claim("p", time.Hour), "broken", false))
	if a := b.claim("p", time.Hour); a.Number != 0 {
		t.Error("a failure that is not retryable was retried")
	}
	reopen("fixed")
	fourth := b.claim("p", time.Hour)
	reopen("hung")
	lost(fourth)
	fifth := b.claim("p", time.Hour)
	lost(fourth)
	b.Must(errors.Join(b.Finish(ctx, fifth, new(int64(7)), ""), b.Finish(ctx, fifth, new(int64(8)), "")))
	b.expect("1 claimed,1 expired,2 claimed,2 failed busy\uFFFD,3 claimed,3 failed broken,3 reopened fixed,4 claimed,4 reopened hung,5 claimed,5 done records: 7",
		`SELECT string_agg(concat_ws(' ', attempt, event, detail), ',' ORDER BY id) FROM outbox.job_history`)
}

func TestProducerRunsJobsOnlyThroughTheFunctions(t *testing.T) {
	b := newBooks(t)
	role, _ := b.Role()
	b.Exec(`GRANT ` + role + ` TO current_user`)
	b.Must(b.Rig.Store.Grant(t.Context(), migrations.Grant{Kind: migrations.Producer, Role: role}))
	exec := b.session()
	b.Must(exec(`SET ROLE ` + role + `;
		SELECT outbox.fail_run('j', 'p', outbox.claim_run('j', 'p', '1h'), 'x', true);
		SELECT outbox.extend_run('j', 'p', outbox.claim_run('j', 'p', '1h', owner => 'me', code_version => 'v2'), '2h');
		SELECT outbox.lock_watermark('j'), outbox.advance_watermark('j', now(), 1);
		SELECT outbox.finish_run('j', 'p', attempt, 3, output => 'a.csv') FROM outbox.job_runs`))
	b.expect("done 2 3 me v2 a.csv", `SELECT concat_ws(' ', state, attempt, records_processed, owner, code_version, output) FROM outbox.job_runs`)
	for sql, want := range map[string]string{
		`DELETE FROM outbox.job_runs`:                    "permission denied",
		`UPDATE outbox.job_watermarks SET last_id = '0'`: "permission denied",
		`SELECT outbox.reopen_run('j', 'p', 'why')`:      "permission denied",
		`SELECT outbox.claim_run('j', 'p ', '1h')`:       "period must be",
		`SELECT outbox.claim_run('j', 'p', '0')`:         "lease must be",
		`SELECT outbox.finish_run('j', 'p', NULL, 1)`:    "skip the work",
		`SELECT outbox.finish_run('j', 'p', 2, 1)`:       "attempt 2 is done",
	} {
		b.refused(exec(sql), want)
	}
}

func TestWatermarkReadsEachRowOnceWithEitherKindOfID(t *testing.T) {
	b := newBooks(t)
	for kind, id := range map[string]string{"bigint": "i", "uuid": "md5(i::text)::uuid"} {
		b.Exec(fmt.Sprintf(`CREATE TABLE outbox.%s_rows AS SELECT %s::%[1]s AS id, now() AS at, 0 AS reads FROM generate_series(1, 12) i`, kind, id))
		var group sync.WaitGroup
		for range 6 {
			exec := b.session()
			group.Go(func() {
				if err := exec(fmt.Sprintf(`DO $$ DECLARE mark record; last record; BEGIN
					SELECT * INTO mark FROM outbox.lock_watermark('%[1]s');
					WITH batch AS (UPDATE outbox.%[1]s_rows SET reads = reads + 1 WHERE id IN (
						SELECT id FROM outbox.%[1]s_rows WHERE (at, id) > (mark.last_at, mark.last_id::%[1]s) ORDER BY at, id LIMIT 3) RETURNING at, id)
					SELECT * INTO last FROM batch ORDER BY at DESC, id DESC LIMIT 1;
					PERFORM outbox.advance_watermark('%[1]s', last.at, last.id); END $$`, kind)); err != nil {
					t.Error(err)
				}
			})
		}
		group.Wait()
		b.expect("{1}", `SELECT array_agg(DISTINCT reads)::text FROM outbox.`+kind+`_rows`)
	}
}

func TestWatermarkTakesBoundIDsAndNeverGoesBackwards(t *testing.T) {
	b, at := newBooks(t), time.Now()
	advance := func(job string, at time.Time, id any) error {
		_, err := b.Rig.Store.Exec(t.Context(), `SELECT outbox.advance_watermark($1, $2, $3)`, job, at, id)
		return err
	}
	const low, high = "a0000000-0000-0000-0000-000000000000", "B0000000-0000-0000-0000-000000000000"
	b.Must(errors.Join(advance("n", at, 9), advance("n", at, int64(10)), advance("n", at, "10"), advance("u", at, low), advance("u", at, high)))
	b.refused(advance("n", at, 9), "backwards")
	b.refused(advance("n", at.Add(-time.Second), 11), "backwards")
	b.refused(advance("u", at, low), "backwards")
	b.refused(advance("u", at, 11), "cannot be compared")
	b.refused(advance("n", at, "eleven"), "an integer or a UUID")
	b.Must(advance("n", at.Add(time.Second), 1))
	b.Must(advance("u", at, pgtype.UUID{Bytes: [16]byte{0xc0}, Valid: true}))
	b.Exec(`SELECT outbox.advance_watermark('n', NULL, NULL), outbox.advance_watermark('l', now(), '1'), outbox.advance_watermark('l', now(), '2'::varchar)`)
	b.expect("1", `SELECT last_id FROM outbox.lock_watermark('n')`)
}
