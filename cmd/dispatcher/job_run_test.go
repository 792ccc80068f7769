package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
)

// runnerSite is a site on which shell scripts run as the job "report".
type runnerSite struct{ *site }

func newRunnerSite(t *testing.T) runnerSite {
	t.Parallel()
	s := runnerSite{newSite(t, apptest.Options{})}
	s.Env = append(s.Env, "TMPDIR="+s.Dir)
	return s
}

// job starts a script for the period "p", unless the flags name another.
func (s runnerSite) job(script string, flags ...string) *process {
	return s.start(slices.Concat([]string{"job", "run", "report", "--period", "p"}, flags, []string{"--", "sh", "-c", script})...)
}

func (s runnerSite) expectLedger(want string) {
	s.T.Helper()
	got := apptest.Value[string](s.Rig, `
		SELECT coalesce(string_agg(concat_ws(' ', period, state, attempt, records_processed), ', ' ORDER BY period), '')
		FROM outbox.job_runs`)
	if got != want {
		s.T.Fatalf("the ledger has %q, want %q", got, want)
	}
}

// files lists the site's folder, which is its TMPDIR too, without the configuration.
func (s runnerSite) files() string {
	entries, err := os.ReadDir(s.Dir)
	s.Must(err)
	var names []string
	for _, e := range entries {
		if e.Name() != "dispatcher.yaml" {
			names = append(names, e.Name())
		}
	}
	return strings.Join(names, " ")
}

// awaitSupervision waits until a runner with a started command has renewed its
// lease. By then its guard knows the command's group.
func (s runnerSite) awaitSupervision() {
	s.T.Helper()
	leaseEnd := func() time.Time { return apptest.Value[time.Time](s.Rig, `SELECT lease_until FROM outbox.job_runs`) }
	first := leaseEnd()
	s.Until("the lease is renewed", func() bool { return leaseEnd().After(first) })
}

// awaitEnd waits until a process is gone, or only waits to be reaped.
func (s runnerSite) awaitEnd(pid string) {
	s.T.Helper()
	s.Until("the end of process "+pid, func() bool {
		state := strings.TrimSpace(s.spawn("ps", "-o", "stat=", "-p", pid).wait().Stdout)
		return state == "" || state[0] == 'Z'
	})
}

const (
	// withGrandchild starts a process that only a signal to the whole group reaches.
	withGrandchild = `sleep 120 >/dev/null 2>&1 & echo partial; echo "pid $!" >&2; wait`
	untilReleased  = `echo started >&2; until [ -e release ]; do sleep 0.05; done; `
)

func TestJobRunsOnceWithItsStreamsAndVariables(t *testing.T) {
	s := newRunnerSite(t)
	s.Stdin = "input\n"
	script := `cat; echo "$DISPATCHER_JOB $DISPATCHER_PERIOD $DISPATCHER_ATTEMPT"; echo warning >&2; echo ' 42' >"$DISPATCHER_RECORDS_FILE"`
	if r := s.job(script, "--code-version", "v7").wait().expect(0, "warning"); r.Stdout != "input\nreport p 1\n" {
		t.Fatal(r)
	}
	if r := s.job(script).wait().expect(0, "level=INFO", "already done"); r.Stdout != "" {
		t.Fatal(r)
	}
	s.expectLedger("p done 1 42")
	if version := s.sql(`SELECT code_version FROM outbox.job_runs`); version != "v7" || s.files() != "" {
		t.Fatalf("code version %q, files %q", version, s.files())
	}
}

