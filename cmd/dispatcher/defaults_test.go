package main

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
)

// setDatabaseDefaults changes the defaults of later sessions, each written as "name = value".
func setDatabaseDefaults(s *site, settings ...string) {
	s.T.Helper()
	database := apptest.Value[string](s.Rig, `SELECT current_database()`)
	for _, setting := range settings {
		s.Exec("ALTER DATABASE " + database + " SET " + setting)
	}
}

// applicationSession has the database's defaults, which the rig's own connections override.
func applicationSession(s *site) *pgx.Conn {
	s.T.Helper()
	conn, err := pgx.Connect(s.T.Context(), s.Config.Database.URL.Reveal())
	s.Must(err)
	s.T.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

func execInSession(s *site, conn *pgx.Conn, sql string) {
	s.T.Helper()
	_, err := conn.Exec(s.T.Context(), sql)
	s.Must(err)
}

func TestFourDaemonsStartTogetherOnASerializableDatabase(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{DatabaseURL: pgtest.Database(t)})
	s.ok("run", "--drain")
	setDatabaseDefaults(s, "default_transaction_isolation = serializable")

	// The lock makes the starts overlap: each takes its snapshot, and then waits to write its settings.
	gate := applicationSession(s)
	execInSession(s, gate, `BEGIN; UPDATE outbox.lanes SET type = type`)
	daemons := []*process{s.start("run"), s.start("run"), s.start("run"), s.start("run")}
	s.Until("the daemons have come to the lock, or passed it", func() bool {
		arrived := apptest.Value[int](s.Rig, `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`)
		for _, d := range daemons {
			if !d.running() || strings.Contains(d.output(), "msg=started") {
				arrived++
			}
		}
		return arrived >= len(daemons)
	})
	execInSession(s, gate, `COMMIT`)
	for _, d := range daemons {
		d.url()
	}

	// Two producers overlap with each other, and with the daemons' work on what came before.
	const rounds = 10
	producers := []*pgx.Conn{gate, applicationSession(s)}
	for round := range rounds {
		for i, producer := range producers {
			execInSession(s, producer, fmt.Sprintf(`BEGIN;
				SELECT outbox.enqueue('hook/%[1]d/%[2]d', 'crm', '{}', ordering_key => 'one'), outbox.enqueue('charge/%[1]d/%[2]d', 'billing', '%[3]s')`,
				round, i, apptest.ChargePayload))
		}
		s.AwaitCount(dedupe.StateSent, 4*round)
		for _, producer := range producers {
			execInSession(s, producer, `COMMIT`)
		}
	}
	s.AwaitCount(dedupe.StateSent, 4*rounds)
	if hooks := s.Receiver.Stats().Requests; hooks != 2*rounds {
		t.Errorf("%d webhooks arrived, want %d", hooks, 2*rounds)
	}
	for _, d := range daemons {
		if strings.Contains(d.output(), "SQLSTATE 40001") {
			t.Errorf("a statement could not be serialized:\n%s", d.output())
		}
	}
}

func TestEverythingWorksWithTheDefaultsThatAnApplicationChose(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{DatabaseURL: pgtest.Database(t), Unmigrated: true})
	setDatabaseDefaults(s, "default_transaction_isolation = 'repeatable read'", "statement_timeout = '20s'", "lock_timeout = '1ms'",
		"idle_in_transaction_session_timeout = '1ms'", "search_path = ''", "DateStyle = 'German, DMY'", "IntervalStyle = sql_standard",
		"TimeZone = 'Pacific/Chatham'", "bytea_output = escape", "standard_conforming_strings = off", "client_encoding = SJIS",
		"extra_float_digits = -15", "array_nulls = off", "transform_null_equals = on", "quote_all_identifiers = on")
	s.ok("migrate")
	// This fails a write that a timeout could cut short, or that hides the application's time zone from its triggers.
	s.Exec(`
		CREATE FUNCTION public.watch() RETURNS trigger LANGUAGE plpgsql AS $$
		DECLARE seen text := concat_ws(' ', current_setting('transaction_isolation'), current_setting('statement_timeout'),
		                               current_setting('idle_in_transaction_session_timeout'), current_setting('TimeZone'));
		BEGIN
			IF seen <> 'read committed 0 0 Pacific/Chatham' THEN RAISE 'the settings are %', seen; END IF;
			RETURN NULL;
		END $$;
		CREATE TRIGGER watch AFTER INSERT OR UPDATE ON outbox.messages FOR EACH ROW EXECUTE FUNCTION public.watch()`)

	s.Stdin = `{"dedupe_key": "hook\\é", "destination": "crm", "payload": {"name": "Zoë"}, "send_after": "2020-02-03T04:05:06Z"}
		{"dedupe_key": "mail", "destination": "email", "payload": ` + apptest.EmailPayload + `}
		{"dedupe_key": "charge", "destination": "billing", "payload": ` + apptest.ChargePayload + `}
		{"dedupe_key": "unwanted", "destination": "crm", "payload": {}}`
	s.ok("enqueue")
	s.ok("cancel", "unwanted")
	s.ok("run", "--drain")
	if sent := s.Count(dedupe.StateSent); sent != 3 || s.Stripe.Effects("charge") != 1 {
		t.Errorf("%d were sent, with %d charges", sent, s.Stripe.Effects("charge"))
	}
	s.ok("show", `hook\é`, "--json").expect(0, "Zoë", `"send_after": "2020-02-03T04:05:06Z"`)
	s.ok("list", "--key", `hook\*`, "--since", "1h").expect(0, `hook\é`)
	s.ok("status")
	s.ok("check")
	s.ok("endpoint", "add", s.ReceiverURL+"/path?a=b")
	s.ok("job", "run", "sales", "--period", "s", "--", "true")
	s.ok("job", "rerun", "sales", "s", "--reason", "again")
}
