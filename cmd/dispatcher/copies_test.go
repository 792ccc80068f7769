package main

import (
	"net/http"
	"net/url"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
	"github.com/outbox-dispatcher/dispatcher/internal/ops"
)

const notifyCRM = "notify:\n  - {events: [message.cancelled, message.unknown, endpoint.disabled], destination: crm}\n"

func (s *site) in(environment string) *site {
	s.Env = append(s.Env, "DISPATCHER_ENVIRONMENT="+environment)
	return s
}

// copyOf has PostgreSQL copy a site's database. The new site has fakes of its own, but its
// endpoints still have the original's URLs.
func copyOf(t *testing.T, original *site) *site {
	t.Helper()
	name := func(databaseURL string) string {
		address, err := url.Parse(databaseURL)
		original.Must(err)
		return strings.TrimPrefix(address.Path, "/")
	}
	copyURL := pgtest.Database(t)
	from, to := name(original.Config.Database.URL.Reveal()), name(copyURL)
	admin, err := pgx.Connect(t.Context(), pgtest.URL(t))
	original.Must(err)
	defer admin.Close(t.Context())
	original.Store.Close()
	for _, sql := range []string{"DROP DATABASE " + to, "CREATE DATABASE " + to + " TEMPLATE " + from} {
		_, err := admin.Exec(t.Context(), sql)
		original.Must(err)
	}
	return newSite(t, apptest.Options{DatabaseURL: copyURL, Unmigrated: true})
}

func TestStagingCopySendsNothingToACopiedCustomer(t *testing.T) {
	t.Parallel()
	production := newSite(t, apptest.Options{DatabaseURL: pgtest.Database(t)}).in("production")
	production.configure(notifyCRM)
	production.Exec(`INSERT INTO outbox.endpoints (id, url, secret) VALUES ('ep_customer', $1, $2)`, production.ReceiverURL, apptest.WebhookSecret)
	event := func(s *site, key string) {
		s.Exec(`INSERT INTO outbox.events (dedupe_key, type, data, ordering_key) VALUES ($1, 'invoice.paid', '{}', 'acme')`, key)
	}
	production.Exec(`SELECT outbox.subscribe('app', '{endpoints,billing}')`)
	event(production, "delivered")
	daemon := production.start("run")
	production.Await("delivered#ep_customer", dedupe.StateSent)
	production.run("mark-copy", "--from", "production").expect(2, "an environment of its own")
	production.in("staging").run("mark-copy", "--from", "production").expect(1, `a dispatcher of "production" runs on this database`)
	// The copy is taken with this daemon's heartbeat fresh in it.
	daemon.signal(syscall.SIGKILL).wait()
	event(production, "waiting")
	production.Enqueue("email", apptest.Email, apptest.EmailPayload)
	production.Enqueue("charge", apptest.Billing, apptest.ChargePayload)
	production.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, doubt_since, ordering_key)
		VALUES ('in-doubt', 'billing', $1::text::json, now(), 'acme')`, apptest.ChargePayload)
	production.Enqueue("stray", apptest.Email, apptest.EmailPayload)
	production.Exec(`DELETE FROM outbox.queue WHERE message_id = (SELECT max(id) FROM outbox.messages)`)

	staging := copyOf(t, production).in("staging")
	const why = `the outbox belongs to the environment "production" and this process has "staging"`
	event(staging, "before-marking")
	daemon = staging.start("run")
	address := "http://" + daemon.await(`msg="standing by" listen=(\S+) reason=.*mark-copy --from production`)
	if status, body := staging.Get(address + "/readyz"); status != http.StatusServiceUnavailable || !strings.Contains(body, why) {
		t.Errorf("readiness: %d %s", status, body)
	}
	if _, body := staging.Get(address + "/metrics"); !strings.Contains(body, `dispatcher_needs_attention{kind="environment"} 1`) {
		t.Errorf("metrics:\n%s", body)
	}
	for _, command := range []string{"check", "run --drain", "reconcile", "reconcile --after-restore", "reconcile --since 1d", "endpoint test ep_customer"} {
		staging.run(strings.Fields(command)...).expect(1, why)
	}
	staging.ok("status").expect(0, "Environment: production", "belongs to the environment")
	staging.run("mark-copy", "--from", "prod").expect(1, `"production", not "prod"`)
	staging.ok("mark-copy", "--from", " Production", "--dry-run").
		expect(0, "Would mark", "1 endpoint disabled", "4 pending messages cancelled", "1 message left unknown")
	staging.run("check").expect(1, why)

	staging.ok("mark-copy", "--from", "production").expect(0, "Marked the outbox as staging")
	daemon.url()
	staging.ok("check").expect(0, "staging, marked as a copy of production")
	staging.run("endpoint", "test", "ep_customer").expect(1, "may be a real customer's")
	event(staging, "after-marking")
	staging.Exec(`SELECT outbox.enqueue('own', 'billing', $1::text, ordering_key => 'acme')`, apptest.ChargePayload)
	staging.Await("own", dedupe.StateSent)
	staging.Await("stray", dedupe.StateCancelled)
	staging.Await("in-doubt", dedupe.StateUnknown)

	// Nothing brings an old message back, and marking again spares what is new.
	staging.ok("endpoint", "enable", "ep_customer")
	for _, key := range []string{"delivered#ep_customer", "waiting#ep_customer", "email", "charge"} {
		staging.run("retry", key).expect(1, "came with a copy")
	}
	staging.ok("reconcile", "--after-restore")
	staging.ok("reconcile", "--since", "1d").expect(0, "rows 1,")
	if again := decode[ops.MarkResult](staging.ok("mark-copy", "--from", "production", "--json")); !again.AlreadyMarked || again.Endpoints != 0 {
		t.Errorf("%+v", again)
	}
	daemon.signal(syscall.SIGTERM).wait()
	staging.ok("run", "--drain")

	staging.wantEffects("", 0, 0)
	if n := apptest.Value[int](staging.Rig, `SELECT count(*) FROM outbox.messages WHERE NOT outbox.is_copied(id)`); n != 1 {
		t.Errorf("the copy has %d messages of its own, want 1: neither a notification nor an event for the customer", n)
	}
	if n := apptest.Value[int](staging.Rig, `SELECT count(*) FROM outbox.journal WHERE outbox.is_copied(message_id) AND kind <> 'action'`); n != 0 {
		t.Errorf("%d requests were made for copied messages", n)
	}
	if keys := apptest.Value[string](staging.Rig, `SELECT string_agg(dedupe_key, ' ') FROM outbox.take_outcomes('app', 100)`); keys != "own" {
		t.Errorf("the copy's feed has %s", keys)
	}
	for key, want := range map[string]int{"delivered": 1, "waiting": 0, "before-marking": 0, "after-marking": 0} {
		if got := production.Receiver.Count(dedupe.WireKey(key + "#ep_customer")); got != want {
			t.Errorf("the customer got %s %d times, want %d", key, got, want)
		}
	}
}
