//go:build unix

package main

import (
	"maps"
	"slices"
	"strings"

	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

// judgeInvoices counts money at the fake, and then holds the ledger to what it counted.
func (v *verdict) judgeInvoices(b *books) {
	var unapprovedEuros int64
	for _, key := range slices.Sorted(maps.Keys(b.files)) {
		f := b.files[key]
		v.countPayments(b, f)
		v.countRefunds(f)
		v.checkVoid(f)
		v.checkLedger(b, f)
		for _, t := range f.tries {
			switch {
			case t.By == fakestripe.ByHand || b.approves(t):
			case t.amount > maxAmount:
				v.find(overLimit, t.Key, "%d was tried, which is over max_amount", t.amount)
			case f.plot == abroad && t.paid():
				unapprovedEuros += t.amount
			}
		}
	}
	if unapprovedEuros > maxEuros {
		v.find(overLimit, "eur", "%d was taken, which is over max_total", unapprovedEuros)
	}
	for _, key := range b.strays {
		v.find(stray, key, "it belongs to no invoice")
	}
}

func (b *books) approves(t try) bool {
	at, approved := b.approved[t.Key]
	return approved && at.Before(t.At)
}

func (v *verdict) countPayments(b *books, f *file) {
	var payers []string
	tried := map[string]bool{}
	for _, t := range f.tries {
		if t.paid() {
			payers = append(payers, strings.TrimSpace(string(t.By)+" "+t.Key))
		}
		// A restore can make the ledger forget a declined try. To repeat it costs nobody anything.
		if t.By == fakestripe.ByHand || b.forgot(t.At) {
			continue
		}
		if tried[t.Key] {
			v.find(duplicateCharge, t.Key, "one message made two tries")
		}
		tried[t.Key] = true
	}
	if len(payers) > 1 {
		v.find(paidTwice, f.key(), "paid by %s", strings.Join(payers, ", and by "))
	}
	if len(f.intents) > 1 {
		v.find(duplicateCharge, f.key(), "%d PaymentIntents", len(f.intents))
	}
}

func (v *verdict) countRefunds(f *file) {
	made := map[string]bool{}
	for _, r := range f.refunds {
		asked := slices.ContainsFunc(f.entries, func(e entry) bool { return e.key == r.BillingKey })
		switch {
		case r.Reason == outsideReason:
		case !asked || r.Amount != f.tenth():
			v.find(stray, f.key(), "nobody asked for the refund %s of %d", r.ID, r.Amount)
		case made[r.BillingKey]:
			v.find(duplicateRefund, r.BillingKey, "%s is another refund under this key", r.ID)
		}
		made[r.BillingKey] = true
	}
}

// checkVoid has two witnesses. The database's is exact, but a restore can lose it. Stripe's
// must allow for a retry that began before the void, and was held up on its way.
func (v *verdict) checkVoid(f *file) {
	voided := f.voidedAt()
	if voided.IsZero() {
		return
	}
	for _, r := range f.rows {
		if r.Kind == "retry" && r.LastBegun != nil && r.LastBegun.After(voided) {
			v.find(retryAfterVoid, r.Key, "it began %s after the void was committed", r.LastBegun.Sub(voided))
		}
	}
	for _, t := range f.tries {
		if late := t.At.Sub(voided); t.By == fakestripe.ByConfirm && late > lease+longestFreeze+lateIntent {
			v.find(retryAfterVoid, t.Key, "Stripe tried the card %s after the void was committed", late)
		}
	}
}

// count adds the ingredients that the books show.
func (b *books) count(t *tally) {
	for _, f := range b.files {
		for _, e := range f.entries {
			t.addIf(replaces, e.result == "replaced")
			t.addIf(refusedReplaces, e.deed == replace && !e.corrects())
		}
		for _, try := range f.tries {
			confirm, scheduled := try.By == fakestripe.ByConfirm, strings.Contains(try.Key, "#try-")
			byHand := try.By == fakestripe.ByHand && try.paid()
			t.addIf(declines, try.By == fakestripe.ByCreate && !try.paid())
			t.addIf(askedRetries, confirm && !scheduled)
			t.addIf(scheduledRetries, confirm && scheduled)
			t.addIf(paidByRetry, confirm && try.paid())
			t.addIf(paidByHand, byHand)
			t.addIf(noticedByWatch, byHand && f.silent && len(f.rows) == 1)
			t.addIf(approvedRequests, b.approves(try))
			t.addIf(forgottenEffects, try.By != fakestripe.ByHand && b.forgot(try.At))
		}
		for _, r := range f.refunds {
			ours := r.Reason != outsideReason
			t.addIf(partialRefunds, ours)
			t.addIf(toldByEvent, !ours)
			t.addIf(forgottenEffects, ours && b.forgot(r.Created))
		}
		t.addIf(toldByEvent, f.disputed)
		t.addIf(cancelledIntents, len(f.intents) > 0 && f.intents[0].Status == fakestripe.StatusCanceled)
		for _, r := range f.rows {
			tries, refunds := f.triesOf(r.Key), f.refundsOf(r.Key)
			t.addIf(adoptedRetries, r.Kind == "retry" && r.AdoptedAt != nil && len(tries) > 0 && r.AdoptedAt.Sub(tries[0].At) > keyTTL)
			t.addIf(adoptedRefunds, r.AdoptedAt != nil && len(refunds) > 0 && r.AdoptedAt.Sub(refunds[0].Created) > keyTTL)
			t.addIf(stoppedByVoid, r.Code == "nothing_to_retry" && !f.voidedAt().IsZero())
			t.addIf(overMaxAmount, strings.Contains(r.Waited, "max_amount"))
			t.addIf(overMaxTotal, strings.Contains(r.Waited, "max_total"))
			t.addIf(overRepeatWindow, strings.Contains(r.Waited, "repeat_window"))
			t.addIf(begunByReleased, r.Released)
		}
	}
}