func TestJobPeriodComesFromTheScheduleNotTheStart(t *testing.T) {
	s := newRunnerSite(t)
	s.configure("jobs:\n  late: {schedule: '55 23 * * *', timezone: Europe/Berlin, period: day}\n")
	s.ok("job", "run", "late", "--at", "2025-10-24T00:02:00+02:00", "--", "sh", "-c", `echo "$DISPATCHER_PERIOD at $DISPATCHER_SCHEDULED_AT"`).
		expect(0, "2025-10-23 at 2025-10-23T21:55:00Z")
	s.ok("job", "run", "late", "--period", "2025-10-23", "--", "false").expect(0, "already done")
	for want, args := range map[string][]string{
		"in the future":  {"late", "--at", time.Now().Add(time.Hour).Format(time.RFC3339), "--", "true"},
		"is not a time":  {"late", "--at", "", "--", "true"},
		"2025-13-45":     {"late", "--period", "2025-13-45", "--", "true"},
		"no schedule":    {"other", "--", "true"},
		"-- COMMAND":     {"late", "true"},
		"--lease":        {"late", "--lease", "0s", "--", "true"},
		"--period":       {"other", "--period", " ", "--", "true"},
		"control":        {"other", "--period", "a\tb", "--", "true"},
		"has a slash":    {"other", "--period", "../p", "--output", "{period}.csv", "--", "true"},
		"only dots":      {"other", "--period", "..", "--output", "{period}/out.csv", "--", "true"},
		"ordinary file":  {"late", "--output", ".", "--", "true"},
		"no folder":      {"late", "--output", "absent/out.csv", "--", "true"},
		"placeholder":    {"late", "--output", "{date}.csv", "--", "true"},
		"from 1 to 255":  {"late", "--fatal-exit-code", "0", "--", "true"},
		"none of the ot": {"late", "--period", "2025-10-23", "--at", "1761256500", "--", "true"},
	} {
		s.run(append([]string{"job", "run"}, args...)...).expect(2, want)
	}
	s.expectLedger("2025-10-23 done 1")
}

func TestJobExitCodesPassThrough(t *testing.T) {
	s := newRunnerSite(t)
	s.job("exit 3").wait().expect(3)
	s.job("kill -KILL $$").wait().expect(137)
	s.run("job", "run", "report", "--period", "p", "--", "./absent").expect(127, "cannot start")
	s.run("job", "run", "report", "--period", "p", "--", "./dispatcher.yaml").expect(126, "cannot start")
	s.expectLedger("p failed 4")

	s.job("exit 65", "--fatal-exit-code", "65").wait().expect(65)
	s.job("true", "--fatal-exit-code", "65").wait().expect(65, "job rerun")
	s.job("true").wait().expect(1, "job rerun")
	s.expectLedger("p failed 5")
}

func TestJobGetsEverySignal(t *testing.T) {
	s := newRunnerSite(t)
	p := s.job(`n=0; trap 'n=$((n+1)); echo "term $n"' TERM; echo started; while :; do sleep 0.05; done`)
	p.await("started")
	for n := range 4 {
		p.signal(syscall.SIGTERM).await(fmt.Sprint("term ", n+1))
	}
	p.signal(syscall.SIGUSR1).wait().expect(128 + int(syscall.SIGUSR1))
	s.expectLedger("p failed 1")
}

func TestJobTimeoutStopsTheWholeGroup(t *testing.T) {
	s := newRunnerSite(t)
	p := s.job(`trap 'exit 0' TERM; `+withGrandchild, "--timeout", "1s", "--output", "out.csv")
	p.wait().expect(124, "timeout")
	s.awaitEnd(p.await(`pid (\d+)`))
	s.expectLedger("p failed 1")
	if s.files() != "" {
		t.Fatalf("left %s", s.files())
	}
}

func TestKilledRunnerLeavesNothingAndItsReplacementDoesTheWork(t *testing.T) {
	s := newRunnerSite(t)
	first := s.job(withGrandchild, "--lease", "3s", "--output", "orders-{period}.csv")
	pid := first.await(`pid (\d+)`)
	s.awaitSupervision()
	first.signal(syscall.SIGKILL)
	s.awaitEnd(pid)
	s.Until("the temporary files to go", func() bool { return s.files() == "" })

	s.job("echo whole", "--output", "orders-{period}.csv").wait().expect(0)
	s.expectLedger("p done 2")
	if content, _ := os.ReadFile(filepath.Join(s.Dir, "orders-p.csv")); string(content) != "whole\n" || s.files() != "orders-p.csv" {
		t.Fatalf("wrote %q, left %s", content, s.files())
	}
}

