package audit

import (
	"fmt"
	"slices"
	"strings"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/money"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// Kind is a way for the ledger and Stripe to disagree.
type Kind string

// The kinds of Discrepancy.
const (
	PaidTwice         Kind = "paid_twice"
	SentNotPaid       Kind = "sent_not_paid"
	PaidWithoutRow    Kind = "paid_without_row"
	AmountDiffers     Kind = "amount_differs"
	DeclinedButPaid   Kind = "declined_but_paid"
	FailedButPaid     Kind = "failed_but_paid"
	BillingKeyChanged Kind = "billing_key_changed"
	VoidedButPaid     Kind = "voided_but_paid"
	RepeatNotApproved Kind = "repeat_not_approved"

	RefundedTwice      Kind = "refunded_twice"
	SentNotRefunded    Kind = "sent_not_refunded"
	RefundedWithoutRow Kind = "refunded_without_row"
	FailedButRefunded  Kind = "failed_but_refunded"
)

// Discrepancy is one finding of an audit.
type Discrepancy struct {
	Kind Kind `json:"kind"`
	// Key is the dedupe key. With no row, it is what the billing_key decodes to.
	Key         string       `json:"key"`
	Destination string       `json:"destination"`
	Account     string       `json:"account,omitempty"`
	State       dedupe.State `json:"state,omitempty"`
	Intents     []string     `json:"intents"`
	Refunds     []string     `json:"refunds,omitempty"`
	Detail      string       `json:"detail"`
}

const (
	statusSucceeded  = "succeeded"
	statusProcessing = "processing"
	statusCanceled   = "canceled"
)

// paid includes a debit that is on its way, since it needs nothing more to arrive.
func (p payment) paid() bool { return p.Status == statusSucceeded || p.Status == statusProcessing }

func (d *dossier) where(keep func(payment) bool) []payment {
	return slices.DeleteFunc(slices.Clone(d.payments), func(p payment) bool { return !keep(p) })
}

// judge lists where the ledger and Stripe disagree on a key. An unfinished row may
// be paid or not: settling that is the reconciler's work.
func (a *audit) judge(wire string) (found []Discrepancy) {
	d := a.dossiers[wire]
	note := func(kind Kind, about []payment, detail string) { found = append(found, d.finding(kind, about, detail)) }

	paid := d.where(payment.paid)
	if len(paid) > 1 {
		note(PaidTwice, paid, fmt.Sprintf("%d payments have this key", len(paid)))
	}
	row := d.row
	if row == nil {
		if len(paid) > 0 {
			note(PaidWithoutRow, paid, "no charge in the ledger has this key")
		}
		return found
	}

	if want := row.Charge; want.Amount != 0 {
		differing := d.where(func(p payment) bool {
			return p.paid() && (p.Amount != want.Amount || !strings.EqualFold(p.Currency, want.Currency))
		})
		if len(differing) > 0 {
			note(AmountDiffers, differing, "the row is for "+money.Format(want.Amount, want.Currency))
		}
	}
	sent := row.State == dedupe.StateSent
	if i := d.index(row.ProviderID); sent && i >= 0 {
		if now := d.payments[i].BillingKey; now == "" {
			note(BillingKeyChanged, d.payments[i:i+1], "its intent has no billing_key")
		} else if dedupe.WireOf(now) != wire {
			note(BillingKeyChanged, d.payments[i:i+1], fmt.Sprintf("its intent has the billing_key %q", now))
		}
	}
	switch {
	case sent && len(paid) == 0 && !a.unread[placeOf(row)]:
		note(SentNotPaid, d.payments, "Stripe shows no payment for this row")
	case sent || len(paid) == 0 || !row.State.Finished():
	case row.State == dedupe.StateDeclined && row.Retrying:
		// The row follows once the retry's result is known.
	case row.State == dedupe.StateDeclined:
		note(DeclinedButPaid, paid, "the row is declined, but was paid")
	default:
		note(FailedButPaid, paid, "the row is "+string(row.State)+", but was paid")
	}
	return append(found, a.judgeFollowUps(d, paid)...)
}

// judgeFollowUps compares a charge's sent retries and voids with its payments.
func (a *audit) judgeFollowUps(d *dossier, paid []payment) (found []Discrepancy) {
	for _, row := range d.followUps {
		var f Discrepancy
		switch kind := row.FollowUp.Kind; {
		case kind == senders.KindRetry && len(paid) == 0 && !a.unread[placeOf(d.row)]:
			f = d.finding(SentNotPaid, d.payments, fmt.Sprintf("this retry is sent, but Stripe shows no payment for %q", d.row.Key))
		case kind == senders.KindVoid && len(paid) > 0:
			f = d.finding(VoidedButPaid, paid, fmt.Sprintf("this void is sent, but %q was paid", d.row.Key))
		default:
			continue
		}
		f.Key, f.State = row.Key, row.State
		found = append(found, f)
	}
	return found
}

func (d *dossier) finding(kind Kind, about []payment, detail string) Discrepancy {
	f := Discrepancy{Kind: kind, Intents: []string{}, Detail: detail}
	if row := d.row; row != nil {
		f.Key, f.Destination, f.Account, f.State = row.Key, row.Destination, row.Charge.Account, row.State
	} else {
		f.Key, f.Destination, f.Account = dedupe.KeyOf(about[0].BillingKey), about[0].place.destination, about[0].place.account
	}
	for _, p := range about {
		f.Intents = append(f.Intents, p.ID)
		f.Detail += fmt.Sprintf("; %s is %s, %s", p.ID, money.Format(p.Amount, p.Currency), p.Status)
		if p.place.account != f.Account && p.place.account != "" {
			f.Detail += ", on " + p.place.account
		}
	}
	return f
}
