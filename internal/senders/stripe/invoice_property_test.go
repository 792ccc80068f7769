package stripe_test

import (
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/stripe"
)

// seedHistories makes the histories the same on every run. To search further:
//
//	go test ./internal/senders/stripe -run Invoice -rapid.seed=0 -rapid.checks=100000
func seedHistories() {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "400", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
}

// The real rule and the real sender act on one declined invoice at the fake. Its follow-ups
// take no turns here, so this shows what holds even without the database's help.
func TestNoHistoryPaysAnInvoiceOrMakesARefundTwice(t *testing.T) {
	t.Parallel()
	var current atomic.Pointer[fakestripe.Server]
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { current.Load().ServeHTTP(w, r) }))
	t.Cleanup(server.Close)
	sender := newSender(t, server.URL)
	reached := map[string]bool{}

	rapid.Check(t, func(rt *rapid.T) {
		v := &invoice{t: rt, fake: fakestripe.New(fakestripe.Options{}), sender: sender, now: time.Now()}
		current.Store(v.fake)
		v.intent = sender.Send(t.Context(), senders.Request{Key: key, Body: freeze(t, sender, charge(fakestripe.MethodInsufficientFunds))}).ProviderID
		v.live()
		for _, f := range v.rows {
			reached[fmt.Sprint(f.kind, " ", f.State)] = true
		}
	})
	for _, end := range []string{"retry sent", "retry declined", "retry cancelled", "void sent", "void cancelled", "refund sent", "refund failed"} {
		if !reached[end] {
			t.Errorf("no history had a %s", end)
		}
	}
}

type invoice struct {
	t      *rapid.T
	fake   *fakestripe.Server
	sender *stripe.Sender
	now    time.Time
	intent string
	rows   []followUpRow
	backup []followUpRow
}

// followUpRow is what the database keeps of a follow-up.
type followUpRow struct {
	dedupe.Row
	key, kind, payload string
	frozen             []byte
	// forgotten means that a restore may have hidden a request from the row.
	forgotten bool
}

func draw[T any](v *invoice, label string, values ...T) T {
	return rapid.SampledFrom(values).Draw(v.t, label)
}

func (v *invoice) live() {
	policy := stripe.Type.Defaults.Policy()
	for range 25 {
		switch draw(v, "event", "work", "work", "work", "enqueue", "by hand", "bank", "wait", "backup", "restore") {
		case "enqueue":
			v.enqueue()
		case "work":
			if len(v.rows) > 0 {
				f := &v.rows[rapid.IntRange(0, len(v.rows)-1).Draw(v.t, "row")]
				for range draw(v, "claims", 2, 1) {
					v.work(f, policy)
				}
			}
		case "by hand":
			v.payByHand()
		case "bank":
			if intent, _ := v.fake.Intent(v.intent); intent.Status == fakestripe.StatusProcessing {
				v.fake.Settle(v.intent, draw(v, "debit", fakestripe.StatusSucceeded, fakestripe.StatusDeclined))
			}
		case "wait":
			wait := draw(v, "wait", policy.Settle, 25*time.Hour)
			if v.now = v.now.Add(wait); wait > policy.KeyWindow {
				v.fake.ExpireKeys()
			}
		case "backup":
			v.backup = slices.Clone(v.rows)
		case "restore":
			v.restore()
		}
		v.judge()
	}
}

func (v *invoice) enqueue() {
	f := followUpRow{
		Row: dedupe.Row{State: dedupe.StatePending, CreatedAt: v.now, FollowUp: true},
		key: fmt.Sprint("f", len(v.rows)), kind: draw(v, "kind", "retry", "refund", "retry", "refund", "void"),
	}
	members := map[string][]string{
		"retry":  {`, "payment_method": "pm_card_visa"`, ``, `, "payment_method": "pm_processing"`, `, "payment_method": "pm_card_chargeDeclinedLostCard"`},
		"refund": {`, "amount": 300`, `, "amount": 1500`, ``},
		"void":   {``},
	}
	f.payload = fmt.Sprintf(`{"%s_of": %q%s}`, f.kind, key, draw(v, "members", members[f.kind]...))
	v.rows = append(v.rows, f)
}

// payByHand does nothing if the intent cannot be paid now.
func (v *invoice) payByHand() { _, _ = v.fake.PayByHand(v.intent, fakestripe.MethodVisa) }

