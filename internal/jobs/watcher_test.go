package jobs_test

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/jobs"
)

// watchSince registers a job as if a daemon had first seen it some time ago.
func (b books) watchSince(job jobs.Job, since time.Time) jobs.Watcher {
	w := jobs.Watcher{Ledger: b.Ledger, Jobs: []jobs.Job{job}, Every: time.Minute, Log: slog.New(slog.DiscardHandler)}
	b.Must(b.Register(b.T.Context(), job))
	b.Exec(`UPDATE outbox.jobs SET first_seen_at = $1, expected_since = $1, min_since = $1`, since)
	return w
}

func (b books) summary() jobs.Summary {
	s, err := b.Summary(b.T.Context(), "report")
	b.Must(err)
	return s
}

// farFromNow is a daily job that does not come due while a test runs.
func farFromNow(t *testing.T) (job jobs.Job, last time.Time) {
	job = define(t, fmt.Sprintf("0 %d * * *", (time.Now().UTC().Hour()+12)%24), "UTC", jobs.Day)
	return job, job.Latest(time.Now())
}

func TestYearOfPlainSQLRunsAt0230HasOneClaimADayAndNoneMissed(t *testing.T) {
	b := newBooks(t)
	job := define(t, "30 2 * * *", "Europe/Berlin", jobs.Day)
	job.Grace = time.Hour
	w := b.watchSince(job, time.Now().AddDate(0, 0, -370))
	b.Exec(`SELECT outbox.finish_run('report', p, outbox.claim_run('report', p, '1h'), 1)
		FROM generate_series(0, 371) i, to_char((now() AT TIME ZONE 'Europe/Berlin')::date - i, 'YYYY-MM-DD') p`)
	b.Must(w.Check(t.Context()))
	b.expect("0", `SELECT count(*)::text FROM outbox.job_alerts`)

	// The two days on which the clocks changed are expected like any other.
	b.Exec(`DELETE FROM outbox.job_runs WHERE period < to_char(now() - interval '2 days', 'YYYY-MM-DD') AND period > to_char(now() - interval '369 days', 'YYYY-MM-DD')
		AND timezone('Europe/Berlin', period::timestamp + '1 day') - timezone('Europe/Berlin', period::timestamp) <> '24 hours'`)
	removed := 372 - apptest.Value[int](b.Rig, `SELECT count(*) FROM outbox.job_runs`)
	if s := b.summary(); removed == 0 || s.Problems[jobs.Missed] != removed || s.LagSeconds != 0 {
		t.Errorf("with %d runs removed, the summary is %+v", removed, s)
	}
}

func TestTwoWeeksDownAreListedAndCatchingUpIsBounded(t *testing.T) {
	b, ctx := newBooks(t), t.Context()
	job, last := farFromNow(t)
	day := func(ago int) string { return job.Period(last.AddDate(0, 0, -ago)) }
	w := b.watchSince(job, last.AddDate(0, 0, -14))
	b.Must(b.Finish(ctx, b.claim(day(14), time.Hour), nil, ""))
	b.Must(w.Check(ctx))
	b.Must(w.Check(ctx))
	b.expect("14", `SELECT count(*)::text FROM outbox.job_alerts WHERE kind = 'missed'`)

	periods, err := b.Periods(ctx, job, 100)
	b.Must(err)
	if len(periods) != 16 || periods[0].Status != jobs.Upcoming || periods[1].Status != jobs.Missed || periods[15].Status != jobs.Done {
		t.Fatalf("periods: %+v", periods)
	}
	missed, more, err := b.Missed(ctx, job, time.Time{}, 2)
	if err != nil || !more || len(missed) != 2 || missed[0].Period != day(13) || missed[1].Period != day(12) {
		t.Fatalf("missed: %+v, %v, %v", missed, more, err)
	}
	b.Must(b.Finish(ctx, b.claim(day(13), time.Hour), nil, ""))
	if s := b.summary(); s.Problems[jobs.Missed] != 13 || int(s.LagSeconds/86400) != 12 {
		t.Errorf("after catching up on one day: %+v", s)
	}
	if missed, more, err = b.Missed(ctx, job, last, 5); err != nil || more || len(missed) != 1 {
		t.Errorf("since the last firing: %+v, %v, %v", missed, more, err)
	}
}

func TestWatcherGivesWayToALockAndReportsTheGapAfterIt(t *testing.T) {
	b, ctx := newBooks(t), t.Context()
	job, last := farFromNow(t)
	w := b.watchSince(job, last.Add(-time.Hour))
	tx := b.LockWith(`LOCK TABLE outbox.job_alerts IN SHARE MODE`)
	b.Must(w.Check(ctx))
	b.expect("0", `SELECT count(*)::text FROM outbox.job_alerts`)

	b.Must(tx.Rollback(ctx))
	b.Must(w.Check(ctx))
	b.expect("1", `SELECT count(*)::text FROM outbox.job_alerts WHERE kind = 'missed'`)
}

func TestScheduleChangeKeepsOldGapsAndInventsNone(t *testing.T) {
	b, ctx := newBooks(t), t.Context()
	job, last := farFromNow(t)
	w := b.watchSince(job, last.AddDate(0, 0, -2))
	b.Must(b.Register(ctx, w.Jobs[0]))
	b.Must(w.Check(ctx))
	w.Jobs[0] = define(t, "* * * * *", "UTC", jobs.Minute)
	w.Jobs[0].Grace = time.Hour
	b.Must(b.Register(ctx, w.Jobs[0]))
	b.Must(w.Check(ctx))
	b.expect("3", `SELECT count(*)::text FROM outbox.job_alerts`)
	if s := b.summary(); s.Problems[jobs.Missed] != 3 || s.Schedule != "* * * * *" {
		t.Errorf("summary: %+v", s)
	}
}

