package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
)

const jobExamples = "../../examples/jobs"

// installJobExamples builds the Go examples, and puts the other files beside them.
var installJobExamples = sync.OnceValues(func() ([]byte, error) {
	folder := filepath.Join(binDir, "job-examples")
	if err := os.CopyFS(folder, os.DirFS(jobExamples)); err != nil {
		return nil, err
	}
	return exec.CommandContext(context.Background(), "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", folder, jobExamples).CombinedOutput()
})

// The triggers let a test stop a job just after it has written its row for number 3.
const jobExampleData = `
	INSERT INTO accounts SELECT n, n || '@acme.test', 'cus_' || n, 'pm_' || n, n * 100 FROM generate_series(0, 4) n;
	INSERT INTO orders
	SELECT id, account, id * 10, date_trunc('week', now(), 'UTC') - ago::interval, now() - changed::interval
	FROM (VALUES (1, 1, '168h', '1h'), (2, 1, '1s', '1h'), (3, 3, '72h', '1h'), (4, 3, '169h', '2h'), (5, 4, '0', '0')) o (id, account, ago, changed);
	CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(3); RETURN NULL; END';
	CREATE TRIGGER gate AFTER INSERT ON outbox.messages FOR EACH ROW WHEN (NEW.dedupe_key LIKE '%/3') EXECUTE FUNCTION gate();
	CREATE TRIGGER gate AFTER INSERT ON order_facts FOR EACH ROW WHEN (NEW.order_id = 3) EXECUTE FUNCTION gate()`

const jobExampleResult = `
	SELECT replace(replace(line, to_char(now() AT TIME ZONE 'UTC' - interval '1 month', 'YYYY-MM'), 'MONTH'),
	               to_char(now() AT TIME ZONE 'UTC' - interval '7 days', 'IYYY-"W"IW'), 'WEEK')
	FROM (SELECT concat_ws(' ', dedupe_key, destination, payload::jsonb) FROM outbox.messages WHERE state = 'pending'
	      UNION ALL SELECT concat_ws(' ', 'invoice', period, account_id, cents) FROM invoices
	      UNION ALL SELECT concat_ws(' ', 'fact', order_id, cents) FROM order_facts
	      UNION ALL SELECT concat_ws(' ', 'run', period, state, records_processed) FROM outbox.job_runs) lines (line)
	ORDER BY line COLLATE "C"`

func exampleCharge(n string) string {
	return strings.ReplaceAll(`monthly-billing/MONTH/# billing {"amount": #00, "currency": "usd", "customer": "cus_#", "payment_method": "pm_#"}`, "#", n)
}

var jobExampleCases = map[string][]string{
	"monthly-billing": {
		"invoice MONTH 1 100", "invoice MONTH 2 200", "invoice MONTH 3 300", "invoice MONTH 4 400",
		exampleCharge("1"), exampleCharge("2"), exampleCharge("3"), exampleCharge("4"), "run MONTH done 4",
	},
	"weekly-digest": {
		"run WEEK done 2",
		`weekly-digest/WEEK/1 email {"to": "1@acme.test", "text": "Orders placed: 2", "subject": "Your week"}`,
		`weekly-digest/WEEK/3 email {"to": "3@acme.test", "text": "Orders placed: 1", "subject": "Your week"}`,
	},
	"order-facts": {"fact 1 10", "fact 2 20", "fact 3 30", "fact 4 40"},
}

func TestExampleJobsLeaveWhatOneCleanRunLeaves(t *testing.T) {
	t.Parallel()
	crontab, err := os.ReadFile(jobExamples + "/crontab")
	if err != nil {
		t.Fatal(err)
	}
	for name := range jobExampleCases {
		lines := regexp.MustCompile(`(?m)^[\d*]\S* \S+ \S+ \S+ \S+ +(.*`+name+`.*)$`).FindAllStringSubmatch(string(crontab), -1)
		if len(lines) != 2 {
			t.Fatalf("the crontab has %d lines for %s, want one in SQL and one in Go", len(lines), name)
		}
		for i, language := range []string{"SQL", "Go"} {
			t.Run(name+" in "+language, func(t *testing.T) {
				t.Parallel()
				checkExampleJob(t, name, lines[i][1])
			})
		}
	}
}

