package app_test

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app"
	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/duration"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/ops"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/stripe"
	"github.com/outbox-dispatcher/dispatcher/migrations"
)

func (b till) schedule(delays ...time.Duration) {
	b.Settings(apptest.Billing).Money.RetryDeclined = delays
	b.Exec(`SELECT outbox.subscribe('test', '{billing}')`)
}

func (b till) exhausted(key string) int {
	return apptest.Value[int](b.Rig, `SELECT count(*) FROM outbox.outcomes WHERE dedupe_key = $1 AND event = 'charge.retries_exhausted'`, key)
}

func (b till) awaitExhausted(key string) {
	b.T.Helper()
	b.Until(key+" has no retries left", func() bool { return b.exhausted(key) > 0 })
}

// daysPass moves every decline, and all that was planned from it, into the past.
func (b till) daysPass(n int) {
	b.Exec(`
		WITH rules AS (UPDATE outbox.money_rules SET retry_since = retry_since - $1::interval),
		     tries AS (UPDATE outbox.messages SET finished_at = finished_at - $1::interval)
		UPDATE outbox.declines SET declined_at = declined_at - $1::interval, last_declined_at = last_declined_at - $1::interval,
		    next_try_at = next_try_at - $1::interval, next_look_at = next_look_at - $1::interval`, time.Duration(n)*duration.Day)
}

func TestScheduledRetriesStopWhenPaidOrSayOnceThatTheyRanOut(t *testing.T) {
	b := newTill(t)
	b.schedule(time.Millisecond, 2*time.Millisecond)
	b.Stripe.SetCard("pm_flaky", fakestripe.Card{DeclineCode: "insufficient_funds", Times: 1})
	b.Stripe.SetCard("pm_advised", fakestripe.Card{DeclineCode: "generic_decline", AdviceCode: "do_not_try_again"})
	b.Stripe.SetCard("pm_odd", fakestripe.Card{DeclineCode: "some_new_reason"})
	tries := map[string][]string{
		"never": {noFunds, noFunds, noFunds}, "second": {"pm_flaky", "pm_flaky"},
		"stolen": {fakestripe.MethodStolen}, "advised": {"pm_advised"}, "odd": {"pm_odd"},
	}
	for key, methods := range tries {
		b.bill(key, methods[0])
	}
	b.open()
	b.Start()
	for _, key := range []string{"never", "stolen", "advised", "odd"} {
		b.awaitExhausted(key)
	}
	b.Until("the second try pays", func() bool { return b.Row("second").State == dedupe.StateSent })
	b.ends("never#try-3", dedupe.StateDeclined, "insufficient_funds")
	b.followed("never-again", `{"retry_of": "never"}`, dedupe.StateDeclined, "insufficient_funds")
	tries["never"] = append(tries["never"], noFunds)
	for key, methods := range tries {
		b.wantTried(key, methods...)
	}
	if b.exhausted("never") != 1 || b.exhausted("second") != 0 {
		t.Errorf("announced %d times for a charge that was never paid, and %d for one that was", b.exhausted("never"), b.exhausted("second"))
	}
}

func TestTheScheduleCountsFromTheFirstDeclineAndSparesOlderAndVoidedCharges(t *testing.T) {
	b := newTill(t)
	b.bill("older", noFunds)
	b.Drain()
	b.schedule(3*duration.Day, 5*duration.Day, 7*duration.Day)
	b.bill("k", noFunds)
	b.bill("voided", noFunds)
	b.Drain()
	wantNext := func(key, want string) {
		t.Helper()
		if got := b.payment(key, "round(extract(epoch FROM next_try_at - now()) / 86400)"); got != want {
			t.Errorf("the next try of %s is in %s days, want %s", key, got, want)
		}
	}
	b.follow("void", `{"void_of": "voided"}`)
	wantNext("older", "null")
	wantNext("voided", "null")
	wantNext("k", "3")

	b.daysPass(3)
	b.Drain()
	b.ends("k#try-2", dedupe.StateDeclined, "insufficient_funds")
	wantNext("k", "2")

	// After an outage both of the others are overdue, and must not come together.
	b.daysPass(30)
	b.Drain()
	wantNext("k", "1")
	b.wantTried("k", noFunds, noFunds, noFunds)
	b.wantTried("older", noFunds)
	b.wantTried("voided", noFunds)
	if n := b.exhausted("older") + b.exhausted("voided") + b.exhausted("k"); n != 0 {
		t.Errorf("%d charges are said to have run out of retries", n)
	}
}

func TestAScheduledRetryWhoseKeyIsTakenNeedsAttention(t *testing.T) {
	b := newTill(t)
	b.schedule(time.Millisecond, 2*time.Millisecond)
	b.Enqueue("k#try-2", apptest.Email, apptest.EmailPayload)
	b.open()
	b.billed("k", noFunds, dedupe.StateDeclined)
	needsAttention := func() bool {
		status, err := app.Operator(b.Config, b.Store).Status(t.Context())
		b.Must(err)
		return slices.ContainsFunc(status.Attention(), func(c ops.Concern) bool { return c.Kind == ops.KindKeyTaken && c.Key == "k" })
	}
	b.Until("it needs attention", needsAttention)
	b.wantTried("k", noFunds)

	b.follow("by-hand", `{"retry_of": "k"}`)
	b.awaitExhausted("k")
	if b.wantTried("k", noFunds, noFunds, noFunds); needsAttention() {
		t.Error("it still needs attention")
	}
}