func TestFrozenRunnersCommandDoesNotOutliveTheLease(t *testing.T) {
	s := newRunnerSite(t)
	p := s.job(withGrandchild, "--lease", "3s")
	pid := p.await(`pid (\d+)`)
	s.awaitSupervision()
	p.freeze()
	s.awaitEnd(pid)
	p.signal(syscall.SIGCONT).wait().expect(75, "lease")
}

func TestSecondRunLeavesAHolderThatRenews(t *testing.T) {
	s := newRunnerSite(t)
	owner := s.job(untilReleased, "--lease", "4s")
	owner.await("started")
	s.job("exit 9").wait().expect(0, "renewed")
	s.expectLedger("p claimed 1")
	s.write("release", "")
	owner.wait().expect(0)
	s.expectLedger("p done 1")
}

func TestReplacementOutwaitsAHolderThatIsShuttingDown(t *testing.T) {
	s := newRunnerSite(t)
	owner := s.job(`trap 'echo draining >&2' TERM; `+untilReleased+"exit 143", "--lease", "4s")
	owner.await("started")
	owner.signal(syscall.SIGTERM).await("draining")
	awaitRenewal := func() {
		const leaseEnd = `SELECT lease_until::text FROM outbox.job_runs`
		before := s.sql(leaseEnd)
		s.Until("a renewal", func() bool { return s.sql(leaseEnd) != before })
	}
	awaitRenewal()
	replacement := s.job("true")
	replacement.await("watching")
	awaitRenewal()
	awaitRenewal()
	s.write("release", "")
	owner.wait().expect(143)
	replacement.wait().expect(0)
	s.expectLedger("p done 2")
}

func TestWatcherActsOnHowTheHolderEnds(t *testing.T) {
	for name, c := range map[string]struct {
		end, ledger string
		code        int
	}{
		"done":          {`finish_run('report', 'p', 1, 5)`, "p done 1 5", 0},
		"failed":        {`fail_run('report', 'p', 1, 'broke', true)`, "p done 2", 0},
		"not retryable": {`fail_run('report', 'p', 1, 'broke', false)`, "p failed 1", 1},
		"interrupted":   {"", "p claimed 1", 143},
	} {
		t.Run(name, func(t *testing.T) {
			s := newRunnerSite(t)
			s.Exec(`SELECT outbox.claim_run('report', 'p', '1 hour')`)
			p := s.job("true")
			if p.await("watching"); c.end == "" {
				p.signal(syscall.SIGTERM)
			} else {
				s.Exec("SELECT outbox." + c.end)
			}
			p.wait().expect(c.code)
			s.expectLedger(c.ledger)
		})
	}
}

const takeOver = `SELECT outbox.fail_run('report', 'p', 1, 'taken', true); SELECT outbox.claim_run('report', 'p', '1 hour')`

func TestLostLeaseStopsTheGroup(t *testing.T) {
	s := newRunnerSite(t)
	p := s.job(`trap '' TERM; `+withGrandchild, "--lease", "4s")
	pid := p.await(`pid (\d+)`)
	s.sql(takeOver)
	p.wait().expect(75, "lease")
	s.awaitEnd(pid)
	s.expectLedger("p claimed 2")
}

func TestOutputIsNotPublishedWithoutTheLease(t *testing.T) {
	s := newRunnerSite(t)
	p := s.job(untilReleased+"rm release; echo stale", "--lease", "1h", "--output", "out.csv")
	p.await("started")
	s.sql(takeOver)
	s.write("release", "")
	if p.wait().expect(75); s.files() != "" {
		t.Fatalf("left %s", s.files())
	}
}
