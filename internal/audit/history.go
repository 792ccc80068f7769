package audit

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/stripe"
)

// history reads what Stripe has from before the period, because a key's other
// payment can be of any age. Stripe cannot list by key, so it goes by customer.
type history struct {
	*audit
	// complete holds the newest old intent of each account that was read to its start.
	complete map[stripe.Intent]bool
}

func (a *audit) readHistory(ctx context.Context) error {
	// A key that only Stripe showed may have an older row, which names its customer.
	var rowless []string
	for wire, d := range a.dossiers {
		if d.row == nil {
			rowless = append(rowless, wire)
		}
	}
	if err := a.rereadRows(ctx, rowless); err != nil {
		return err
	}
	a.watchLikes()
	h := history{a, map[stripe.Intent]bool{}}
	customers, enough := a.customers()
	for _, at := range a.sortedPlaces() {
		if a.unread[at] || a.sameAs(at) != at {
			continue
		}
		var err error
		if enough {
			err = h.readCheaply(ctx, &at, slices.Sorted(maps.Keys(customers[at])))
		} else {
			_, err = h.readAccount(ctx, &at, noLimit)
		}
		if err := a.excuse(&at, err); err != nil {
			return err
		}
	}
	return nil
}

// customers returns those of the period's keys, by account. They are not enough if some
// row has no customer and no payment, as an imported one may: its payment could be anywhere.
func (a *audit) customers() (byPlace map[place]map[string]bool, enough bool) {
	byPlace = map[place]map[string]bool{}
	add := func(at place, customer string) {
		if at = a.sameAs(at); byPlace[at] == nil {
			byPlace[at] = map[string]bool{}
		}
		if customer != "" {
			byPlace[at][customer] = true
		}
	}
	for _, d := range a.dossiers {
		for _, p := range d.payments {
			add(*p.place, p.Customer)
		}
		if d.row != nil {
			if d.row.Charge.Customer == "" && len(d.payments) == 0 {
				return nil, false
			}
			add(placeOf(d.row), d.row.Charge.Customer)
		}
	}
	return byPlace, true
}

// readCheaply reads the old intents of some customers. Asking for each takes a request,
// so the account's own list is cheaper if it has fewer pages than there are customers. Its
// length is not known in advance, so it is tried first, and given up at that many pages.
func (h history) readCheaply(ctx context.Context, at *place, customers []string) error {
	if done, err := h.readAccount(ctx, at, max(len(customers)-1, 1)*stripe.PageSize); done || err != nil {
		return err
	}
	s := h.sources[at.destination]
	for _, customer := range customers {
		for intent, err := range s.sender.IntentsOf(ctx, at.account, customer, s.timeout, s.pace, s.retry) {
			if errors.Is(err, stripe.ErrHistoryHidden) {
				_, err = h.readAccount(ctx, at, noLimit)
				return err
			} else if err != nil {
				return err
			}
			h.keep(intent, at)
		}
	}
	return nil
}

const noLimit = -1

// readAccount reads up to limit of an account's old intents, and reports whether that was all.
func (h history) readAccount(ctx context.Context, at *place, limit int) (done bool, _ error) {
	s := h.sources[at.destination]
	var newest stripe.Intent
	read := 0
	for intent, err := range s.sender.IntentsUntil(ctx, at.account, h.result.Since, s.timeout, s.pace, s.retry) {
		if err != nil {
			return false, err
		}
		if read == 0 {
			// Another destination may share this account.
			if newest = intent; h.complete[newest] {
				return true, nil
			}
		}
		h.keep(intent, at)
		if read++; read == limit {
			return false, nil
		}
	}
	h.complete[newest] = true
	return true, nil
}

// keep files an old intent if its key is one of the period's, or it is like one of their charges.
func (h history) keep(intent stripe.Intent, at *place) {
	if d := h.dossiers[dedupe.WireOf(intent.BillingKey)]; d != nil && intent.Created.Before(h.result.Since) {
		d.add(payment{intent, at})
	}
	h.keepLike(payment{intent, at})
	h.listed()
}
