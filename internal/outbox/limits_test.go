package outbox_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/duration"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/money"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// till is a rig whose tests are about limits on money.
type till struct{ *apptest.Rig }

func newTill(t *testing.T, limits senders.Money) till {
	r := till{newRig(t)}
	r.limit(limits)
	return r
}

func usd(amount int64) senders.Limit { return senders.Limit{"usd": amount} }

// limit applies from the next start.
func (r till) limit(m senders.Money) { r.Settings(apptest.Billing).Money = m }

func payloadFor(customer string, amount int64, method string) string {
	return fmt.Sprintf(`{"amount": %d, "currency": "usd", "customer": %q, "payment_method": %q}`, amount, customer, method)
}

func (r till) bill(key, customer string, amount int64) {
	r.T.Helper()
	r.Enqueue(key, apptest.Billing, payloadFor(customer, amount, fakestripe.MethodVisa))
}

// billAll bills the customers cus_1 to cus_N under the keys prefix1 to prefixN.
func (r till) billAll(prefix string, n int, amount int64) {
	r.T.Helper()
	r.Exec(`SELECT outbox.enqueue($1 || i, 'billing', json_build_object('amount', $3::bigint, 'currency', 'usd', 'customer', 'cus_' || i,
		'payment_method', 'pm_card_visa')) FROM generate_series(1, $2::integer) i`, prefix, n, amount)
}

// wantWaiting checks that a message waits for approval, has cost nothing, and has reached no provider.
func (r till) wantWaiting(key, reason string) {
	r.T.Helper()
	row := r.Row(key)
	if row.State != dedupe.StatePending || row.ErrorCode != outbox.NeedsApproval || !strings.Contains(row.LastError, reason) || row.Attempts != 0 {
		r.T.Fatalf("%s should need approval because of %q, but is %+v", key, reason, row)
	}
	if n := len(r.Stripe.Intents(key)); n != 0 {
		r.T.Fatalf("%s needs approval, and has %d intents", key, n)
	}
}

func (r till) awaitWaiting(key, reason string) {
	r.T.Helper()
	r.Until(key+" is screened", func() bool {
		row := r.Row(key)
		return row.ErrorCode == outbox.NeedsApproval || row.State != dedupe.StatePending
	})
	r.wantWaiting(key, reason)
}

func (r till) wantPaid(keys ...string) {
	r.T.Helper()
	for _, key := range keys {
		if r.Await(key, dedupe.StateSent); r.Stripe.Effects(key) != 1 {
			r.T.Fatalf("%s was paid %d times", key, r.Stripe.Effects(key))
		}
	}
}

func (r till) approve(key string) {
	r.T.Helper()
	if !apptest.Value[bool](r.Rig, `SELECT outbox.approve($1, 'checked')`, key) {
		r.T.Fatalf("%s was not approved: %+v", key, r.Row(key))
	}
}

func (r till) waiting() int {
	return apptest.Value[int](r.Rig, `SELECT count(*) FROM outbox.messages WHERE state = 'pending' AND error_code = 'needs_approval'`)
}

// taken is what the fake has been paid.
func (r till) taken() (total int64) {
	for _, m := range r.Stripe.Books("usd") {
		total += m.Paid
	}
	return total
}

func (r till) wantTaken(total int64, waiting int) {
	r.T.Helper()
	if r.taken() != total || r.waiting() != waiting {
		r.T.Fatalf("took %d with %d waiting, want %d with %d", r.taken(), r.waiting(), total, waiting)
	}
}

func TestRerunWithAChangedKeyFormatChargesNobodyTwice(t *testing.T) {
	r := newTill(t, senders.Money{RepeatWindow: 20 * duration.Day})
	r.billAll("invoice/2026-10/", 40, 1999)
	r.Drain()
	// The erased payloads show that the limit does not need them.
	r.Exec(`SELECT outbox.erase(dedupe_key) FROM outbox.messages`)
	r.billAll("invoice:2026-10:", 42, 1999)
	r.Drain()
	r.wantTaken(42*1999, 40)
	r.wantWaiting("invoice:2026-10:7", "invoice/2026-10/7 also charges cus_7 19.99 USD")

	r.Exec(`UPDATE outbox.recent_charges SET begun_at = begun_at - interval '21 days'`)
	r.billAll("invoice/2026-11/", 3, 1999)
	r.Drain()
	r.wantTaken(45*1999, 40)
}

