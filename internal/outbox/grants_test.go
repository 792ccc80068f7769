package outbox_test

import (
	"strings"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/migrations"
)

func TestProducerAndDaemonRolesDoTheirWorkAndNoMore(t *testing.T) {
	r := newRig(t)
	producer, daemon := r.As(migrations.Producer), r.As(migrations.Dispatcher)
	r.Stripe.SetFaults(func(c fakestripe.Call) fakestripe.Fault {
		return fakestripe.Fault{Kind: map[bool]fakestripe.Kind{true: fakestripe.DropAfter}[c.N == 1]}
	})
	producer.Enqueue("bill", apptest.Billing, apptest.ChargePayload)
	producer.Exec(`SELECT outbox.enqueue('hook' || i, 'crm', '1', ordering_key => 'o') FROM generate_series(1, 3) i`)
	producer.Exec(`SELECT outbox.enqueue('late', 'crm', '1', send_after => 'infinity', send_before => now())`)
	producer.Exec(`SELECT outbox.cancel('hook2')`)
	d := daemon.Start()
	producer.AwaitCount(dedupe.StateSent, 3)
	producer.AwaitCount(dedupe.StateCancelled, 2)
	if n := apptest.Value[int](producer, `SELECT count(*) FROM outbox.attempts`); n != 4 || strings.Contains(d.Log(), "permission") {
		t.Errorf("the producer sees %d attempts; the log is\n%s", n, d.Log())
	}
	if _, page := r.Get(d.URL + "/metrics"); !strings.Contains(page, "dispatcher_database_up 1") {
		t.Error("the daemon's role cannot read what a scrape needs")
	}

	for _, sql := range []string{
		`UPDATE outbox.messages SET state = 'sent', sent_at = now()`,
		`INSERT INTO outbox.messages (dedupe_key, destination, payload, state, sent_at) VALUES ('k', 'crm', '1', 'sent', now())`,
		`INSERT INTO outbox.messages (dedupe_key, destination, payload, created_at) VALUES ('k', 'crm', '1', now())`,
		`SELECT outbox.resolve('bill', 'sent', 'because', NULL, NULL)`, `SELECT outbox.claim(1, '{}')`,
		`DELETE FROM outbox.messages`, `DELETE FROM outbox.queue`,
	} {
		refused(producer, "permission denied", sql)
	}
	refused(daemon, "permission denied", `DELETE FROM outbox.messages`)
	refused(daemon, "permission denied", `CREATE TABLE outbox.mine ()`)
	if err := producer.Store.CheckGrants(t.Context()); err == nil || !strings.Contains(err.Error(), "--grant dispatcher=") {
		t.Errorf("a producer's role should not pass for the daemon's: %v", err)
	}
}

func TestFunctionsThatRunAsTheirOwnerFixTheirSearchPath(t *testing.T) {
	r := newRig(t)
	const definers = `SELECT coalesce(array_agg(proname::text), '{}') FROM pg_proc WHERE pronamespace = 'outbox'::regnamespace AND prosecdef`
	loose := apptest.Value[[]string](r, definers+` AND NOT coalesce('search_path=pg_catalog, pg_temp' = ANY (proconfig), false)`)
	if len(loose) > 0 || len(apptest.Value[[]string](r, definers)) == 0 {
		t.Errorf("these do not: %v", loose)
	}
}

func TestGrantRefusesPublicAndUnknownKinds(t *testing.T) {
	for _, text := range []string{"producer=PUBLIC", "admin=ana", "producer", "producer=$migration$"} {
		if _, err := migrations.ParseGrant(text); err == nil {
			t.Errorf("%s was accepted", text)
		}
	}
}
