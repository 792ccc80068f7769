package outbox_test

import (
	"encoding/hex"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/receiver"
	"github.com/outbox-dispatcher/dispatcher/migrations"
)

const marker = "Ana-Private"

// markedTables names the tables that hold the marker in any column.
func markedTables(r *apptest.Rig) (found []string) {
	for _, table := range apptest.Value[[]string](r,
		`SELECT array_agg(tablename::text ORDER BY tablename) FROM pg_tables WHERE schemaname = $1`, r.Store.Schema()) {
		if apptest.Value[bool](r, `SELECT EXISTS (SELECT FROM outbox.`+table+` t WHERE t::text ~ $1)`,
			marker+"|"+hex.EncodeToString([]byte(marker))) {
			found = append(found, table)
		}
	}
	return found
}

func unerased(r *apptest.Rig) string {
	return apptest.Value[string](r,
		`SELECT coalesce(string_agg(dedupe_key, ' ' ORDER BY dedupe_key), '') FROM outbox.messages WHERE payload IS NOT NULL`)
}

func retain(r *apptest.Rig, d time.Duration) {
	r.Config.Retention, r.Config.Endpoints.Retention = d, d
	for i := range r.Config.Destinations {
		r.Config.Destinations[i].Retention = d
	}
}

func TestKeyInsertedAgainAfterRetentionSendsNothing(t *testing.T) {
	r := newRig(t)
	retain(r, 200*time.Millisecond)
	r.Exec(`INSERT INTO outbox.endpoints (id, url, secret) VALUES ('ep_a', $1, $2)`, r.ReceiverURL, apptest.WebhookSecret)
	produce := func() (added int64) {
		for _, sql := range []string{
			`INSERT INTO outbox.messages (dedupe_key, destination, payload) VALUES ('bill', 'billing', '` + apptest.ChargePayload +
				`'), ('mail', 'email', '` + apptest.EmailPayload + `'), ('hook', 'crm', '1')`,
			`INSERT INTO outbox.events (dedupe_key, type, data) VALUES ('event', 'paid', '1')`,
		} {
			n, err := r.Store.Exec(t.Context(), sql+` ON CONFLICT (dedupe_key) DO NOTHING`)
			r.Must(err)
			added += n
		}
		return added
	}
	produce()
	d := r.As(migrations.Dispatcher).Start()
	r.Until("the running daemon has erased all", func() bool { return unerased(r) == "" })
	d.Stop()

	added := produce()
	r.Drain()
	if added != 0 || r.Count(dedupe.StateSent) != 4 || r.Stripe.Effects("bill") != 1 || r.Resend.Effects("mail") != 1 || r.Receiver.Stats().Total != 2 {
		t.Errorf("the rerun added %d rows; %d charges, %d emails and %d webhooks went out",
			added, r.Stripe.Effects("bill"), r.Resend.Effects("mail"), r.Receiver.Stats().Total)
	}
}

func TestRetentionLeavesNoCopyOfContentAndKeepsWhatWasCharged(t *testing.T) {
	r := newRig(t)
	r.Receiver.SetFaults(func(c receiver.Call) receiver.Fault {
		if c.Attempt == 1 {
			return receiver.Fault{Status: 500, Body: "no such person: " + marker}
		}
		return receiver.Fault{}
	})
	r.Exec(`INSERT INTO outbox.endpoints (id, url, secret) VALUES ('ep_a', $1, $2)`, r.ReceiverURL, apptest.WebhookSecret)
	r.Exec(`INSERT INTO outbox.events (dedupe_key, type, tenant, data) VALUES ('event', 'paid', NULL, $1), ('unheard', 'paid', 'x', $1)`, `"`+marker+`"`)
	charge := strings.Replace(apptest.ChargePayload, "{", `{"description": "`+marker+`", `, 1)
	r.Enqueue("paid", apptest.Billing, charge)
	r.Enqueue("declined", apptest.Billing, strings.Replace(charge, "visa", "chargeDeclined", 1))
	r.Enqueue("mail", apptest.Email, strings.Replace(apptest.EmailPayload, "Hello", marker, 1))
	r.Enqueue("hook", apptest.CRM, `"`+marker+`"`)
	r.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, state, sent_at) VALUES ('imported', 'billing', $1, 'sent', now())`, charge)
	d := r.Start()
	r.AwaitCount(dedupe.StateSent, 5)
	r.Await("declined", dedupe.StateDeclined)
	d.Stop()
	// An edit freezes a webhook's request, and a provider's error can quote what it was sent.
	r.Exec(`UPDATE outbox.messages SET payload = '2' WHERE dedupe_key = 'hook'`)
	r.Exec(`UPDATE outbox.messages SET last_error = $1 WHERE dedupe_key = 'declined'`, marker)
	r.Exec(`UPDATE outbox.journal SET detail = $1 WHERE outcome = 'declined'`, marker)
	if got := markedTables(r); !slices.Equal(got, []string{"events", "frozen", "journal", "messages"}) {
		t.Fatalf("before erasing, the content is in %v", got)
	}

	retain(r, time.Millisecond)
	r.Start().Stop()
	r.Drain()
	if got := markedTables(r); got != nil {
		t.Errorf("the content is still in %v", got)
	}
	if n := apptest.Value[int](r, `SELECT count(*) FROM outbox.charges WHERE (customer, amount, currency) = ('cus_1', 1999, 'usd')`); n != 3 {
		t.Errorf("%d charges keep their customer, amount and currency; want 3", n)
	}
	if row := r.Row("declined"); row.ErrorCode == "" || row.ProviderID == "" {
		t.Errorf("the declined charge lost its code or id: %+v", row)
	}
}

func TestEachDestinationHasItsRetentionAndOnlySettledRowsAreErased(t *testing.T) {
	r := newRig(t)
	const day = 24 * time.Hour
	retain(r, 10*day)
	r.Destination(apptest.CRM).Retention, r.Destination(apptest.Billing).Retention, r.Config.Endpoints.Retention = day, 100*day, 3*day
	r.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, state, created_at, sent_at)
		SELECT d || '/' || age, d, '{}', 'sent', now() - interval '1 year', now() - age * interval '1 day'
		FROM unnest('{billing,crm,email,ep_a,retired}'::text[]) d, unnest('{0,2,5,50,200}'::int[]) age`)
	r.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, state, created_at)
		SELECT state, 'retired', '{}', state, now() - interval '1 year'
		FROM unnest('{pending,processing,unknown,failed,declined,cancelled}'::text[]) state`)
	r.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, state, sent_at)
		SELECT 'batch' || i, 'crm', '{}', 'sent', now() - interval '1 year' FROM generate_series(1, 1100) i`)
	r.Exec(`INSERT INTO outbox.events (dedupe_key, type, data, created_at)
		SELECT age, 't', '{}', now() - age * interval '1 day' FROM unnest('{2,5}'::int[]) age`)
	r.Drain()
	if got := unerased(r); !strings.Contains(got, "retired/200") || strings.Contains(got, "batch") || strings.Contains(got, "ep_a/5") {
		t.Fatalf("a drain must erase what it serves and no more, but kept %.300s", got)
	}
	r.Start()
	r.Until("the daemon has erased the rest", func() bool { return !strings.Contains(unerased(r), "retired/200") })

	const want = "billing/0 billing/2 billing/5 billing/50 crm/0 email/0 email/2 email/5 ep_a/0 ep_a/2 " +
		"failed pending processing retired/0 retired/2 retired/5 unknown"
	if got := unerased(r); got != want {
		t.Errorf("kept %.300s\nwant %s", got, want)
	}
	if got := apptest.Value[string](r, `SELECT string_agg(dedupe_key, ' ') FROM outbox.events WHERE data IS NOT NULL`); got != "2" {
		t.Errorf("kept the events aged %s days; want 2", got)
	}
}

