package audit

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/duration"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

// sameInvoiceWithin is how near to a decline a like charge is taken for another try at the same
// invoice. It is shorter than any month, so that the next month's charge is not.
const sameInvoiceWithin = 27 * duration.Day

// likeness is what like charges have in common. A customer's id belongs to one account.
type likeness struct {
	place              place
	customer, currency string
	amount             int64
}

func (a *audit) likenessOf(p payment) likeness {
	return likeness{a.sameAs(*p.place), p.Customer, strings.ToLower(p.Currency), p.Amount}
}

// paidByHand reports whether a row has followed its declined intent to a payment that no retry made.
func paidByHand(row *outbox.Billed) bool {
	return row.WasDeclined && !row.Retried && (row.State == dedupe.StateSent || row.State == dedupe.StateProcessing)
}

func (a *audit) repeatWindow(row *outbox.Billed) time.Duration {
	if s := a.sources[row.Destination]; s != nil {
		return s.repeatWindow
	}
	return 0
}

// watchLikes notes the charges whose like ones matter, so that the history keeps those too.
func (a *audit) watchLikes() {
	for _, d := range a.dossiers {
		if row := d.row; row != nil && (paidByHand(row) || a.repeatWindow(row) > 0) {
			c := row.Charge
			a.likes[likeness{a.sameAs(placeOf(row)), c.Customer, strings.ToLower(c.Currency), c.Amount}] = map[string]payment{}
			for _, p := range d.payments {
				a.likes[a.likenessOf(p)] = map[string]payment{}
			}
		}
	}
}

// keepLike files a payment with its like ones, if those are watched. One with no key is another program's.
func (a *audit) keepLike(p payment) {
	if likes := a.likes[a.likenessOf(p)]; likes != nil && p.paid() && p.BillingKey != "" && p.Customer != "" {
		likes[p.ID] = p
	}
}

// auditRepeats finds one invoice paid under two keys. A payment that was refunded in full no longer counts.
func (a *audit) auditRepeats(ctx context.Context) (found []Discrepancy, _ error) {
	for _, d := range a.dossiers {
		for _, p := range d.payments {
			a.keepLike(p)
		}
	}
	returned := map[string]int64{}
	for _, r := range a.refunds {
		if r.made() {
			returned[r.IntentID] += r.Amount
		}
	}
	for _, likes := range a.likes {
		maps.DeleteFunc(likes, func(id string, p payment) bool { return returned[id] >= p.Amount })
	}
	var suspects []string
	for wire, d := range a.dossiers {
		if a.judgeRepeat(d) != nil {
			suspects = append(suspects, wire)
		}
	}
	slices.Sort(suspects)
	// A charge may have been approved and paid since its row was read.
	if err := a.rereadRows(ctx, suspects); err != nil {
		return nil, err
	}
	for _, wire := range suspects {
		found = append(found, a.judgeRepeat(a.dossiers[wire])...)
	}
	return found, nil
}

func (a *audit) judgeRepeat(d *dossier) []Discrepancy {
	paid := d.where(payment.paid)
	if d.row == nil || len(paid) == 0 {
		return nil
	}
	own, window := paid[0], a.repeatWindow(d.row)
	likes := a.likes[a.likenessOf(own)]
	if _, counts := likes[own.ID]; !counts {
		return nil
	}
	others := func(within time.Duration, keep func(payment) bool) (kept []payment, keys string) {
		var names []string
		for _, id := range slices.Sorted(maps.Keys(likes)) {
			if p := likes[id]; d.index(id) < 0 && own.Created.Sub(p.Created).Abs() < within && keep(p) {
				kept, names = append(kept, p), append(names, fmt.Sprintf("%q", dedupe.KeyOf(p.BillingKey)))
			}
		}
		return kept, strings.Join(names, ", ")
	}

	if paidByHand(d.row) {
		if like, keys := others(max(window, sameInvoiceWithin), func(payment) bool { return true }); like != nil {
			return []Discrepancy{d.finding(DeclinedButPaid, append(paid[:1], like...), "it was declined and then paid by hand, and a like charge was paid too, as "+keys)}
		}
	}
	if like, keys := others(window, func(p payment) bool { return !d.row.Approved && a.repeats(d.row, own, p) }); like != nil {
		detail := fmt.Sprintf("a like charge was paid as %s less than %s earlier, and nobody approved this one", keys, duration.Format(window))
		return []Discrepancy{d.finding(RepeatNotApproved, append(paid[:1], like...), detail)}
	}
	return nil
}

// repeats reports whether a row's payment is the one of two like payments that needed an approval.
func (a *audit) repeats(row *outbox.Billed, own, other payment) bool {
	d := a.dossiers[dedupe.WireOf(other.BillingKey)]
	if d == nil || d.row == nil {
		return !other.Created.After(own.Created)
	}
	order := own.Created.Compare(other.Created)
	switch {
	case paidByHand(d.row):
		return false // The other row has the finding.
	case d.row.Approved && (order == 0 || d.row.Retried):
		return false // It was the later to be paid: Stripe's times are whole seconds, and a retry keeps its intent's.
	}
	return cmp.Or(order, cmp.Compare(row.ID, d.row.ID)) > 0
}