func TestYearOldMinutelyJobIsWatchedWithinTheWindow(t *testing.T) {
	b := newBooks(t)
	job, since := define(t, "* * * * *", "Europe/Berlin", jobs.Minute), time.Now().AddDate(-1, 0, 0)
	b.Must(b.watchSince(job, since).Check(t.Context()))
	b.expect("1000", `SELECT count(*)::text FROM outbox.job_alerts`)
	missed, more, err := b.Missed(t.Context(), job, time.Time{}, 1)
	if err != nil || !more || missed[0].Period != job.Period(job.Next(since)) {
		t.Errorf("missed: %+v, %v, %v", missed, more, err)
	}
}

func TestRemovedJobIsRetiredOnlyOnceNoProcessHasIt(t *testing.T) {
	b, ctx := newBooks(t), t.Context()
	job, last := farFromNow(t)
	other := b.watchSince(job, last)
	other.Jobs = nil
	b.Must(other.Retire(ctx))
	if s := b.summary(); !s.Watched || s.Problems[jobs.Missed] != 1 {
		t.Errorf("while configured elsewhere: %+v", s)
	}
	b.Exec(`UPDATE outbox.jobs SET configured_until = now()`)
	b.Must(other.Retire(ctx))
	if s := b.summary(); !s.Retired || s.Problems[jobs.Missed] != 0 {
		t.Errorf("once removed: %+v", s)
	}
}

func TestTwoDaemonsReportEachProblemOnceInTableLogAndMetrics(t *testing.T) {
	b, ctx := newBooks(t), t.Context()
	job, last := farFromNow(t)
	job.MinRecords = 2
	day := func(ago int) string { return job.Period(last.AddDate(0, 0, -ago)) }
	b.watchSince(job, last.AddDate(0, 0, -5))
	b.Must(b.Finish(ctx, b.claim(day(5), time.Hour), new(int64(2)), ""))
	b.Must(b.Finish(ctx, b.claim(day(4), time.Hour), new(int64(1)), ""))
	b.Must(b.Fail(ctx, b.claim(day(3), time.Hour), "broken", true))
	b.claim(day(2), time.Microsecond)
	b.claim(day(0), time.Hour)
	b.Config.Jobs, b.Config.ReconcileInterval = []jobs.Job{job}, 50*time.Millisecond
	one, two := b.Start(), b.Start()
	for range 3 {
		b.claim(day(5), time.Hour)
		b.Until("the duplicate is counted", func() bool { return apptest.Value[int](b.Rig, `SELECT count(*) FROM outbox.job_duplicates`) == 0 })
	}
	logged := func() int { return strings.Count(one.Log()+two.Log(), "needs attention") }
	b.Until("the problems are logged", func() bool { return logged() >= 4 })
	b.expect("short 1,failed 1,stuck 1,missed 0", `SELECT string_agg(kind || ' ' || attempt, ',' ORDER BY period) FROM outbox.job_alerts`)

	_, page := b.Rig.Get(one.URL + "/metrics")
	want := []string{`duplicate_claims_total{job_name="report"} 3`, `lag_seconds{job_name="report"}`, `last_success_timestamp_seconds{job_name="report"} 1.`}
	for _, kind := range jobs.Problems {
		want = append(want, fmt.Sprintf(`problem_periods{job_name="report",kind=%q} 1`, kind))
	}
	for _, line := range want {
		if !strings.Contains(page, "dispatcher_job_"+line) {
			t.Errorf("the metrics lack %s", line)
		}
	}
	if logged() != 4 {
		t.Errorf("%d problems were logged; want 4", logged())
	}
}

func TestLongOutageNotifiesItsNewestGapsAndCountsTheRest(t *testing.T) {
	b, ctx := newBooks(t), t.Context()
	job, last := farFromNow(t)
	day := func(ago int) string { return job.Period(last.AddDate(0, 0, -ago)) }
	w := b.watchSince(job, last.AddDate(0, 0, -300))
	b.Exec(`INSERT INTO outbox.notify_rules VALUES ('job.missed', 'crm', '{}'), ('job.failed', 'crm', '{}')`)
	b.Must(b.Fail(ctx, b.claim(day(300), time.Hour), "broken", true))
	b.Must(w.Check(ctx))
	b.Must(w.Check(ctx))

	const sent = ` FROM (SELECT payload->>'type', payload#>>'{data,period}', payload#>>'{data,detail}' FROM outbox.messages) n (type, period, detail) `
	b.expect("20 "+day(19)+" "+day(0), `SELECT concat_ws(' ', count(*), min(period), max(period))`+sent+`WHERE type = 'job.missed'`)
	b.expect(day(19), `SELECT string_agg(period, ' ')`+sent+`WHERE detail LIKE '%; 280 more %'`)
	b.expect("broken", `SELECT string_agg(detail, ' ')`+sent+`WHERE type = 'job.failed'`)
	b.expect("300", `SELECT count(*)::text FROM outbox.job_alerts WHERE kind = 'missed'`)
	if s := b.summary(); s.Problems[jobs.Missed] != 300 {
		t.Errorf("summary: %+v", s)
	}
}
