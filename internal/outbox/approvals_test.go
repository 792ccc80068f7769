package outbox_test

import (
	"strings"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
	"github.com/outbox-dispatcher/dispatcher/migrations"
)

func TestOnlyAPersonEndsTheWait(t *testing.T) {
	r := newTill(t, senders.Money{MaxAmount: usd(5000)})
	r.Settings(apptest.Billing).Retry.GiveUpAfter = time.Millisecond
	r.Exec(`SELECT outbox.subscribe('books', '{billing}')`)
	r.bill("big", "cus_1", 9000)
	if log := r.Drain(); !strings.Contains(log, "needs approval") || strings.Contains(log, "cannot") {
		t.Errorf("the log is\n%s", log)
	}
	if apptest.Value[bool](r.Rig, `SELECT outbox.retry('big')`) || apptest.Value[int](r.Rig, `SELECT mended FROM outbox.sweep_queue('0')`) != 0 {
		t.Error("a retry or the watchdog made it due")
	}

	// Even if the limit is lifted, and something does make it due.
	r.limit(senders.Money{})
	r.Exec(`UPDATE outbox.queue SET due_at = now(); INSERT INTO outbox.wake (destination) VALUES ('billing')`)
	r.Drain()
	r.wantWaiting("big", "max_amount")
	r.approve("big")
	r.Drain()
	r.wantPaid("big")
	events := apptest.Value[string](r.Rig, `SELECT string_agg(event, ' ') FROM outbox.take_outcomes('books', 10)`)
	if events != "message.needs_approval message.sent" {
		t.Errorf("the feed has %s", events)
	}
}

func TestApprovalPastTheKeyWindowLooksBeforeItSends(t *testing.T) {
	r := newTill(t, senders.Money{MaxAmount: usd(5000)})
	r.bill("big", "cus_1", 9000)
	r.Drain()
	r.Exec(`UPDATE outbox.messages SET created_at = created_at - interval '9 days'`)
	r.approve("big")
	r.Drain()
	r.wantPaid("big")
	// In the order of writing. A worker's times are estimates, and a look's can err past the next attempt's.
	if got := apptest.Value[string](r.Rig, `SELECT string_agg(outcome, ' ' ORDER BY ctid) FROM outbox.journal`); got != "needs_approval approve no_match sent" {
		t.Errorf("its history is %s", got)
	}
}

func TestEditVoidsAnApproval(t *testing.T) {
	r := newTill(t, senders.Money{MaxAmount: usd(5000)})
	for _, key := range []string{"replaced", "edited", "reopened", "kept", "unseen"} {
		r.bill(key, "cus_1", 9000)
	}
	r.Drain()
	r.Exec(`SELECT outbox.approve(dedupe_key, 'checked') FROM outbox.messages`)
	r.Exec(`SELECT outbox.put('replaced', 'billing', $1::text, on_conflict => 'replace')`, payloadFor("cus_1", 9500, fakestripe.MethodVisa))
	r.Exec(`UPDATE outbox.messages SET payload = $1::text::json WHERE dedupe_key = 'edited'`, payloadFor("cus_1", 9000, "pm_another"))
	r.Exec(`SELECT outbox.cancel('reopened'); SELECT outbox.retry('reopened')`)
	// An edit that fires no trigger is caught too, since an approval names its amount.
	r.Exec(`SET LOCAL session_replication_role = replica;
		UPDATE outbox.messages SET payload = replace(payload::text, '9000', '9900')::json WHERE dedupe_key = 'unseen'`)
	r.Drain()
	r.wantTaken(9000, 4)
	r.wantPaid("kept")
	r.wantWaiting("replaced", "95.00 USD")
}

