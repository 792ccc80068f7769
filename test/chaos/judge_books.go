//go:build unix

package main

import (
	"fmt"
	"slices"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

// checkLedger holds an invoice's rows to what the application asked for, and to what Stripe has.
func (v *verdict) checkLedger(b *books, f *file) {
	for _, e := range f.entries {
		if !f.hasRow(e.key) {
			v.find(lost, e.key, "its commit was acknowledged, and it has no row")
		}
	}
	for _, r := range f.rows {
		v.states[invoices][r.State]++
		if r.State == dedupe.StateUnknown {
			v.causes[destinationNames[invoices]+": "+r.Code]++
		}
		switch {
		case r.State == dedupe.StateUnknown && r.Code == "":
			v.find(unexplained, r.Key, "no error_code")
		case r.State == dedupe.StateProcessing, r.State == dedupe.StatePending && !f.waitsForGood(r):
			v.find(unfinished, r.Key, "%s (%s)", r.State, r.Code)
		case !b.agrees(f, r):
			v.find(mismatch, r.Key, "a %s is %s (%s), and Stripe has %s", r.Kind, r.State, r.Code, f.atStripe(r.Key))
		case !f.mayEndSo(r):
			v.find(lost, r.Key, "a good %s is %s (%s)", r.Kind, r.State, r.Code)
		case r.Kind == "charge":
			v.checkPayment(f, r)
			v.checkSchedule(f, r)
		}
	}
}

func (f *file) hasRow(key string) bool {
	return slices.ContainsFunc(f.rows, func(r invoiceRow) bool { return r.Key == key })
}

// waitsForGood reports whether a row is over a limit, and meant never to be approved.
func (f *file) waitsForGood(r invoiceRow) bool {
	return r.Code == "needs_approval" && !f.approvable && (f.plot == large || f.plot == abroad || f.plot == doubled || f.uncorrected())
}

// uncorrected reports whether every try to correct a wrong amount met the row in flight or in doubt.
func (f *file) uncorrected() bool {
	return f.plot == corrected && !slices.ContainsFunc(f.entries, entry.corrects)
}

// agrees holds a row's state to its documented meaning.
func (b *books) agrees(f *file, r invoiceRow) bool {
	made := r.State == dedupe.StateSent || r.State == dedupe.StateDeclined
	intent, exists := f.intentOf(f.key())
	switch r.Kind {
	case "charge":
		intent, exists = f.intentOf(r.Key)
		return made == exists && (!made || r.ProviderID == intent.ID && (r.State == dedupe.StateSent) == (intent.Status == fakestripe.StatusSucceeded))
	case "refund":
		refunds := f.refundsOf(r.Key)
		if len(refunds) == 0 {
			return !made
		}
		// A refund that fails after it was sent stays sent. outbox.payments then leaves it out.
		return made && r.ProviderID == refunds[0].ID && (r.State == dedupe.StateSent || refunds[0].Status == fakestripe.RefundFailed)
	case "void":
		return r.State != dedupe.StateSent || !exists || intent.Status == fakestripe.StatusCanceled
	}
	// A retry in doubt takes for its own what the customer did meanwhile, so only one that ended untried is strict.
	if !made {
		return !slices.ContainsFunc(f.triesOf(r.Key), func(t try) bool { return !b.forgot(t.At) })
	}
	return r.State == dedupe.StateDeclined || !f.paidAt().IsZero()
}

// mayEndSo keeps a dispatcher from passing by giving up: what is failed or cancelled needs its reason.
func (f *file) mayEndSo(r invoiceRow) bool {
	if r.State != dedupe.StateFailed && r.State != dedupe.StateCancelled {
		return true
	}
	switch paid := !f.paidAt().IsZero(); r.Code {
	case "already_paid":
		return paid
	case "nothing_to_retry":
		return !f.voidedAt().IsZero()
	case "do_not_retry":
		return f.card.DeclineCode != softDecline
	case "nothing_to_refund":
		return slices.ContainsFunc(f.entries, func(e entry) bool { return e.key == r.Key && e.deed == hastyRefund })
	case "invalid_payload":
		return f.uncorrected()
	}
	return false
}

// checkPayment compares a charge's intent with the application's last word, and with outbox.payments.
func (v *verdict) checkPayment(f *file, r invoiceRow) {
	got := f.payments[r.Key]
	want := payment{Key: r.Key, State: r.State, Customer: f.customer(), Currency: f.currency(), ProviderID: got.ProviderID, Amount: got.Amount}
	if intent, exists := f.intentOf(r.Key); exists {
		want.ProviderID, want.Amount, want.Disputed = intent.ID, intent.Amount, f.disputed
		for _, refund := range f.refunds {
			if refund.IntentID == intent.ID && refund.Status == fakestripe.RefundSucceeded {
				want.Refunded += refund.Amount
			}
		}
		asked := f.firstAmount()
		if slices.ContainsFunc(f.entries, entry.corrects) {
			asked = fmt.Sprint(f.amount)
		}
		if fmt.Sprint(intent.Amount) != asked {
			v.find(mismatch, r.Key, "the application was told that %s stands, and Stripe has %d", asked, intent.Amount)
		}
	}
	if got != want {
		v.find(mismatch, r.Key, "outbox.payments has %+v, and Stripe has %+v", got, want)
	}
}

// checkSchedule finds a decline that retry_declined has stopped trying too soon.
func (v *verdict) checkSchedule(f *file, r invoiceRow) {
	waits := slices.ContainsFunc(f.rows, func(other invoiceRow) bool { return other.Kind == "retry" && !other.State.Finished() })
	last := fmt.Sprintf("%s#try-%d", r.Key, scheduledTries+1)
	if r.State == dedupe.StateDeclined && f.card.DeclineCode == softDecline && f.voidedAt().IsZero() && !waits && !f.hasRow(last) {
		v.find(lost, r.Key, "it is declined, and %s was never added", last)
	}
}

// atStripe describes the invoice's objects, for a finding about one of its rows.
func (f *file) atStripe(key string) string {
	text := fmt.Sprintf("%d tries and %d refunds under its key", len(f.triesOf(key)), len(f.refundsOf(key)))
	for _, intent := range f.intents {
		text += fmt.Sprintf(", and %s of %s, which is %s", intent.ID, intent.BillingKey, intent.Status)
	}
	return text
}
