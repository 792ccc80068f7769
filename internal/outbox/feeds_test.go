package outbox_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/app"
	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/ops"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/migrations"
)

const takeSQL = `SELECT ARRAY(SELECT concat_ws(' ', dedupe_key, kind, event, error_code, charge_key) FROM outbox.take_outcomes($1, $2))`

func take(r *apptest.Rig, consumer string) []string {
	r.T.Helper()
	return apptest.Value[[]string](r, takeSQL, consumer, 1000)
}

func takeIn(r *apptest.Rig, tx pgx.Tx, most int) (taken []string) {
	r.T.Helper()
	r.Must(tx.QueryRow(r.T.Context(), migrations.Rename(takeSQL, r.Store.Schema()), "books", most).Scan(&taken))
	return taken
}

func same(r *apptest.Rig, what string, got []string, want ...string) {
	r.T.Helper()
	if !slices.Equal(got, want) {
		r.T.Errorf("%s:\n got %q\nwant %q", what, got, want)
	}
}

func sorted(all []string) []string { return slices.Sorted(slices.Values(all)) }

func TestEachFeedGetsEveryOutcomeOfItsDestinationsOnce(t *testing.T) {
	r := newRig(t)
	producer, daemon := r.As(migrations.Producer), r.As(migrations.Dispatcher)
	notify(daemon, apptest.CRM, nil, "message.failed")
	producer.Exec(`SELECT outbox.subscribe('all'), outbox.subscribe('mail', '{" email "}'), outbox.subscribe('portal', '{endpoints}')`)
	producer.Exec(`INSERT INTO outbox.endpoints (id, url, secret) VALUES ('ep_a', $1, $2)`, r.ReceiverURL, apptest.WebhookSecret)
	producer.Enqueue("theirs", "ep_a", `1`)
	producer.Enqueue("hook", apptest.CRM, `1`)
	producer.Enqueue("mail", apptest.Email, apptest.EmailPayload)
	producer.Enqueue("bad", apptest.Email, `{}`)
	producer.Enqueue("typo", "emial", `{}`)
	producer.Exec(`SELECT outbox.cancel('typo')`)
	daemon.Drain()
	producer.Exec(`SELECT outbox.retry('hook'), outbox.erase('mail')`)
	r.Exec(`DELETE FROM outbox.messages WHERE dedupe_key = 'bad'`)
	daemon.Drain()

	const bad, mail, hook, theirs = "bad email message.failed invalid_payload", "mail email message.sent",
		"hook webhook message.sent", "theirs webhook message.sent"
	same(r, "all", sorted(take(producer, "all")), bad, hook, hook, mail, theirs, "typo message.cancelled cancelled")
	same(r, "mail", sorted(take(producer, "mail")), bad, mail)
	same(r, "portal", take(producer, "portal"), theirs)
	same(r, "a second take", take(producer, "all"))
}

func TestOneMessagesOutcomesComeInOrderToConcurrentTakers(t *testing.T) {
	r := newRig(t)
	r.Exec(`SELECT outbox.subscribe('books')`)
	r.EnqueueMany("m", "nobody", `1`, 3)
	late := r.LockWith(`SELECT outbox.cancel('m3')`)
	r.Exec(`UPDATE outbox.messages SET state = 'unknown' WHERE dedupe_key = 'm1'`)
	r.Exec(`SELECT outbox.resolve('m1', 'sent', 'seen', 'ana', NULL), outbox.cancel('m2')`)

	first := r.LockWith(`SELECT 1`)
	same(r, "the first taker", takeIn(r, first, 1), "m1 message.unknown")
	same(r, "a taker beside it", take(r, "books"), "m2 message.cancelled cancelled")
	r.Must(first.Rollback(t.Context()))
	same(r, "after a rollback", take(r, "books"), "m1 message.unknown", "m1 message.sent")
	r.Must(late.Commit(t.Context()))
	same(r, "the oldest event, committed last", take(r, "books"), "m3 message.cancelled cancelled")
}

