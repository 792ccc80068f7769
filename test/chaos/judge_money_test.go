//go:build unix

package main

import (
	"io"
	"slices"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

// The rows and the tries of cleanBooks, by their places.
const (
	chargeRow, retryRow, voidRow, refundRow = 0, 1, 2, 3
	firstTry, secondTry                     = 0, 1
)

func second(n int) time.Time { return time.Unix(int64(n), 0) }

func newTry(by fakestripe.Source, key, status string, at int) try {
	return try{fakestripe.Attempt{By: by, Key: key, Status: status, At: second(at)}, 5000}
}

// cleanBooks has one invoice: declined, paid by a retry, voided too late, and partly refunded.
func cleanBooks() (*books, *file) {
	const key, retryKey, voidKey, refundKey = "invoice/0", "invoice/0#try-2", "invoice/0#void", "invoice/0#refund"
	f := &file{
		invoice: &invoice{plot: dunned, amount: 5000, card: fakestripe.Card{DeclineCode: softDecline}},
		entries: []entry{{deed: bill, key: key}, {deed: void, key: voidKey, at: second(30)}, {deed: refund, key: refundKey}},
		rows: []invoiceRow{
			chargeRow: {Key: key, Kind: "charge", State: dedupe.StateSent, ProviderID: "pi_1"},
			retryRow:  {Key: retryKey, Kind: "retry", State: dedupe.StateSent, LastBegun: new(second(20))},
			voidRow:   {Key: voidKey, Kind: "void", State: dedupe.StateCancelled, Code: "already_paid"},
			refundRow: {Key: refundKey, Kind: "refund", State: dedupe.StateSent, ProviderID: "re_1"},
		},
		payments: map[string]payment{
			key: {Key: key, State: dedupe.StateSent, Customer: "cus_invoice0", Currency: "usd", ProviderID: "pi_1", Amount: 5000, Refunded: 500},
		},
		intents: []fakestripe.Intent{{ID: "pi_1", BillingKey: key, Amount: 5000, Status: fakestripe.StatusSucceeded}},
		tries: []try{
			firstTry:  newTry(fakestripe.ByCreate, key, fakestripe.StatusDeclined, 10),
			secondTry: newTry(fakestripe.ByConfirm, retryKey, fakestripe.StatusSucceeded, 20),
		},
		refunds: []fakestripe.Refund{{ID: "re_1", IntentID: "pi_1", BillingKey: refundKey, Amount: 500, Status: fakestripe.RefundSucceeded}},
	}
	return &books{files: map[string]*file{key: f}, approved: map[string]time.Time{}}, f
}

func (f *file) setPayment(edit func(*payment)) {
	p := f.payments[f.key()]
	edit(&p)
	f.payments[f.key()] = p
}

func (f *file) setRow(n int, state dedupe.State, code string) {
	f.rows[n].State, f.rows[n].Code = state, code
}

func (f *file) tryAgain(by fakestripe.Source, key, status string) {
	f.tries = append(f.tries, newTry(by, key, status, 15))
}

func TestJudgeFindsEachBrokenPromiseAboutMoney(t *testing.T) {
	const retryKey = "invoice/0#try-2"
	for name, c := range map[string]struct {
		spoil func(*books, *file)
		want  []offence
	}{
		"nothing wrong":    {func(*books, *file) {}, nil},
		"paid by hand too": {func(_ *books, f *file) { f.tryAgain(fakestripe.ByHand, "", fakestripe.StatusProcessing) }, []offence{paidTwice}},
		"a second intent":  {func(_ *books, f *file) { f.intents = append(f.intents, fakestripe.Intent{}) }, []offence{duplicateCharge}},
		"a retry tried twice": {
			func(_ *books, f *file) { f.tryAgain(fakestripe.ByConfirm, retryKey, fakestripe.StatusDeclined) }, []offence{duplicateCharge},
		},
		"a retry tried twice, across a restore": {func(b *books, f *file) {
			f.tryAgain(fakestripe.ByConfirm, retryKey, fakestripe.StatusDeclined)
			b.restores = []span{{second(14), second(15)}}
		}, nil},
		"refunded twice": {func(_ *books, f *file) {
			f.refunds = append(f.refunds, f.refunds[0])
			f.setPayment(func(p *payment) { p.Refunded *= 2 })
		}, []offence{duplicateRefund}},
		"a refund that nobody asked for": {func(_ *books, f *file) { f.entries = f.entries[:2] }, []offence{stray}},
		"over max_amount":                {func(_ *books, f *file) { f.tries[secondTry].amount = maxAmount + 1 }, []offence{overLimit}},
		"approved first":                 {func(b *books, f *file) { f.tries[secondTry].amount, b.approved[retryKey] = maxAmount+1, second(19) }, nil},
		"approved afterwards": {
			func(b *books, f *file) { f.tries[secondTry].amount, b.approved[retryKey] = maxAmount+1, second(21) }, []offence{overLimit},
		},
		"over max_total": {func(b *books, f *file) {
			f.plot, f.tries[secondTry].amount = abroad, maxEuros/2+1
			f.setPayment(func(p *payment) { p.Currency = "eur" })
			b.files["another"] = f
		}, []offence{overLimit}},
		"begun after its void":        {func(_ *books, f *file) { f.rows[retryRow].LastBegun = new(second(31)) }, []offence{retryAfterVoid}},
		"arrived just after its void": {func(_ *books, f *file) { f.tries[secondTry].At = second(31) }, nil},
		"arrived long after its void": {func(_ *books, f *file) { f.tries[secondTry].At = second(40) }, []offence{retryAfterVoid}},
		"a missing row":               {func(_ *books, f *file) { f.rows = f.rows[:refundRow] }, []offence{lost}},
		"declined, but paid":          {func(_ *books, f *file) { f.setRow(chargeRow, dedupe.StateDeclined, "") }, []offence{mismatch}},
		"cancelled, but tried":        {func(_ *books, f *file) { f.setRow(retryRow, dedupe.StateCancelled, "already_paid") }, []offence{mismatch}},
		"voided, but paid":            {func(_ *books, f *file) { f.setRow(voidRow, dedupe.StateSent, "") }, []offence{mismatch}},
		"unknown, but refunded":       {func(_ *books, f *file) { f.setRow(refundRow, dedupe.StateUnknown, "timeout") }, []offence{mismatch}},
		"given up":                    {func(_ *books, f *file) { f.setRow(voidRow, dedupe.StateFailed, "gave_up") }, []offence{lost}},
		"held under every limit":      {func(_ *books, f *file) { f.setRow(voidRow, dedupe.StatePending, "needs_approval") }, []offence{unfinished}},
		"a refund left out":           {func(_ *books, f *file) { f.setPayment(func(p *payment) { p.Refunded = 0 }) }, []offence{mismatch}},
		"a dispute left out":          {func(_ *books, f *file) { f.disputed = true }, []offence{mismatch}},
		"the old amount after a replace": {func(_ *books, f *file) {
			f.amount, f.entries = 5001, append(f.entries, entry{deed: replace, key: f.key(), result: "replaced"})
			f.plot = amended
		}, []offence{mismatch}},
		"a schedule that stopped": {func(_ *books, f *file) {
			f.entries, f.rows, f.tries, f.refunds = f.entries[:1], f.rows[:1], f.tries[:1], nil
			f.rows[chargeRow].State, f.intents[0].Status = dedupe.StateDeclined, fakestripe.StatusDeclined
			f.setPayment(func(p *payment) { p.State, p.Refunded = dedupe.StateDeclined, 0 })
		}, []offence{lost}},
	} {
		t.Run(name, func(t *testing.T) {
			b, f := cleanBooks()
			c.spoil(b, f)
			v := newVerdict()
			v.judgeInvoices(b)
			for o := range offences {
				if found := len(v.findings[o]) > 0; found != slices.Contains(c.want, o) {
					t.Errorf("%s: found is %t: %q", offenceNames[o], found, v.findings[o])
				}
			}
			if caught := v.conclude(io.Discard, "intent") == nil; caught != slices.Contains(c.want, paidTwice) {
				t.Errorf("a retry that creates an intent counts as caught: %t", caught)
			}
		})
	}
}

func TestARunFailsIfAnyIngredientNeverHappened(t *testing.T) {
	for missing := range ingredients + 1 {
		var happened tally
		for i := range ingredients {
			happened.addIf(i, i != missing)
		}
		var v verdict
		happened.demand(&v)
		if err := v.conclude(io.Discard, ""); (err == nil) != (missing == ingredients) {
			t.Errorf("without ingredient %d, the run ends with %v", missing, err)
		}
	}
}

// A sabotage names lines of the product, so a change there would otherwise show only in the chaos run.
func TestEverySabotageStillFitsTheSource(t *testing.T) {
	for name, s := range sabotages {
		if _, err := writeOverlay("../..", t.TempDir(), s.edits); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}
