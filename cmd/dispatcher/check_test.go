package main

import (
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/ops"
	"github.com/outbox-dispatcher/dispatcher/migrations"
)

const trialPassed = "a trial message was inserted, claimed and recorded"

// everyRow is the text of all rows in the schema.
func (s *site) everyRow() string {
	s.T.Helper()
	return apptest.Value[string](s.Rig, `
		SELECT string_agg(query_to_xml(format('SELECT t::text FROM %I.%I t', schemaname, tablename), true, true, '')::text, '' ORDER BY tablename)
		FROM pg_tables WHERE schemaname = $1`, s.Store.Schema())
}

func TestCheckTriesADeliveryPastAnApplicationsLocksAndLeavesNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	_, daemon := s.loginWithGrant("dispatcher")
	s.Exec(`INSERT INTO outbox.lanes (destination) VALUES ('crm')`)
	s.Exec(`INSERT INTO outbox.notify_rules VALUES ('message.sent', 'crm', '{}')`)
	s.EnqueueMany("hook", apptest.CRM, "1", 3)
	s.Enqueue("mail", apptest.Email, apptest.EmailPayload)
	before := s.everyRow()

	application, err := pgx.Connect(t.Context(), s.Config.Database.URL.Reveal())
	s.Must(err)
	defer func() { _ = application.Close(t.Context()) }()
	hold := func(sql string) {
		_, err := application.Exec(t.Context(), migrations.Rename(sql, s.Store.Schema()))
		s.Must(err)
	}
	hold(`BEGIN; SELECT outbox.enqueue('open', 'crm', '1');
		SELECT FROM outbox.messages FOR UPDATE; SELECT FROM outbox.queue FOR UPDATE; SELECT FROM outbox.lanes FOR UPDATE`)
	daemon.ok("check").expect(0, trialPassed, "as this release expects")
	s.ok("migrate")

	hold(`LOCK outbox.messages`)
	daemon.ok("check").expect(0, "the trial gave way to other work", "compared only in part")
	s.ok("migrate").expect(0, "a table was locked")
	hold(`ROLLBACK`)

	if after := s.everyRow(); after != before {
		t.Errorf("check changed the rows\n%s\nto\n%s", before, after)
	}
}

func TestCheckFailsOnlyWhenRealMessagesWouldStopToo(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	_, daemon := s.loginWithGrant("dispatcher")
	s.Exec(`CREATE FUNCTION outbox.own_rule() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
		IF TG_WHEN = 'BEFORE' THEN RETURN NULL; END IF;
		RAISE 'no order has this key'; END $$`)
	const dropOwn = `DROP TRIGGER own ON outbox.messages`

	for _, c := range []struct {
		change, undo string
		code         int
		says         string
	}{
		{
			`CREATE TRIGGER own AFTER UPDATE ON outbox.messages FOR EACH ROW WHEN (NEW.state = 'sent') EXECUTE FUNCTION outbox.own_rule()`,
			dropOwn, 0, "cannot record a message as sent: ERROR: no order has this key",
		},
		{
			`CREATE CONSTRAINT TRIGGER own AFTER INSERT ON outbox.messages INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION outbox.own_rule()`,
			dropOwn, 0, "no order has this key",
		},
		{
			`CREATE TRIGGER own BEFORE INSERT ON outbox.messages FOR EACH ROW EXECUTE FUNCTION outbox.own_rule()`,
			dropOwn, 0, "cannot insert a message",
		},
		{
			`ALTER TABLE outbox.messages ADD CONSTRAINT own CHECK (destination = 'crm')`,
			`ALTER TABLE outbox.messages DROP CONSTRAINT own`, 0, "of the application's may have stopped",
		},
		// A harmless trigger of the application's excuses no fault of the schema.
		{
			`CREATE TRIGGER own AFTER DELETE ON outbox.messages EXECUTE FUNCTION outbox.own_rule(); ALTER TABLE outbox.messages DISABLE TRIGGER queue_inserted`,
			`ALTER TABLE outbox.messages ENABLE TRIGGER queue_inserted`, 1, "cannot queue a new message: the statement had no effect; as the schema's owner, run: dispatcher migrate",
		},
		{
			`ALTER TABLE outbox.queue ENABLE ROW LEVEL SECURITY`,
			`ALTER TABLE outbox.queue DISABLE ROW LEVEL SECURITY`, 1, "DISABLE ROW LEVEL SECURITY",
		},
		{
			`ALTER TABLE outbox.messages DROP CONSTRAINT messages_dedupe_key_key`,
			`ALTER TABLE outbox.messages ADD UNIQUE (dedupe_key)`, 1, "ADD CONSTRAINT messages_dedupe_key_key UNIQUE (dedupe_key)",
		},
	} {
		s.Exec(c.change)
		if r := daemon.run("check", "--json").expect(c.code, c.says); decode[ops.CheckResult](r).OK != (c.code == 0) {
			t.Errorf("ok disagrees with the exit code: %s", r)
		}
		s.Exec(c.undo)
	}
	daemon.wantSoundSchema()
}
