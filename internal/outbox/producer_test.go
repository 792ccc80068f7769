package outbox_test

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
	"github.com/outbox-dispatcher/dispatcher/migrations"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

func newRig(t *testing.T) *apptest.Rig {
	t.Helper()
	t.Parallel()
	return apptest.New(t, apptest.Options{})
}

func refused(r *apptest.Rig, rule, sql string, args ...any) {
	r.T.Helper()
	if _, err := r.Store.Exec(r.T.Context(), sql, args...); err == nil || !strings.Contains(err.Error(), rule) {
		r.T.Errorf("%.80s gave %v, want an error about %q", sql, err, rule)
	}
}

func TestBadInsertNamesItsRule(t *testing.T) {
	r := newRig(t)
	const insert = `INSERT INTO outbox.messages (dedupe_key, destination, payload) VALUES ($1, 'crm', '1')`
	for key, rule := range map[string]string{
		"": "1 to 255", strings.Repeat("é", 256): "1 to 255", "a\nb": "control", "a\u0085b": "control", " a": "space", "a ": "space",
	} {
		refused(r, rule, insert, key)
	}
	r.Exec(insert, strings.Repeat("é", 255))
	refused(r, "priority must be", `SELECT outbox.enqueue('k', 'crm', '1', priority => 4)`)
	refused(r, "destination must", `SELECT outbox.enqueue('k', NULL, '1')`)
	refused(r, "payload must not be null", `SELECT outbox.enqueue('k', 'crm', NULL)`)
	refused(r, "10 MiB", `SELECT outbox.enqueue('k', 'crm', to_json(repeat('x', 10485759)))`)
	r.Exec(`SELECT outbox.enqueue('k', 'crm', to_json(repeat('x', 10485758)))`)
}

func TestEnqueueTakesAnyFormOfPayloadAndSaysWhetherItIsNew(t *testing.T) {
	r := newRig(t)
	for i, payload := range []string{`'{"a": 1}'`, `'{"a": 1}'::text`, `'{"a": 1}'::json`, `'{"a": 1}'::jsonb`, `$1`} {
		var args []any
		if payload == "$1" {
			args = append(args, `{"a": 1}`)
		}
		sql := fmt.Sprintf(`SELECT outbox.enqueue('k%d', 'crm', %s, priority => NULL, send_after => NULL)`, i, payload)
		if !apptest.Value[bool](r, sql, args...) || apptest.Value[bool](r, sql, args...) {
			t.Errorf("%s should be new once", payload)
		}
	}
	if n := apptest.Value[int](r, `SELECT count(*) FROM outbox.messages WHERE payload::text = '{"a": 1}' AND priority = 2`); n != 5 {
		t.Errorf("%d rows are as inserted", n)
	}
}

func TestFiftyTransactionsInsertOneKeyAndNoneAborts(t *testing.T) {
	r := newRig(t)
	var ready, done sync.WaitGroup
	ready.Add(50)
	for range 50 {
		done.Go(func() {
			conn, err := pgx.Connect(t.Context(), r.Config.Database.URL.Reveal())
			ready.Done()
			if err != nil {
				t.Error(err)
				return
			}
			defer conn.Close(t.Context())
			ready.Wait()
			sql := `BEGIN; SELECT outbox.enqueue('k', 'crm', '1'); SELECT pg_sleep(0.02); COMMIT`
			if _, err := conn.Exec(t.Context(), migrations.Rename(sql, r.Store.Schema())); err != nil {
				t.Error(err)
			}
		})
	}
	done.Wait()
	r.Drain()
	if r.Count(dedupe.StateSent) != 1 || r.Receiver.Stats().Requests != 1 {
		t.Errorf("the receiver saw %+v", r.Receiver.Stats())
	}
}

func TestImportedHistoryIsNotSentAndKeepsItsKeys(t *testing.T) {
	r := newRig(t)
	r.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, state, created_at, sent_at)
		VALUES ('old', 'crm', 'sent', '2020-01-01', '2020-01-02')`)
	r.Enqueue("old", apptest.CRM, "1")
	r.Drain()
	if row := r.Row("old"); row.FinishedAt == nil || r.Receiver.Stats().Requests != 0 {
		t.Errorf("the row is %+v, and the receiver saw %+v", row, r.Receiver.Stats())
	}
}

func TestEditsByTheOwnerNeverStrandOrRepeatARow(t *testing.T) {
	r := newRig(t)
	r.Exec(`SELECT outbox.enqueue(k, 'crm', '1', send_after => now() + '1 day') FROM unnest('{moved,deleted,by hand}'::text[]) k`)
	r.Enqueue("bill", apptest.Billing, apptest.ChargePayload)
	r.Drain()
	r.Exec(`DELETE FROM outbox.messages WHERE dedupe_key = 'deleted'`)
	r.Exec(`UPDATE outbox.messages SET send_after = NULL`)
	r.Exec(`UPDATE outbox.messages SET state = 'cancelled' WHERE dedupe_key = 'by hand'`)
	r.Drain()
	if r.Row("moved").State != dedupe.StateSent || r.Receiver.Stats().Requests != 1 || r.Backlog(apptest.CRM).Pending != 0 {
		t.Errorf("the receiver saw %+v, and the status is %+v", r.Receiver.Stats(), r.Backlog(apptest.CRM))
	}
	refused(r, "twice", `UPDATE outbox.messages SET state = 'pending', sent_at = NULL WHERE dedupe_key = 'bill'`)
	refused(r, "dedupe_key cannot change", `UPDATE outbox.messages SET dedupe_key = 'other' WHERE dedupe_key = 'bill'`)
}
