package audit

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/money"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/stripe"
)

// refund is a refund at Stripe, and where it can be listed again.
type refund struct {
	stripe.ListedRefund
	place *place
}

// made includes a refund that is on its way.
func (r refund) made() bool { return r.Status != "failed" && r.Status != statusCanceled }

// refundCase is what the ledger and Stripe each say about one refund's key.
type refundCase struct {
	row *outbox.Billed
	ids []string
}

func (a *audit) openCase(wire string) *refundCase {
	if a.cases[wire] == nil {
		a.cases[wire] = &refundCase{}
	}
	return a.cases[wire]
}

// keepRefund files a refund, in place of an earlier reading. It opens no case.
func (a *audit) keepRefund(r refund) {
	a.refunds[r.ID] = r
	if c := a.cases[dedupe.WireOf(r.Metadata.BillingKey)]; c != nil && !slices.Contains(c.ids, r.ID) {
		c.ids = append(c.ids, r.ID)
	}
}

// auditRefunds compares the period's refunds, in the same order as the charges: the ledger,
// then Stripe, then both again for what looks wrong.
func (a *audit) auditRefunds(ctx context.Context) (found []Discrepancy, _ error) {
	for _, at := range a.sortedPlaces() {
		if a.unread[at] || a.sameAs(at) != at {
			continue
		}
		if err := a.listRefunds(ctx, &at); err != nil {
			return nil, err
		}
	}
	wires := slices.Sorted(maps.Keys(a.cases))
	suspects := slices.DeleteFunc(slices.Clone(wires), func(wire string) bool { return a.cases[wire].row != nil && a.judgeRefund(wire) == nil })
	if err := a.rereadRows(ctx, suspects); err != nil {
		return nil, err
	}
	if err := a.relistRefunds(ctx, wires); err != nil {
		return nil, err
	}
	a.claimRekeyed()
	for _, wire := range wires {
		found = append(found, a.judgeRefund(wire)...)
		a.result.Refunds += len(a.cases[wire].ids)
	}
	return found, nil
}

// listRefunds reads one account's refunds of the period. An API key that may not read
// refunds is enough for an outbox that has made none.
func (a *audit) listRefunds(ctx context.Context, at *place) error {
	s := a.sources[at.destination]
	for listed, err := range s.sender.RefundsSince(ctx, at.account, a.result.Since, s.timeout, s.pace, s.retry) {
		if failed, ok := errors.AsType[*stripe.ReadError](err); ok && failed.Result.Code == "read_forbidden" && !a.refundedThrough(*at) {
			a.result.RefundsUnread = true
			return nil
		} else if err != nil {
			return at.explain("list the refunds", err)
		}
		if wire := dedupe.WireOf(listed.Metadata.BillingKey); wire != "" {
			a.openCase(wire)
		}
		a.keepRefund(refund{listed, at})
		a.listed()
	}
	return nil
}

// refundedThrough reports whether the ledger has a refund of the period that may be in an account.
func (a *audit) refundedThrough(at place) bool {
	for _, c := range a.cases {
		if c.row != nil && a.sameAs(a.placeOfFollowUp(c.row)) == at {
			return true
		}
	}
	return false
}

// chargeOf returns the row of a follow-up's charge, or nil if it was not read.
func (a *audit) chargeOf(followUp *outbox.Billed) *outbox.Billed {
	if d := a.dossiers[dedupe.WireKey(followUp.FollowUp.ChargeKey)]; d != nil {
		return d.row
	}
	return nil
}

func (a *audit) placeOfFollowUp(row *outbox.Billed) place {
	if charge := a.chargeOf(row); charge != nil {
		return place{row.Destination, charge.Charge.Account}
	}
	return placeOf(row)
}

