package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/stripe"
)

// readStripe files the intents of every account. Lists go back to the start,
// because a key's other payment can be of any age. That takes a request per
// hundred intents, where asking by customer would take one per charge.
func (a *audit) readStripe(ctx context.Context) error {
	places := a.sortedPlaces()
	// An old intent is kept only if its key is known, so the keys that the
	// later accounts add must be known before the first is read.
	for i := 1; i < len(places); i++ {
		if err := a.list(ctx, &places[i], a.result.Since, nil); err != nil {
			return err
		}
	}
	newest := map[stripe.Intent]*place{}
	for i := range places {
		if err := a.list(ctx, &places[i], time.Time{}, newest); err != nil {
			return err
		}
	}
	return nil
}

// list reads one account. The map newest, if not nil, holds the first intent of
// every list so far. A list that starts with one of those is of an account that
// another destination shares, and is not read again.
func (a *audit) list(ctx context.Context, at *place, since time.Time, newest map[stripe.Intent]*place) error {
	if a.unread[*at] {
		return nil
	}
	err := a.fileIntents(ctx, at, since, newest)
	// Connected accounts often leave a platform. That must not end the audit of the rest.
	if failed, ok := errors.AsType[*stripe.ReadError](err); ok && at.account != "" &&
		(failed.Result.Code == "account_invalid" || failed.Result.Code == "read_forbidden") {
		a.unread[*at] = true
		a.result.Unread = append(a.result.Unread, Unread{at.destination, at.account, a.places[*at], err.Error()})
		return nil
	}
	return at.explain("list the payments", err)
}

func (a *audit) fileIntents(ctx context.Context, at *place, since time.Time, newest map[stripe.Intent]*place) error {
	s := a.sources[at.destination]
	first := true
	for intent, err := range s.sender.Intents(ctx, at.account, since, s.timeout, s.pace, s.retry) {
		if err != nil {
			return err
		}
		if first && newest != nil {
			if other := newest[intent]; other != nil && other != at && !a.unread[*other] {
				return nil
			}
			newest[intent], first = at, false
		}
		wire := dedupe.WireOf(intent.BillingKey)
		if wire != "" && (a.dossiers[wire] != nil || !intent.Created.Before(a.result.Since)) {
			a.open(wire).add(payment{intent, at})
		}
		a.done.Listed++
		a.progress(a.done)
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