func TestWatchDeclinedNoticesAPaymentByHandForAsLongAsItIsSet(t *testing.T) {
	b := newTill(t)
	b.bill("stale", noFunds)
	b.Drain()
	b.daysPass(31)
	b.bill("older", noFunds)
	b.Drain()
	b.Settings(apptest.Billing).Money.WatchDeclined = 30 * duration.Day
	for _, key := range []string{"stale", "older"} {
		b.payByHand(b.Row(key).ProviderID, visa)
	}
	daemon := b.open()
	b.payByHand(b.billed("secure", fakestripe.MethodAuthenticationRequired, dedupe.StateDeclined), fakestripe.MethodAuthenticationRequired)
	b.billed("unpaid", noFunds, dedupe.StateDeclined)
	b.Until("both are sent", func() bool { return b.Count(dedupe.StateSent) == 2 })
	b.ends("stale", dedupe.StateDeclined, "insufficient_funds")
	daemon.Stop()

	b.daysPass(10)
	before := b.Stripe.Count(fakestripe.OpRetrieve)
	for _, days := range []int{0, 0, 21, 5} {
		b.daysPass(days)
		b.Drain()
	}
	if reads := b.Stripe.Count(fakestripe.OpRetrieve) - before; reads != 2 {
		t.Errorf("%d reads, want one after ten days and one at the end", reads)
	}
}

func TestReconcileReadsTheWatchedDeclinesAtOnce(t *testing.T) {
	b := newTill(t)
	b.Settings(apptest.Billing).Money.WatchDeclined = 30 * duration.Day
	b.Config.ReconcileInterval = time.Hour
	b.bill("paid", noFunds)
	b.bill("unpaid", noFunds)
	b.Drain()
	b.Drain()
	b.payByHand(b.Row("paid").ProviderID, visa)
	if sum := pass(b.Rig, apptest.Billing); sum.Looked != 2 || sum.Sent != 1 || sum.Declined != 1 || b.Row("paid").State != dedupe.StateSent {
		t.Errorf("the pass gave %+v, and the paid charge is %+v", sum, b.Row("paid"))
	}
}

func TestShowSaysWhatHappensNextToADeclineAndItsFollowUps(t *testing.T) {
	b := newTill(t)
	b.schedule(3 * duration.Day)
	b.bill("k", noFunds)
	b.bill("voided", noFunds)
	b.follow("void", `{"void_of": "voided"}`)
	b.follow("late", `{"retry_of": "voided"}`)
	b.open()
	b.Await("k", dedupe.StateDeclined)
	b.Await("late", dedupe.StateCancelled)
	producer := b.As(migrations.Producer)
	for key, want := range map[string]string{"k": "retry_declined tries it again at 20", "voided": "See its void, void.", "late": "nothing to do"} {
		m, err := app.Operator(producer.Config, producer.Store).Message(t.Context(), key)
		if b.Must(err); !strings.Contains(m.NextStep, want) {
			t.Errorf("%s: %s", key, m.NextStep)
		}
	}
}

func TestThePaymentsPageHasWorkingSQLAndTheDeclinesThatAreRetried(t *testing.T) {
	b := newTill(t)
	page, err := os.ReadFile("../../docs/payments.md")
	b.Must(err)
	b.open()
	for key, method := range map[string]string{"4182": noFunds, "4183": noFunds, "4184": visa} {
		b.Enqueue("invoice/"+key, apptest.Billing, `{"amount": 900, "currency": "usd", "customer": "cus_`+key+`", "payment_method": "`+method+`"}`)
	}
	for _, block := range regexp.MustCompile("(?s)```sql\n(.*?)```").FindAllSubmatch(page, -1) {
		for statement := range strings.SplitSeq(strings.TrimSpace(string(block[1])), ";\n") {
			b.Exec(statement)
		}
	}
	b.AwaitCount(dedupe.StateSent, 5)

	listed := regexp.MustCompile("`(\\w+)`").FindAllSubmatch(regexp.MustCompile(`(?s)The temporary declines are.*?\n\n`).Find(page), -1)
	for _, code := range listed {
		passes := apptest.Value[bool](b.Rig, `SELECT outbox.decline_passes(jsonb_build_object('code', $1::text))`, string(code[1]))
		if advice := stripe.Type.Advice.Declined(string(code[1]), ""); !passes || !strings.Contains(advice, "To try the card again") {
			t.Errorf("%s is retried: %v; its advice is: %s", code[1], passes, advice)
		}
	}
	if len(listed) == 0 {
		t.Error("the page lists no declines")
	}
}