func TestDrainCannotShortenTheDaemonsRetention(t *testing.T) {
	r := newRig(t)
	const day = 24 * time.Hour
	retain(r, 100*day)
	r.Start().Stop()
	r.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, state, created_at, sent_at)
		SELECT d || '/' || age, d, '{}', 'sent', now() - interval '1 year', now() - age * interval '1 day'
		FROM unnest('{crm,ep_a,retired}'::text[]) d, unnest('{50,200}'::int[]) age`)
	r.Exec(`INSERT INTO outbox.events (dedupe_key, type, data, created_at) VALUES ('e', 't', '{}', now() - interval '50 days')`)

	retain(r, 30*day)
	r.Drain()
	if got, want := unerased(r), "crm/50 ep_a/50 retired/200 retired/50"; got != want {
		t.Errorf("kept %s, want %s", got, want)
	}
	if apptest.Value[bool](r, `SELECT data IS NULL FROM outbox.events`) {
		t.Error("the event's data was erased")
	}
}

func TestPreviousSecretIsRemovedOnceItsOverlapEnds(t *testing.T) {
	r := newRig(t)
	r.Exec(`INSERT INTO outbox.endpoints (id, url) VALUES ('ep_ended', $1), ('ep_overlaps', $1)`, r.ReceiverURL)
	r.Exec(`SELECT outbox.rotate_secret('ep_ended', '1 microsecond'), outbox.rotate_secret('ep_overlaps', '1 day')`)
	r.As(migrations.Dispatcher).Drain()
	if got := apptest.Value[string](r, `SELECT string_agg(id, ' ') FROM outbox.endpoints WHERE previous_secret IS NOT NULL`); got != "ep_overlaps" {
		t.Errorf("%s kept a previous secret; want only ep_overlaps", got)
	}
}

func TestProducerErasesByMessageKeyOrEventKey(t *testing.T) {
	r := newRig(t)
	producer := r.As(migrations.Producer)
	erase := func(key string, changed bool, left string) {
		t.Helper()
		if got := apptest.Value[bool](producer, `SELECT outbox.erase($1)`, key); got != changed || unerased(r) != left {
			t.Fatalf("erase(%q) = %v and left %q; want %v and %q", key, got, unerased(r), changed, left)
		}
	}
	producer.Exec(`INSERT INTO outbox.endpoints (id, url) VALUES ('ep_a', $1), ('ep_b', $1)`, r.ReceiverURL)
	producer.Exec(`INSERT INTO outbox.events (dedupe_key, type, data) VALUES ('e', 'paid', $1)`, `"`+marker+`"`)
	producer.Enqueue("e#other", apptest.CRM, `1`)
	producer.Exec(`SELECT outbox.cancel('e#ep_a'), outbox.cancel('e#other')`)
	r.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, state, last_error) VALUES ('failed', 'crm', '1', 'failed', $1)`, marker)

	erase("failed", true, "e#ep_a e#ep_b e#other")
	for _, key := range []string{"failed", "absent", "e#ep_b"} {
		erase(key, false, "e#ep_a e#ep_b e#other")
	}
	erase("e", true, "e#ep_b e#other")
	erase("e", false, "e#ep_b e#other")
	producer.Exec(`SELECT outbox.cancel('e#ep_b')`)
	erase("e", true, "e#other")
	if got := markedTables(r); got != nil {
		t.Errorf("the content is still in %v", got)
	}
	if apptest.Value[bool](producer, `SELECT outbox.retry('failed')`) {
		t.Error("an erased message was retried")
	}
}