func TestCentsBugTakesNothingAndItsCorrectionGoesThrough(t *testing.T) {
	r := newTill(t, senders.Money{MaxAmount: usd(50000), MaxTotal: usd(6000000)})
	r.billAll("invoice/", 40, 199900)
	r.Drain()
	r.wantTaken(0, 40)
	r.wantWaiting("invoice/1", "1,999.00 USD is over max_amount, which is 500.00 USD")

	r.Exec(`SELECT outbox.put('invoice/' || i, 'billing', json_build_object('amount', 1999, 'currency', 'usd', 'customer', 'cus_' || i,
		'payment_method', 'pm_card_visa'), on_conflict => 'replace') FROM generate_series(1, 40) i`)
	r.Drain()
	r.wantTaken(40*1999, 0)
}

func TestProcessesThatRaceTakeExactlyMaxTotal(t *testing.T) {
	r := newTill(t, senders.Money{MaxTotal: usd(50 * 1000)})
	r.Settings(apptest.Billing).Concurrency = 4
	// A slow commit gives another process time to read the same total, if the lock let it.
	r.Exec(`CREATE FUNCTION outbox.dawdle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.004); RETURN NULL; END';
		CREATE TRIGGER dawdle AFTER INSERT ON outbox.charges FOR EACH ROW EXECUTE FUNCTION outbox.dawdle()`)
	for range 3 {
		r.Start()
	}
	r.billAll("invoice/", 90, 1000)
	r.Until("all are screened", func() bool { return r.Count(dedupe.StateSent)+r.waiting() == 90 })
	r.wantTaken(50*1000, 40)
}

func TestLimitsIncludeTheirAmountAndRefuseOtherCurrencies(t *testing.T) {
	r := newTill(t, senders.Money{MaxAmount: senders.Limit{"usd": 5000, "jpy": 5000}, MaxTotal: senders.Limit{"usd": 5000, "eur": 9000}})
	r.bill("exact", "cus_1", 5000)
	for _, currency := range []string{"JPY", "eur"} {
		r.Enqueue(currency, apptest.Billing, `{"amount": 4000, "currency": "`+currency+`", "customer": "cus_2", "payment_method": "pm_card_visa"}`)
	}
	r.Drain()
	r.wantPaid("exact")
	r.wantWaiting("JPY", "4,000 JPY would make 4,000 JPY in 24 hours, over max_total, which does not list JPY")
	r.wantWaiting("eur", "40.00 EUR is over max_amount, which does not list EUR")
}

func TestMaxTotalCountsWhatMayBePaidForADay(t *testing.T) {
	r := newTill(t, senders.Money{MaxTotal: usd(3000)})
	r.Stripe.SetCard("pm_bank", fakestripe.Card{Processing: true})
	r.Stripe.SetFaults(func(c fakestripe.Call) fakestripe.Fault {
		return map[string]fakestripe.Fault{
			"refused": {Kind: fakestripe.Custom, Status: 400, Body: `{"error": {"type": "invalid_request_error", "param": "amount"}}`},
			"unknown": {Kind: fakestripe.Custom, Status: 400, Body: `{"error": {"type": "idempotency_error"}}`},
		}[c.Key]
	})
	r.Start()
	for _, step := range []struct {
		key, method string
		ends        dedupe.State
	}{
		{"processing", "pm_bank", dedupe.StateProcessing},
		{"unknown", fakestripe.MethodVisa, dedupe.StateUnknown},
		{"declined", fakestripe.MethodDeclined, dedupe.StateDeclined},
		{"refused", fakestripe.MethodVisa, dedupe.StateFailed},
		{"paid", fakestripe.MethodVisa, dedupe.StateSent},
	} {
		r.Enqueue(step.key, apptest.Billing, payloadFor("cus_"+step.key, 1000, step.method))
		r.Await(step.key, step.ends)
	}
	r.bill("over", "cus_1", 100)
	r.awaitWaiting("over", "1.00 USD would make 31.00 USD in 24 hours, over max_total, which is 30.00 USD")

	// Merging the sums of past minutes loses nothing.
	r.Exec(`UPDATE outbox.spending SET minute = minute - interval '23 hours'; SELECT outbox.tidy_spending('billing')`)
	r.bill("still", "cus_1", 100)
	r.awaitWaiting("still", "31.00 USD")
	r.Exec(`UPDATE outbox.spending SET minute = minute - interval '62 minutes'`)
	r.bill("tomorrow", "cus_1", 3000)
	r.wantPaid("tomorrow")
	r.wantWaiting("over", "max_total")
}

