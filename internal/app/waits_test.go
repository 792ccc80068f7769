package app_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app"
	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/duration"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/ops"
	"github.com/outbox-dispatcher/dispatcher/internal/secret"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/stripe"
)

func (b till) attends(kind ops.Kind) bool {
	b.T.Helper()
	status, err := app.Operator(b.Config, b.Store).Status(b.T.Context())
	b.Must(err)
	return slices.ContainsFunc(status.Attention(), func(c ops.Concern) bool { return c.Kind == kind })
}

func TestAnOutageOnlyDelaysTheWatchOfDeclinesAndARefusedKeyNeedsAttention(t *testing.T) {
	b := newTill(t)
	b.Settings(apptest.Billing).Money.WatchDeclined = 30 * duration.Day
	readsMeet := func(kind fakestripe.Kind) {
		b.Stripe.SetFaults(func(c fakestripe.Call) fakestripe.Fault {
			if c.Op.Writes() {
				return fakestripe.Fault{}
			}
			return fakestripe.Fault{Kind: kind}
		})
	}
	readsMeet(fakestripe.BadGateway)
	daemon := b.open()
	b.billed("k", noFunds, dedupe.StateDeclined)
	b.Until("several reads have failed", func() bool { return b.Stripe.Count(fakestripe.OpRetrieve) >= 5 })
	if strings.Contains(daemon.Log(), "a periodic task failed") || b.attends(ops.KindDatabaseError) {
		t.Error("the outage counts as a fault of the daemon")
	}
	if _, page := b.Get(daemon.URL + "/metrics"); !regexp.MustCompile(`looks_total.*"billing".*"inconclusive"} [1-9]`).MatchString(page) {
		t.Error("the failed reads are not counted, so no alert tells of a long outage")
	}

	readsMeet(fakestripe.Unauthorized)
	b.Until("the refusal needs attention", func() bool { return b.attends(ops.KindDatabaseError) })
}

func TestAWaitForAKeyNeedsAttentionOnlyOnceItIsOverdue(t *testing.T) {
	b := newTill(t)
	refuseFirst(b.Rig, "k", fakestripe.Refusal{Code: "resource_missing", Message: "No such PaymentMethod."})
	b.bill("k", visa)
	b.Drain()
	b.Exec(`SELECT outbox.retry('k')`)
	b.Drain()
	if row := b.Row("k"); row.ErrorCode != dedupe.KeyRemembered || b.attends(ops.KindNeedsFix) {
		t.Errorf("it is %+v; want it to wait for its key, and need nobody", row)
	}
	b.Exec(`UPDATE outbox.journal SET at = at - interval '49 hours'`)
	if !b.attends(ops.KindNeedsFix) {
		t.Error("after two days it needs no attention")
	}
}

func TestTheScheduleGoesOnAfterItsRetryIsDeleted(t *testing.T) {
	b := newTill(t)
	b.schedule(duration.Day)
	b.bill("k", noFunds)
	b.Drain()
	b.daysPass(2)
	b.Must(b.Store.AddRetries(t.Context(), apptest.Billing))
	b.Exec(`DELETE FROM outbox.messages WHERE dedupe_key = 'k#try-2'`)
	if n := b.exhausted("k"); n != 1 {
		t.Errorf("the end of its retries was announced %d times, want once", n)
	}
}

func TestLimitsHoldWhenRowSecurityHidesThemFromTheDaemon(t *testing.T) {
	b := newTill(t)
	b.Settings(apptest.Billing).Money.MaxAmount = map[string]int64{"usd": 100}
	b.Exec(`ALTER TABLE outbox.money_rules ENABLE ROW LEVEL SECURITY`)
	b.open()
	b.bill("k", visa)
	b.Until("it is screened", func() bool { row := b.Row("k"); return row.ErrorCode != "" || row.State != dedupe.StatePending })
	if row := b.Row("k"); row.ErrorCode != "needs_approval" || len(b.Stripe.Intents("k")) > 0 {
		t.Errorf("a charge over the limit is %+v", row)
	}
}

func TestADrainLeavesTheEventsThatTheProviderWillNotAnswerFor(t *testing.T) {
	b := newTill(t)
	b.Destination(apptest.Billing).Sender.(*stripe.Config).WebhookSecret = secret.New("whsec_test")
	b.Stripe.SetFaults(func(fakestripe.Call) fakestripe.Fault { return fakestripe.Fault{Kind: fakestripe.Unauthorized} })
	b.Exec(`INSERT INTO outbox.hints (destination, event_id, happened_at, type, event, object_id, part_id, scope)
		SELECT 'billing', 'evt_' || n, now(), 'payment_intent.succeeded', '', 'pi_' || n, '', '' FROM generate_series(1, 400) n`)
	b.Drain()
	reads, left := b.Stripe.Count(fakestripe.OpRetrieve), apptest.Value[int](b.Rig, `SELECT count(*) FROM outbox.hints WHERE forget_at IS NULL`)
	if reads == 0 || reads >= 400 || left != 400 {
		t.Errorf("the drain made %d reads and left %d events, want a few reads and all the events", reads, left)
	}
}