func TestSendBeforeEndsTheWait(t *testing.T) {
	r := newTill(t, senders.Money{MaxAmount: usd(5000)})
	// Past the key window, only a look may say that it had no effect.
	r.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, created_at, send_before)
		SELECT key, 'billing', $1::text::json, now() - age, now() + interval '1 hour'
		FROM (VALUES ('new', interval '0'), ('old', '2 days')) m (key, age)`, payloadFor("cus_1", 9000, fakestripe.MethodVisa))
	r.Drain()
	r.wantTaken(0, 2)
	r.Exec(`SET LOCAL session_replication_role = replica;
		UPDATE outbox.messages SET send_before = send_before - interval '1 hour';
		UPDATE outbox.queue SET send_before = send_before - interval '1 hour', due_at = due_at - interval '1 hour';
		INSERT INTO outbox.wake (destination) VALUES ('billing')`)
	r.Start()
	r.AwaitCount(dedupe.StateCancelled, 2)
	r.wantTaken(0, 0)
}

func TestRestoreReleasesNothingAndFindsWhatWasApprovedSince(t *testing.T) {
	r := newTill(t, senders.Money{})
	r.bill("paid since", "cus_1", 9000)
	r.Drain()
	// The backup has two charges that need approval, and one that was not yet screened.
	r.Exec(`TRUNCATE outbox.messages`)
	r.limit(senders.Money{MaxAmount: usd(5000)})
	r.bill("paid since", "cus_1", 9000)
	r.bill("waiting", "cus_2", 9000)
	r.Drain()
	r.bill("unscreened", "cus_3", 9000)
	_, err := r.Store.DoubtAll(t.Context(), apptest.Billing)
	r.Must(err)

	r.Start()
	r.Await("paid since", dedupe.StateSent)
	for _, key := range []string{"waiting", "unscreened"} {
		r.Until(key+" may be cancelled", func() bool { return apptest.Value[bool](r.Rig, `SELECT outbox.refusal('cancel', $1) IS NULL`, key) })
		r.wantWaiting(key, "max_amount")
	}
	r.wantTaken(9000, 2)
	r.approve("waiting")
	r.wantPaid("waiting")
}

func TestProducerCanNeitherApproveNorFakeIt(t *testing.T) {
	r := newTill(t, senders.Money{MaxAmount: usd(5000), MaxTotal: usd(50000), RepeatWindow: time.Hour})
	producer, daemon := till{r.As(migrations.Producer)}, till{r.As(migrations.Dispatcher)}
	producer.bill("big", "cus_1", 9000)
	producer.Enqueue("declined", apptest.Billing, payloadFor("cus_2", 100, fakestripe.MethodDeclined))
	d := daemon.Start()
	r.awaitWaiting("big", "max_amount")
	r.Await("declined", dedupe.StateDeclined)
	for _, sql := range []string{
		`SELECT outbox.approve('big', 'me')`, `SELECT outbox.end_wait(1)`, `UPDATE outbox.approvals SET approved_at = now()`,
		`DELETE FROM outbox.approvals`, `INSERT INTO outbox.approvals SELECT * FROM outbox.approvals`, `DELETE FROM outbox.money_rules`,
		`DELETE FROM outbox.spending`, `DELETE FROM outbox.recent_charges`, `UPDATE outbox.messages SET error_code = NULL`,
		`INSERT INTO outbox.journal (message_id, kind, outcome) VALUES (1, 'attempt', 'doubt')`,
	} {
		if _, err := producer.Store.Exec(t.Context(), sql); outbox.SQLState(err) != "42501" {
			t.Errorf("%s gave a producer %v", sql, err)
		}
	}
	if _, page := r.Get(d.URL + "/metrics"); !strings.Contains(page, `dispatcher_needs_approval{destination="billing"} 1`) ||
		!strings.Contains(page, `dispatcher_needs_attention{kind="needs_approval"} 1`) {
		t.Errorf("the metrics do not show it:\n%s", page)
	}
	daemon.approve("big")
	r.wantPaid("big")

	r.Exec(`DELETE FROM outbox.messages`)
	if n := apptest.Value[int](r.Rig, `SELECT (SELECT count(*) FROM outbox.approvals) + (SELECT count(*) FROM outbox.recent_charges)`); n != 0 {
		t.Errorf("%d rows outlive their messages", n)
	}
}