func TestFeedFunctionsNameWhatIsWrongAndUnsubscribeEndsTheFeed(t *testing.T) {
	r := newRig(t)
	r.Exec(`SELECT outbox.subscribe('books')`)
	refused(r, "has no feed", `SELECT outbox.take_outcomes('book')`)
	refused(r, "most must be", `SELECT outbox.take_outcomes('books', 0)`)
	refused(r, "consumer must", `SELECT outbox.subscribe(' ')`)
	refused(r, "destinations must", `SELECT outbox.subscribe('books', '{}')`)
	refused(r, "each of the destinations", `SELECT outbox.subscribe('books', '{NULL}')`)

	r.EnqueueMany("m", "nobody", `1`, 3)
	r.Exec(`SELECT outbox.cancel('m1'), outbox.subscribe('books', '{crm}'), outbox.cancel('m2')`)
	same(r, "after narrowing", take(r, "books"), "m1 message.cancelled cancelled")
	r.Exec(`SELECT outbox.subscribe('books'), outbox.cancel('m3'), outbox.unsubscribe('books')`)
	if n := apptest.Value[int](r, `SELECT count(*) FROM outbox.outcomes`); n != 0 || apptest.Value[bool](r, `SELECT outbox.unsubscribe('books')`) {
		t.Errorf("the feed is still there, or left %d outcomes", n)
	}
}

func TestFeedThatNobodyReadsNeedsAttention(t *testing.T) {
	r := newRig(t)
	daemon := r.As(migrations.Dispatcher)
	unread := func() (consumers []string) {
		status, err := app.Operator(daemon.Config, daemon.Store).Status(t.Context())
		r.Must(err)
		for _, c := range status.Attention() {
			if c.Kind == ops.KindFeedUnread {
				consumers = append(consumers, c.Subject())
			}
		}
		return consumers
	}
	r.Exec(`SELECT outbox.subscribe('books'), outbox.subscribe('idle', '{crm}'), outbox.enqueue('m', 'nobody', '1'), outbox.cancel('m')`)
	same(r, "a fresh outcome", unread())
	r.Exec(`UPDATE outbox.outcomes SET at = at - interval '61 minutes'`)
	same(r, "an old outcome", unread(), "books")
	take(r, "books")
	same(r, "once it is taken", unread())
}

func TestAnnouncedEventReachesTheFeedAndTheRulesOfItsDestinationEachTime(t *testing.T) {
	r := newRig(t)
	r.Receiver.Keep()
	r.Config.Notify = []outbox.NotifyRule{
		{Event: "email.bounced", Destination: apptest.CRM, From: []string{apptest.Email}},
		{Event: "message.failed", Destination: apptest.CRM, From: []string{apptest.Billing}},
		{Event: "message.failed", Destination: apptest.CRM, From: []string{apptest.Billing, outbox.AllEndpoints}},
	}
	r.Exec(`SELECT outbox.subscribe('books', '{email}')`)
	r.Enqueue("mail", apptest.Email, `{}`)
	r.Enqueue("bill", apptest.Billing, `{}`)
	r.Drain()
	r.Exec(`SELECT outbox.announce(m, 'email.bounced') FROM outbox.messages m, generate_series(1, 2)`)
	r.Drain()
	same(r, "notifications", heard(r), "email.bounced mail", "email.bounced mail", "message.failed bill")
	if got := strings.Join(take(r, "books"), ","); strings.Count(got, "mail email email.bounced") != 2 {
		t.Errorf("the feed had %s", got)
	}
}

func TestFeedOfOneWebhookDestinationGetsItsDeliveries(t *testing.T) {
	r := newRig(t)
	r.Exec(`SELECT outbox.subscribe('books', '{crm}'), outbox.enqueue('hook', 'crm', '1')`)
	r.Drain()
	same(r, "the feed", take(r, "books"), "hook webhook message.sent")
}

func TestFeedFollowsAChargeThroughItsRetryAndItsRefund(t *testing.T) {
	r := newRig(t)
	producer := r.As(migrations.Producer)
	producer.Exec(`SELECT outbox.subscribe('books', '{billing}')`)
	step := func(key, payload string, want ...string) {
		t.Helper()
		producer.Enqueue(key, apptest.Billing, payload)
		r.Drain()
		states := slices.DeleteFunc(take(producer, "books"), func(outcome string) bool { return !strings.Contains(outcome, " message.") })
		same(r, key, sorted(states), want...)
	}
	step("bill", strings.Replace(apptest.ChargePayload, "visa", "chargeDeclined", 1), "bill charge message.declined generic_decline bill")
	step("try", `{"retry_of": "bill", "payment_method": "pm_card_visa"}`, "bill charge message.sent bill", "try retry message.sent bill")
	step("void", `{"void_of": "bill"}`, "void void message.cancelled already_paid bill")
	step("back", `{"refund_of": "bill", "amount": 100}`, "back refund message.sent bill")
}