func checkExampleJob(t *testing.T, name, line string) {
	if output, err := installJobExamples(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	clean, database, folder := jobExampleCases[name], pgtest.Database(t), filepath.Join(binDir, "job-examples")
	s := newSite(t, apptest.Options{DatabaseURL: database})
	s.Env = append(s.Env, "DATABASE_URL="+database, "JOBS="+folder, "DISPATCHER_CONFIG="+folder+"/dispatcher.yaml",
		"PATH="+filepath.Dir(binary(t))+":"+os.Getenv("PATH"))
	db, err := pgx.Connect(t.Context(), database)
	s.Must(err)
	defer func() { _ = db.Close(context.Background()) }()
	do := func(sql string) {
		t.Helper()
		_, err := db.Exec(t.Context(), sql)
		s.Must(err)
	}
	schema, err := os.ReadFile(folder + "/schema.sql")
	s.Must(err)
	do(string(schema) + jobExampleData)

	// Cron starts a job after its scheduled time, but this test may run earlier in the month or week.
	line = strings.Replace(line, " -- ", ` --period "$PERIOD" -- `, 1)
	period := `'1 month', 'YYYY-MM'`
	if name == "weekly-digest" {
		period = `'7 days', 'IYYY-"W"IW'`
	}
	s.Env = append(s.Env, "PERIOD="+apptest.Value[string](s.Rig, `SELECT to_char(now() AT TIME ZONE 'UTC' - interval `+period+`)`))
	start := func() *process { return s.spawn("sh", "-c", line) }
	expect := func(scenario string, want []string) {
		t.Helper()
		rows, _ := db.Query(t.Context(), jobExampleResult)
		got, err := pgx.CollectRows(rows, pgx.RowTo[string])
		if s.Must(err); !slices.Equal(got, want) {
			t.Fatalf("%s left:\n%s\nwant:\n%s", scenario, strings.Join(got, "\n"), strings.Join(want, "\n"))
		}
	}
	reset := func() {
		do(`DELETE FROM outbox.messages; DELETE FROM outbox.job_runs; DELETE FROM outbox.job_watermarks;
			DELETE FROM invoices; DELETE FROM order_facts`)
	}

	reset()
	start().wait().expect(0)
	expect("one run", clean)
	start().wait().expect(0)
	expect("two runs", clean)

	reset()
	var all []*process
	for range 10 {
		all = append(all, start())
	}
	for _, p := range all {
		p.wait().expect(0)
	}
	expect("ten at once", clean)

	reset()
	do(`SELECT pg_advisory_lock(3)`)
	doomed := start()
	s.Until("the job to be midway", func() bool {
		return apptest.Value[bool](s.Rig, `
			SELECT EXISTS (SELECT FROM pg_locks l JOIN pg_database d ON d.oid = l.database
			               WHERE locktype = 'advisory' AND NOT granted AND datname = current_database())`)
	})
	doomed.signal(syscall.SIGKILL).wait()
	do(`SELECT pg_advisory_unlock(3); UPDATE outbox.job_runs SET lease_until = now() WHERE state = 'claimed'`)
	start().wait().expect(0)
	expect("a kill and a rerun", clean)

	if strings.HasPrefix(line, "psql") && name != "order-facts" {
		reset()
		s.spawn("sh", "-c", `dispatcher job run `+name+` --period "$PERIOD" -- `+line).wait().expect(0)
		expect("a run under the runner's claim", clean)
	}

	if name == "order-facts" {
		// Order 1 changed and has settled. Order 2 is behind the watermark, so it is not read again.
		do(`UPDATE orders SET cents = 11, updated_at = now() - interval '30 minutes' WHERE id = 1; UPDATE orders SET cents = 0 WHERE id = 2`)
		start().wait().expect(0)
		expect("a change", append([]string{"fact 1 11"}, clean[1:]...))
	}
}
