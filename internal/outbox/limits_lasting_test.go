package outbox_test

import (
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
	"github.com/outbox-dispatcher/dispatcher/migrations"
)

func TestCorrectionIsScreenedAfterARestoreWhateverItReplaced(t *testing.T) {
	r := newTill(t, senders.Money{MaxAmount: usd(5000)})
	r.bill("a", "cus_1", 1000)
	// Its first request was lost, and a look showed that it had no effect.
	r.Exec(`INSERT INTO outbox.journal (message_id, at, kind, outcome) SELECT id, now() - interval '1 minute', 'attempt', 'doubt' FROM outbox.messages`)
	r.Exec(`SELECT outbox.put('a', 'billing', $1::text, on_conflict => 'replace')`, payloadFor("cus_1", 100000, fakestripe.MethodVisa))
	_, err := r.Store.DoubtAll(t.Context(), apptest.Billing)
	r.Must(err)
	r.Start()
	r.awaitWaiting("a", "max_amount")
}

func TestDrainLiftsOnlyTheLimitsThatItSet(t *testing.T) {
	f := fleet{newRig(t)}
	drain := func(n int64, m senders.Money) outbox.Registration {
		r := f.daemon(n, "stripe", keptLong)
		r.Drain, r.Destinations[0].Policy.MovesMoney, r.Destinations[0].Money = true, true, m
		return r
	}
	run := func(r outbox.Registration, rules string) {
		t.Helper()
		f.start(r)
		f.pass(1, r)
		f.Must(f.Store.Unregister(t.Context(), r))
		if got := apptest.Value[string](f.Rig, `SELECT coalesce((SELECT concat_ws(' ', max_amount, max_total) FROM outbox.money_rules), '')`); got != rules {
			t.Errorf("after the drain on %s, the rules are %q, want %q", r.Place, got, rules)
		}
	}
	run(drain(1, senders.Money{MaxAmount: usd(5)}), `{"usd": 5}`)
	run(drain(2, senders.Money{MaxTotal: usd(7)}), `{"usd": 5} {"usd": 7}`)
	run(drain(2, senders.Money{}), `{"usd": 5}`)
	run(drain(1, senders.Money{}), ``)
}

func TestApprovalOfAnAmountIsNoneOfARepeat(t *testing.T) {
	r := newTill(t, senders.Money{MaxAmount: usd(5000), RepeatWindow: time.Hour})
	r.bill("invoice/1", "cus_1", 9000)
	r.bill("invoice:1", "cus_1", 9000)
	r.Drain()
	r.wantTaken(0, 2)
	r.approve("invoice/1")
	r.Drain()
	r.approve("invoice:1")
	r.Drain()
	r.wantTaken(9000, 1)
	r.wantWaiting("invoice:1", "invoice/1 also charges cus_1 90.00 USD")

	r.approve("invoice:1")
	r.Drain()
	r.wantTaken(18000, 0)
}

func TestEditOfAChargeThatWaitsAfterARestoreIsWhatGoes(t *testing.T) {
	r := newTill(t, senders.Money{MaxAmount: usd(5000)})
	r.bill("a", "cus_1", 9000)
	_, err := r.Store.DoubtAll(t.Context(), apptest.Billing)
	r.Must(err)
	r.Start()
	r.Until("its doubt has ended", func() bool { return apptest.Value[bool](r.Rig, `SELECT outbox.refusal('cancel', 'a') IS NULL`) })
	r.wantWaiting("a", "max_amount")

	r.Exec(`UPDATE outbox.messages SET payload = $1::text::json`, payloadFor("cus_1", 900, fakestripe.MethodVisa))
	r.Until("it is screened again", func() bool { return r.waiting() == 1 || r.taken() > 0 })
	r.wantTaken(900, 0)
}

func TestRepeatWindowCountsAChargeThatARestoreMayHaveForgotten(t *testing.T) {
	window := senders.Money{RepeatWindow: time.Hour}
	for name, before := range map[string]senders.Money{"the limit was on": window, "it is set afterwards": {}} {
		t.Run(name, func(t *testing.T) {
			r := newTill(t, before)
			r.bill("forgotten", "cus_1", 9000)
			r.Drain()
			r.Exec(`TRUNCATE outbox.messages`)
			r.bill("forgotten", "cus_1", 9000)
			r.bill("twin", "cus_1", 9000)
			r.bill("other", "cus_1", 4000)
			daemon := r.As(migrations.Dispatcher)
			_, err := daemon.Store.DoubtAll(t.Context(), apptest.Billing)
			r.Must(err)

			// The twin's look comes first.
			lock := r.LockWith(`SELECT FROM outbox.queue WHERE message_id = (SELECT id FROM outbox.messages WHERE dedupe_key = 'forgotten') FOR UPDATE`)
			r.limit(window)
			daemon.Start()
			r.awaitWaiting("twin", "forgotten also charges cus_1")
			r.wantPaid("other")
			r.Must(lock.Rollback(t.Context()))
			r.wantPaid("forgotten")
			r.wantTaken(13000, 1)
		})
	}
}

func TestBacklogThatARestorePutInDoubtDoesNotUseUpMaxTotal(t *testing.T) {
	r := newTill(t, senders.Money{RepeatWindow: time.Hour})
	r.Drain()
	r.billAll("a", 10, 100)
	// No index could hold this customer.
	r.bill("odd", apptest.Value[string](r.Rig, `SELECT string_agg(md5(n::text), '') FROM generate_series(1, 300) n`), 100)
	_, err := r.Store.DoubtAll(t.Context(), apptest.Billing)
	r.Must(err)

	r.Exec(`UPDATE outbox.money_rules SET recall_before = (SELECT max(id) + 1 FROM outbox.messages)`)
	r.Until("the earlier charges are read", func() bool { return apptest.Value[bool](r.Rig, `SELECT outbox.recall_charges($1)`, apptest.Billing) })
	noted := apptest.Value[int](r.Rig, `SELECT count(*) FROM outbox.recent_charges`)
	if spent := apptest.Value[int](r.Rig, `SELECT outbox.spent($1, 'usd')::integer`, apptest.Billing); noted != 10 || spent != 0 {
		t.Errorf("%d charges are noted and %d is spent, want 10 and 0", noted, spent)
	}
}

func TestAnApprovalReleasesOneOfTwoLikeChargesThatARestorePutInDoubt(t *testing.T) {
	r := newTill(t, senders.Money{RepeatWindow: time.Hour})
	r.Drain()
	r.billAll("a", 10, 100)
	r.billAll("b", 10, 100)
	_, err := r.Store.DoubtAll(t.Context(), apptest.Billing)
	r.Must(err)

	r.Start()
	r.Until("none is in doubt", func() bool {
		return apptest.Value[int](r.Rig, `SELECT count(doubt_since) FROM outbox.messages`) == 0
	})
	r.Exec(`SELECT outbox.approve(a.dedupe_key, 'checked') FROM outbox.messages a
		JOIN outbox.messages b ON b.dedupe_key = replace(a.dedupe_key, 'a', 'b') AND b.id <> a.id WHERE b.state = 'pending'`)
	r.AwaitCount(dedupe.StateSent, 10)
	r.wantTaken(1000, 10)
}