// restore goes back to the backup. The application then enqueues its later follow-ups again.
func (v *invoice) restore() {
	for i := range v.rows {
		f := &v.rows[i]
		if i < len(v.backup) {
			*f = v.backup[i]
		} else {
			f.Row, f.frozen = dedupe.Row{State: dedupe.StatePending, CreatedAt: v.now, FollowUp: true}, nil
		}
		f.forgotten = true
	}
}

// work is one claim of a row, as the engine does it.
func (v *invoice) work(f *followUpRow, policy dedupe.Policy) {
	switch policy.Decide(f.Row, v.now).Step {
	case dedupe.Look:
		v.look(f, policy)
	case dedupe.Send:
		fault := fakestripe.Fault{Kind: draw(v, "fault",
			fakestripe.None, fakestripe.DropAfter, fakestripe.DropBefore, fakestripe.BadGatewayAfter, fakestripe.Error500Charged, fakestripe.RateLimit)}
		if draw(v, "paid meanwhile", false, false, false, true) {
			fault.During = v.payByHand
		}
		v.fake.SetFaults(func(fakestripe.Call) fakestripe.Fault { return fault })
		got := v.sender.Send(v.t.Context(), senders.Request{Key: f.key, Body: f.frozen})
		v.fake.SetFaults(nil)
		if f.Row = policy.AfterSend(f.Row, dedupe.SendResult{Outcome: got.Outcome, Caution: got.Caution, Started: v.now, Ended: v.now}).Row; !f.InDoubt() {
			f.frozen = nil
		}
	case dedupe.Skip:
	}
}

func (v *invoice) look(f *followUpRow, policy dedupe.Policy) {
	request := f.frozen
	if request == nil {
		prepared, err := v.sender.Prepare(f.key, []byte(f.payload))
		if request = prepared.Frozen; err != nil {
			v.t.Fatal(err)
		}
	}
	look := v.sender.Look(v.t.Context(), senders.LookRequest{Key: f.key, Frozen: request, Followed: &senders.Followed{
		Payment: senders.Payment{Key: key, ProviderID: v.intent, Charge: senders.Charge{Customer: "cus_1", Amount: 1999, Currency: "usd"}},
		Tries:   []senders.Try{{Method: fakestripe.MethodInsufficientFunds}}, InDoubt: f.InDoubt(),
		Voided: slices.ContainsFunc(v.rows, func(other followUpRow) bool { return other.kind == "void" }),
	}})
	wasInDoubt := f.InDoubt()
	f.Row = policy.AfterLook(f.Row, dedupe.LookResult{
		Verdict: look.Verdict, Outcome: look.Result.Outcome, IfSettled: look.IfSettled, Listed: v.now, Ended: v.now,
	}).Row
	if look.Result.NextRequest != "" {
		f.frozen = []byte(look.Result.NextRequest)
	}
	if f.kind == "retry" && wasInDoubt && f.State == dedupe.StateCancelled {
		v.t.Fatalf("%s was cancelled in doubt", f.key)
	}
}

// judge checks every row against the fake's own count.
func (v *invoice) judge() {
	intent, _ := v.fake.Intent(v.intent)
	if len(v.fake.AllIntents()) != 1 || v.fake.Payments(v.intent) > 1 {
		v.t.Fatalf("the invoice has the intents %+v", v.fake.AllIntents())
	}
	for _, f := range v.rows {
		refunds := len(v.fake.Refunds(f.key))
		attempts := len(slices.DeleteFunc(v.fake.Attempts(v.intent), func(a fakestripe.Attempt) bool { return a.Key != f.key }))
		truthful := refunds <= 1 && (attempts <= 1 || f.forgotten)
		switch f.State {
		case dedupe.StateSent:
			truthful = truthful && map[string]bool{
				"retry": intent.Status == fakestripe.StatusSucceeded, "void": intent.Status == fakestripe.StatusCanceled, "refund": refunds == 1,
			}[f.kind]
		case dedupe.StateFailed, dedupe.StateCancelled:
			truthful = truthful && (refunds+attempts == 0 || f.forgotten)
		default:
		}
		if !truthful {
			v.t.Fatalf("%s made %d refunds and %d attempts, the intent is %s, and the row is %+v", f.payload, refunds, attempts, intent.Status, f.Row)
		}
	}
}
