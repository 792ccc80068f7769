package main

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
	"github.com/outbox-dispatcher/dispatcher/internal/ops"
)

// loginWithGrant makes a role of one kind. It returns the role's name, and a shell that connects as it.
func (s *site) loginWithGrant(kind string) (string, *shell) {
	s.T.Helper()
	role, address := s.Role()
	s.ok("migrate", "--grant", kind+"="+role)
	config := strings.Replace(s.configText(), s.Config.Database.URL.Reveal(), address, 1)
	return role, newShell(s.T, "DISPATCHER_CONFIG="+s.write(role+".yaml", config))
}

// wantSoundSchema fails unless check has nothing to say about the schema. A test's
// server has fsync off, which is a warning about the database.
func (s *shell) wantSoundSchema() {
	s.t.Helper()
	for _, check := range decode[ops.CheckResult](s.ok("check", "--json")).Checks {
		if check.Grade != ops.Passed && check.Name != "database" {
			s.t.Errorf("check says: %s %s: %s", check.Grade, check.Name, check.Detail)
		}
	}
}

func TestMessagesAreDeliveredAndErasedUnderAPublicationOfAllTables(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{DatabaseURL: pgtest.Database(t), Unmigrated: true})
	s.Exec(`CREATE PUBLICATION everything FOR ALL TABLES`)
	s.ok("migrate")
	s.Enqueue("mail", apptest.Email, apptest.EmailPayload)
	s.start("run")
	s.Await("mail", dedupe.StateSent)
	s.ok("erase", "mail")
	s.Exec(`DELETE FROM outbox.job_duplicates`)

	s.Exec(`ALTER TABLE outbox.wake REPLICA IDENTITY DEFAULT`)
	s.run("check").expect(1, "outbox.wake has no replica identity", "cannot take up a wake", "run: dispatcher migrate")
	// Change data capture often asks for this. PostgreSQL 18 then refuses to update the table.
	s.Exec(`ALTER TABLE outbox.lanes REPLICA IDENTITY FULL`)
	s.ok("migrate").expect(0, "Mended: the table outbox.wake")
	s.wantSoundSchema()
	if n := len(s.Resend.Emails()); n != 1 {
		t.Errorf("%d emails were sent", n)
	}
}

func TestCheckNamesASequenceThatIsBehindAndMigrateAdvancesIt(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	_, daemon := s.loginWithGrant("dispatcher")
	s.EnqueueMany("old", apptest.CRM, "1", 5)
	s.ok("job", "run", "nightly", "--period", "p", "--", "true")
	for _, table := range []string{"messages", "job_history", "migrations"} {
		s.Exec(`ALTER SEQUENCE outbox.` + table + `_id_seq RESTART`)
	}

	daemon.run("check").expect(1, "messages_id_seq is behind", "job_history_id_seq is behind", "migrations_id_seq is behind", "run: dispatcher migrate")
	daemon.ok("migrate").expect(0, "Warning: the sequence")
	s.ok("migrate").expect(0, "Mended: the sequence")
	s.Enqueue("new", apptest.CRM, "1")
	if id := apptest.Value[int](s.Rig, `SELECT id FROM outbox.messages WHERE dedupe_key = 'new'`); id != 6 {
		t.Errorf("the next message has the id %d, want 6", id)
	}
	daemon.wantSoundSchema()
}

func TestMigrateTakesFunctionsFromPublicAfterARestoreWithoutGrants(t *testing.T) {
	t.Parallel()
	source := newSite(t, apptest.Options{DatabaseURL: pgtest.Database(t)})
	source.Exec(`INSERT INTO outbox.endpoints (id, url) VALUES ('ep_acme', 'https://acme.test/')`)
	source.Exec(`CREATE FUNCTION outbox.retry(own integer) RETURNS integer RETURN own`)
	s := newSite(t, apptest.Options{DatabaseURL: pgtest.Database(t), Unmigrated: true})
	dump := filepath.Join(s.Dir, "dump")
	tools := filepath.Dir(pgtest.Psql(t))
	s.spawn(filepath.Join(tools, "pg_dump"), "--format=custom", "--file", dump, source.Config.Database.URL.Reveal()).wait().expect(0)
	s.spawn(filepath.Join(tools, "pg_restore"), "--no-acl", "--no-owner", "--dbname", s.Config.Database.URL.Reveal(), dump).wait().expect(0)

	noticed := s.ok("check")
	receiver, _ := s.loginWithGrant("receiver")
	callable := s.sql(fmt.Sprintf(`
		SELECT string_agg(oid::regprocedure::text, ' ' ORDER BY proname) FROM pg_proc
		WHERE pronamespace = 'outbox'::regnamespace AND has_function_privilege('%s', oid, 'EXECUTE')`, receiver))
	if want := "outbox.prune_inbox(interval) outbox.receive(text,text) outbox.retry(integer)"; callable != want {
		t.Errorf("a receiver may run %.300s, want only its own and the application's: %s", callable, want)
	}
	if noticed.expect(0, "PUBLIC may run", "run: dispatcher migrate"); strings.Contains(noticed.Stdout, "differs") {
		t.Errorf("a restore changes no routine: %s", noticed)
	}
	s.wantSoundSchema()
}

func TestPrintedScriptSurvivesAToolThatNumbersItsPlaceholders(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{Unmigrated: true})
	// This is what knex.raw does to a script with no bindings.
	var rewritten strings.Builder
	for i, part := range strings.Split(s.ok("migrate", "--print").Stdout, "?") {
		if i > 0 {
			say(&rewritten, "$%d", i)
		}
		rewritten.WriteString(part)
	}
	s.spawn(pgtest.Psql(t), "-Xq", "-v", "ON_ERROR_STOP=1", "-f", s.write("outbox.sql", rewritten.String()), s.Config.Database.URL.Reveal()).wait().expect(0)
	s.Exec(`INSERT INTO outbox.endpoints (id, url) VALUES ('ep_acme', 'https://acme.test/hooks?team=7')`)
	s.wantSoundSchema()
}

func TestCheckNamesADamagedRoutineAndMigratePutsItRight(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	_, daemon := s.loginWithGrant("dispatcher")
	s.Exec(`DO $$ BEGIN EXECUTE replace(pg_get_functiondef('outbox.url_fault'::regproc), '?', '$1'); END $$`)

	daemon.ok("check").expect(0, "warning", ".url_fault(text) differs", "run: dispatcher migrate")
	daemon.start("run").await(`check the set-up.*url_fault`)
	s.ok("migrate").expect(0, "Mended: the function")
	s.Exec(`INSERT INTO outbox.endpoints (id, url) VALUES ('ep_acme', 'https://acme.test/hooks?team=7')`)
	daemon.wantSoundSchema()
}
