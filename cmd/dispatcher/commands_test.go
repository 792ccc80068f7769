package main

import (
	"fmt"
	"net"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
	"github.com/outbox-dispatcher/dispatcher/internal/ops"
	"github.com/outbox-dispatcher/dispatcher/migrations"
)

// oneLine checks that a failure was explained in a single line.
func (r result) oneLine() result {
	r.t.Helper()
	if strings.Count(r.Stderr, "\n") != 1 || !strings.HasPrefix(r.Stderr, "dispatcher: ") {
		r.t.Errorf("wanted one line: %s", r)
	}
	return r
}

func TestVersionIsPrinted(t *testing.T) {
	t.Parallel()
	if r := newShell(t).ok("--version"); !regexp.MustCompile(`^dispatcher \S+\n$`).MatchString(r.Stdout) {
		t.Error(r)
	}
}

func TestEveryCommandsHelpHasAnExample(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		help := s.ok(append(strings.Fields(cmd.CommandPath())[1:], "--help")...).Stdout
		if _, examples, _ := strings.Cut(help, "\nExamples:\n"); !cmd.HasSubCommands() && !cmd.Hidden && !strings.Contains(examples, cmd.Name()) {
			t.Errorf("%s has no example:\n%s", cmd.CommandPath(), help)
		}
		for _, sub := range cmd.Commands() {
			visit(sub)
		}
	}
	visit(new(cli).root())
	s.ok("--help").expect(0, "Examples:")
}

func TestWrongCallExitsTwo(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.run("stauts").expect(2, "status")
	s.run("run", "--drian").expect(2, "--drian", "dispatcher run --help")
	s.run("run", "--log-level", "loud").expect(2, "debug, info")
	s.run("run").expect(2, "DATABASE_URL").oneLine()
}

func TestMigrateCanBeRepeated(t *testing.T) {
	t.Parallel()
	s := newShell(t, "DATABASE_URL="+pgtest.Database(t))
	s.run("status").expect(1, "dispatcher migrate").oneLine()
	s.ok("migrate").expect(0, fmt.Sprintf("(%d migrations applied)", migrations.Latest()))
	s.ok("migrate").expect(0, "(0 migrations applied)")
	s.ok("check")
}

func TestPrintedMigrationMakesAWorkingSchema(t *testing.T) {
	t.Parallel()
	url, s := pgtest.Database(t), newShell(t)
	script := s.write("outbox.sql", s.ok("migrate", "--print").Stdout)
	s.spawn(pgtest.Psql(t), "-Xq", "-v", "ON_ERROR_STOP=1", "-f", script, url).wait().expect(0)
	s.Env = append(s.Env, "DATABASE_URL="+url)
	s.ok("check")
	s.ok("migrate").expect(0, "(0 migrations applied)")
}

func TestCheckNamesWhatIsServed(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.ok("check").expect(0, "billing (stripe)", "crm (webhook)", "email (resend)", s.Config.Database.Schema)
	if r := s.ok("check", "--json"); !decode[ops.CheckResult](r).OK {
		t.Error(r)
	}
}

func TestStatusShowsABacklogThatNobodyServes(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.EnqueueMany("k", "emial", apptest.EmailPayload, 2)
	s.Enqueue("bad", apptest.Email, `{}`)
	s.ok("run", "--drain").expect(0, "emial")
	s.ok("status").expect(0, "emial", "nobody serves it")
	type backlog struct{ Pending, Failed int }
	backlogs := map[string]backlog{}
	for _, l := range decode[struct {
		Destinations []struct {
			Destination string
			backlog
		}
	}](s.ok("status", "--json")).Destinations {
		backlogs[l.Destination] = l.backlog
	}
	if backlogs["emial"] != (backlog{Pending: 2}) || backlogs[apptest.Email] != (backlog{Failed: 1}) {
		t.Errorf("the status is %+v", backlogs)
	}
}

func TestReconcileAdoptsAChargeAndSendsNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	id := s.Stripe.Seed(fakestripe.Intent{BillingKey: "paid", Customer: "cus_1", Amount: 1999})
	s.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, created_at)
		SELECT unnest('{paid,missing}'::text[]), 'billing', $1::text::json, now() - interval '2 days'`, apptest.ChargePayload)
	r := s.ok("reconcile", "--json")
	if sum := decode[ops.ReconcileResult](r).Destinations[0]; sum.Sent != 1 || sum.Permitted != 1 {
		t.Error(r)
	}
	if row := s.Row("paid"); row.State != dedupe.StateSent || row.ProviderID != id || s.Stripe.Count(fakestripe.OpCreate) != 0 {
		t.Errorf("the row is %+v after %d creates", row, s.Stripe.Count(fakestripe.OpCreate))
	}
	s.ok("reconcile").expect(0, "LOOKED AT", apptest.Billing)
}

func TestBadConfigurationExitsTwoWithItsLine(t *testing.T) {
	t.Parallel()
	s := newShell(t, "DATABASE_URL=postgres://"+tripwire(t)+"/app")
	s.write("bad.yaml", "destinations:\n  billing:\n    type: stripe\n    api_key: "+apptest.StripeKey+"\n    timeuot: 3s\n")
	for _, command := range []string{"run", "check", "migrate", "status", "reconcile"} {
		s.run(command, "--config", "bad.yaml").expect(2, "bad.yaml:5:", "timeuot", "timeout").oneLine()
	}
	s.run("run", "--config", "missing.yaml").expect(2, "missing.yaml").oneLine()
}

func TestFilesSavedOnWindowsWork(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	asSaved := func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", " \r\n") }
	s.write("dispatcher.yaml", asSaved(strings.NewReplacer(
		"api_key: "+apptest.StripeKey, "api_key_file: "+s.write("stripe", asSaved(apptest.StripeKey+"\n")),
		"api_key: "+apptest.ResendKey, "api_key_file: "+s.write("resend", asSaved(apptest.ResendKey+"\n")),
		"secret: "+apptest.WebhookSecret, "secret_file: "+s.write("crm", asSaved(apptest.WebhookSecret+"\n")),
	).Replace(s.configText())))
	s.sql(insertOneOfEach)
	s.ok("run", "--drain")
	s.sentOneOfEach()
}

func TestUnreachableDatabaseGivesOneLineWithoutThePassword(t *testing.T) {
	t.Parallel()
	// Holding the port keeps any other server from turning up on it.
	dead, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer dead.Close()
	go func() {
		for conn, err := dead.Accept(); err == nil; conn, err = dead.Accept() {
			_ = conn.Close()
		}
	}()
	s := newShell(t, "DATABASE_URL=postgres://app:open-sesame@"+dead.Addr().String()+"/app")
	for _, command := range []string{"run", "run --migrate", "check", "check --json", "migrate", "status", "reconcile"} {
		r := s.run(strings.Fields(command)...).expect(1, "cannot reach the database", dead.Addr().String()).oneLine()
		if strings.Contains(r.Stdout+r.Stderr, "open-sesame") {
			t.Errorf("the password was printed: %s", r)
		}
	}
}

func TestOutdatedSchemaGivesOneLine(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.Exec(`DELETE FROM outbox.migrations WHERE version_id > 1`)
	for _, command := range []string{"run", "check", "status", "reconcile"} {
		s.run(command).expect(1, "at version 1", "dispatcher migrate").oneLine()
	}
}