func TestChargesFromBeforeTheLimitsCount(t *testing.T) {
	r := newTill(t, senders.Money{})
	r.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, state, created_at, sent_at)
		SELECT key, 'billing', payload::json, 'sent', now() - age, now() - age
		FROM (VALUES ('long ago', $1::text, interval '21 days'), ('imported', $2, '2 days')) old (key, payload, age)`,
		payloadFor("cus_old", 700, "pm_1"), payloadFor("cus_imported", 800, "pm_1"))
	r.billAll("first/", 3, 1000)
	r.Enqueue("declined", apptest.Billing, payloadFor("cus_declined", 900, fakestripe.MethodDeclined))
	r.Drain()
	r.Exec(`SELECT outbox.erase('first/1')`)
	if n := apptest.Value[int](r.Rig, `SELECT count(*) FROM outbox.recent_charges`); n != 0 {
		t.Errorf("with no limits, %d charges were counted", n)
	}

	r.limit(senders.Money{MaxTotal: usd(4500), RepeatWindow: 20 * duration.Day})
	r.Start()
	for key, c := range map[string]struct {
		customer string
		amount   int64
		reason   string
	}{
		"erased": {"cus_1", 1000, "first/1 also"}, "open": {"cus_declined", 900, "declined also"},
		"import": {"cus_imported", 800, "imported also"}, "big": {"cus_new", 1501, "45.01 USD"},
	} {
		r.bill(key, c.customer, c.amount)
		r.awaitWaiting(key, c.reason)
	}
	r.bill("again", "cus_old", 700)
	r.wantPaid("again")
}

func TestResendInDoubtIsNotLimited(t *testing.T) {
	r := newTill(t, senders.Money{})
	r.Stripe.SetFaults(func(fakestripe.Call) fakestripe.Fault { return fakestripe.Fault{Kind: fakestripe.DropBefore} })
	r.bill("lost", "cus_1", 9000)
	first := r.Start()
	r.Until("its request is lost", func() bool { return r.Row("lost").ErrorCode != "" })
	first.Stop()

	r.Stripe.SetFaults(nil)
	r.limit(senders.Money{MaxAmount: usd(5000), MaxTotal: usd(9050)})
	r.Start()
	r.wantPaid("lost")
	r.bill("next", "cus_2", 100)
	r.awaitWaiting("next", "91.00 USD")
}

func TestChargeThatALookFindsCounts(t *testing.T) {
	r := newTill(t, senders.Money{})
	r.bill("forgotten", "cus_1", 4000)
	r.Drain()
	// As a restored backup has it.
	r.Exec(`TRUNCATE outbox.messages`)
	r.limit(senders.Money{MaxTotal: usd(5000)})
	r.Settings(apptest.Billing).LookFirst = time.Hour
	r.Start()
	r.bill("forgotten", "cus_1", 4000)
	r.wantPaid("forgotten")
	r.bill("next", "cus_2", 1001)
	r.awaitWaiting("next", "50.01 USD")
}

func TestSQLAndGoWriteAmountsAlike(t *testing.T) {
	r := newRig(t)
	for _, currency := range strings.Fields("usd huf BIF clp djf gnf jpy kmf krw mga pyg rwf vnd vuv xaf xof xpf bhd jod kwd omr tnd isk ugx") {
		for _, amount := range []int64{0, 5, 100, 123456789, 1<<63 - 1} {
			if got := apptest.Value[string](r, `SELECT outbox.format_money($1::bigint, $2)`, amount, currency); got != money.Format(amount, currency) {
				t.Fatalf("the database writes %s for %s", got, money.Format(amount, currency))
			}
		}
	}
}

func TestStrictestLimitsApplyAndOutliveTheirProcess(t *testing.T) {
	f := fleet{newRig(t)}
	with := func(n int64, m senders.Money) outbox.Registration {
		r := f.daemon(n, "stripe", keptLong)
		r.Destinations[0].Policy.MovesMoney, r.Destinations[0].Money = true, m
		return r
	}
	want := func(when, rules string) {
		t.Helper()
		if got := apptest.Value[string](f.Rig, `SELECT coalesce((SELECT concat_ws(' ', max_amount, max_total, extract(epoch FROM repeat_window)::int)
			FROM outbox.money_rules), '')`); got != rules {
			t.Fatalf("%s, the rules are %q, want %q", when, got, rules)
		}
	}
	strict := with(1, senders.Money{MaxAmount: senders.Limit{"usd": 5, "eur": 5}, RepeatWindow: time.Minute})
	loose, drain := with(2, senders.Money{MaxAmount: usd(9), MaxTotal: usd(7), RepeatWindow: time.Second}), with(3, senders.Money{})
	drain.Drain = true
	f.start(strict)
	f.start(loose)
	want("beside a looser daemon", `{"usd": 5} {"usd": 7} 60`)
	f.pass(4, loose)
	want("once the strict one is gone", `{"usd": 9} {"usd": 7} 1`)
	f.pass(4)
	f.start(drain)
	want("with only a drain that has none", `{"usd": 9} {"usd": 7} 1`)
	none := with(4, senders.Money{})
	f.start(none)
	f.pass(4, none)
	want("once a daemon with none has taken over", "")
}
