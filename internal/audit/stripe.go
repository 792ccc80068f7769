package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/stripe"
)

// readStripe files the period's intents of every account, and then the older ones
// with the same keys. Any account may add a key, so that must wait for all of them.
func (a *audit) readStripe(ctx context.Context) error {
	newest := map[stripe.Intent]place{}
	for _, at := range a.sortedPlaces() {
		if err := a.excuse(&at, a.readPeriod(ctx, &at, newest)); err != nil {
			return err
		}
	}
	return a.readHistory(ctx)
}

// readPeriod reads one account. The map newest holds the first intent of every list so far.
// A list that starts with one of those is of an account that another destination shares,
// and is not read again.
func (a *audit) readPeriod(ctx context.Context, at *place, newest map[stripe.Intent]place) error {
	s := a.sources[at.destination]
	first := true
	for intent, err := range s.sender.Intents(ctx, at.account, a.result.Since, s.timeout, s.pace, s.retry) {
		if err != nil {
			return err
		}
		if first {
			if other, seen := newest[intent]; seen && !a.unread[other] {
				a.shared[*at] = other
				return nil
			}
			newest[intent], first = *at, false
		}
		// Stripe's filter goes by whole seconds, so the list may start a little early.
		if wire := dedupe.WireOf(intent.BillingKey); wire != "" && !intent.Created.Before(a.result.Since) {
			a.open(wire).add(payment{intent, at})
		}
		a.listed()
	}
	return nil
}

// sameAs returns the place through which an account is read.
func (a *audit) sameAs(at place) place { return cmp.Or(a.shared[at], at) }

func (a *audit) listed() {
	a.done.Listed++
	a.progress(a.done)
}

// excuse turns a list's error into the audit's, unless a connected account refused the
// list. Those often leave a platform, which must not end the audit of the rest.
func (a *audit) excuse(at *place, err error) error {
	failed, ok := errors.AsType[*stripe.ReadError](err)
	if !ok || at.account == "" || failed.Result.Code != "account_invalid" && failed.Result.Code != "read_forbidden" {
		return at.explain("list the payments", err)
	}
	for _, each := range a.sortedPlaces() {
		if a.sameAs(each) == *at {
			a.unread[each] = true
			a.result.Unread = append(a.result.Unread, Unread{each.destination, each.account, a.places[each], err.Error()})
		}
	}
	return nil
}

// rereadPayments fetches those of a key's intents whose status can still
// change, and the one that its row names, whatever key that has now.
func (a *audit) rereadPayments(ctx context.Context, wire string) error {
	d := a.dossiers[wire]
	if d.row == nil {
		return nil
	}
	for _, p := range d.payments {
		if p.Status != statusSucceeded && p.Status != statusCanceled && len(a.judge(wire)) > 0 {
			if err := a.fetch(ctx, d, p.place, p.ID); err != nil {
				return err
			}
		}
	}
	if !d.lacksOwn() {
		return nil
	}
	id := d.row.ProviderID
	if err := a.fetch(ctx, d, new(placeOf(d.row)), id); err != nil || d.lacksOwn() {
		return err
	}
	// Someone changed this intent's billing_key to another key. Count that once,
	// against this row, and not again as a payment of the other key.
	other := a.dossiers[dedupe.WireOf(d.payments[d.index(id)].BillingKey)]
	if other != nil && other != d && (other.row == nil || other.row.ProviderID != id) {
		other.payments = slices.DeleteFunc(other.payments, func(p payment) bool { return p.ID == id })
	}
	return nil
}

func (a *audit) fetch(ctx context.Context, d *dossier, at *place, id string) error {
	s := a.sources[at.destination]
	if s == nil || a.unread[*at] {
		return nil
	}
	intent, err := s.sender.Retrieve(ctx, at.account, id, s.timeout, s.pace, s.retry)
	if err == nil {
		d.add(payment{intent, at})
	}
	if errors.Is(err, stripe.ErrNoSuchIntent) {
		return nil
	}
	return at.explain("fetch "+id, err)
}

func (at *place) explain(what string, err error) error {
	if err == nil {
		return nil
	}
	if at.account != "" {
		what += " of " + at.account
	}
	return fmt.Errorf("the audit is incomplete and proves nothing: %s could not %s: %w", at.destination, what, err)
}