// relistRefunds lists the refunds of single intents: where a key looks wrong, and where the
// intent is older than the period, so that the key's other refund may be older too.
func (a *audit) relistRefunds(ctx context.Context, wires []string) error {
	recent, wanted := map[string]bool{}, map[string]*place{}
	for _, d := range a.dossiers {
		for _, p := range d.payments {
			recent[p.ID] = !p.Created.Before(a.result.Since)
		}
	}
	for _, wire := range wires {
		c, wrong := a.cases[wire], a.judgeRefund(wire) != nil
		want := func(intentID string, at *place) {
			if intentID != "" && (wrong || !recent[intentID]) && a.sources[at.destination] != nil && !a.unread[*at] {
				wanted[intentID] = at
			}
		}
		for _, id := range c.ids {
			want(a.refunds[id].IntentID, a.refunds[id].place)
		}
		if c.row != nil && c.row.State == dedupe.StateSent && a.chargeOf(c.row) != nil {
			want(a.chargeOf(c.row).ProviderID, new(a.placeOfFollowUp(c.row)))
		}
	}
	for _, intentID := range slices.Sorted(maps.Keys(wanted)) {
		at := wanted[intentID]
		s := a.sources[at.destination]
		for listed, err := range s.sender.RefundsOf(ctx, at.account, intentID, s.timeout, s.pace, s.retry) {
			if err != nil {
				return at.explain("list the refunds of "+intentID, err)
			}
			a.keepRefund(refund{listed, at})
		}
		a.done.Rechecked++
		a.progress(a.done)
	}
	return nil
}

// claimRekeyed gives each row the refund that it names, if someone has changed that one's
// billing_key. That is then one finding, and not a missing refund and a stray one.
func (a *audit) claimRekeyed() {
	for _, c := range a.cases {
		if c.row == nil || c.row.State != dedupe.StateSent {
			continue
		}
		if own, listed := a.refunds[c.row.ProviderID]; listed && !slices.Contains(c.ids, own.ID) {
			c.ids = append(c.ids, own.ID)
			if other := a.cases[dedupe.WireOf(own.Metadata.BillingKey)]; other != nil && (other.row == nil || other.row.ProviderID != own.ID) {
				other.ids = slices.DeleteFunc(other.ids, func(id string) bool { return id == own.ID })
			}
		}
	}
}

// judgeRefund is judge for a refund's key.
func (a *audit) judgeRefund(wire string) (found []Discrepancy) {
	c := a.cases[wire]
	where := func(keep func(refund) bool) (kept []refund) {
		for _, id := range c.ids {
			if keep(a.refunds[id]) {
				kept = append(kept, a.refunds[id])
			}
		}
		return kept
	}
	note := func(kind Kind, about []refund, detail string) {
		found = append(found, a.refundFinding(c.row, kind, about, detail))
	}

	made, row := where(refund.made), c.row
	if len(made) > 1 {
		note(RefundedTwice, made, fmt.Sprintf("%d refunds have this key", len(made)))
	}
	if row == nil {
		if len(made) > 0 {
			note(RefundedWithoutRow, made, "no refund in the ledger has this key")
		}
		return found
	}
	if want := row.FollowUp.Amount; want != 0 {
		if differing := where(func(r refund) bool { return r.made() && r.Amount != want }); len(differing) > 0 {
			note(AmountDiffers, differing, "the row refunds "+money.Format(want, differing[0].Currency))
		}
	}
	if rekeyed := where(func(r refund) bool { return dedupe.WireOf(r.Metadata.BillingKey) != wire }); len(rekeyed) > 0 {
		note(BillingKeyChanged, rekeyed, fmt.Sprintf("its refund has the billing_key %q", rekeyed[0].Metadata.BillingKey))
	}
	switch sent := row.State == dedupe.StateSent; {
	case sent && len(made) == 0 && !a.unread[a.placeOfFollowUp(row)]:
		note(SentNotRefunded, where(func(refund) bool { return true }), "Stripe shows no money returned for this row")
	case !sent && len(made) > 0 && row.State.Finished():
		note(FailedButRefunded, made, "the row is "+string(row.State)+", but was refunded")
	}
	return found
}

func (a *audit) refundFinding(row *outbox.Billed, kind Kind, about []refund, detail string) Discrepancy {
	f := Discrepancy{Kind: kind, Intents: []string{}, Detail: detail}
	if row != nil {
		f.Key, f.Destination, f.Account, f.State = row.Key, row.Destination, a.placeOfFollowUp(row).account, row.State
	} else {
		f.Key, f.Destination = dedupe.KeyOf(about[0].Metadata.BillingKey), about[0].place.destination
	}
	for _, r := range about {
		f.Account, f.Refunds = r.place.account, append(f.Refunds, r.ID)
		if r.IntentID != "" && !slices.Contains(f.Intents, r.IntentID) {
			f.Intents = append(f.Intents, r.IntentID)
		}
		f.Detail += fmt.Sprintf("; %s is %s, %s", r.ID, money.Format(r.Amount, r.Currency), r.Status)
	}
	return f
}
