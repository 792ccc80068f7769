//go:build unix

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

// books is what everybody has on record about the invoices.
type books struct {
	files    map[string]*file
	approved map[string]time.Time
	restores []span
	// strays are the rows and intents of no invoice.
	strays []string
}

// file is the part about one invoice: the application's entries, the ledger's rows and Stripe's objects.
type file struct {
	*invoice
	entries  []entry
	rows     []invoiceRow
	payments map[string]payment
	intents  []fakestripe.Intent
	tries    []try
	refunds  []fakestripe.Refund
	disputed bool
}

// try is an attempt to pay an intent.
type try struct {
	fakestripe.Attempt
	amount int64
}

func (t try) paid() bool {
	return t.Status == fakestripe.StatusSucceeded || t.Status == fakestripe.StatusProcessing
}

// invoiceRow is a charge or a follow-up.
type invoiceRow struct {
	Key, Kind        string
	State            dedupe.State
	Code, ProviderID string
	// Waited has the reasons for which it has needed approval.
	Waited string
	// AdoptedAt is set if a look, and no reply, told of the effect.
	AdoptedAt *time.Time
	// LastBegun is when its last attempt began, and Released is whether the released daemon began any.
	LastBegun *time.Time
	Released  bool
}

const selectInvoiceRows = `
	SELECT dedupe_key, coalesce(f.kind, 'charge'), state, coalesce(error_code, ''), coalesce(provider_id, ''),
	       coalesce(j.waited, ''), j.adopted_at, b.at, b.released IS TRUE
	FROM outbox.messages m
	LEFT JOIN outbox.follow_ups f ON f.message_id = m.id
	LEFT JOIN (SELECT message_id, max(at) AS at, bool_or(application = 'released') AS released
	           FROM public.beginnings GROUP BY message_id) b ON b.message_id = m.id
	CROSS JOIN LATERAL (
		SELECT string_agg(detail, '; ') FILTER (WHERE outcome = 'needs_approval') AS waited,
		       CASE WHEN NOT bool_or(kind = 'attempt' AND outcome IN ('sent', 'processing', 'declined'))
		            THEN min(at) FILTER (WHERE kind = 'look' AND outcome = 'match') END AS adopted_at
		FROM outbox.journal WHERE message_id = m.id) j
	WHERE destination = 'invoices' ORDER BY m.id`

// payment is a row of outbox.payments.
type payment struct {
	Key                            string
	State                          dedupe.State
	Customer, Currency, ProviderID string
	Amount, Refunded               int64
	Disputed, Scheduled            bool
}

const selectPayments = `
	SELECT dedupe_key, state, customer, currency, coalesce(provider_id, ''), coalesce(amount, 0), refunded,
	       disputed_at IS NOT NULL, next_try_at IS NOT NULL
	FROM outbox.payments WHERE destination = 'invoices'`

// readBooks takes the keys that the drain has resolved, with their causes. Those still count as unknown.
func (w *world) readBooks(ctx context.Context, resolved map[string]string) (*books, error) {
	rows, rowsErr := query[invoiceRow](ctx, w.db.url(), selectInvoiceRows)
	payments, paymentsErr := query[payment](ctx, w.db.url(), selectPayments)
	if err := errors.Join(rowsErr, paymentsErr); err != nil {
		return nil, err
	}
	b := &books{files: map[string]*file{}, approved: w.operator.approvals(), restores: w.restores}
	for key, i := range w.operator.invoices {
		b.files[key] = &file{invoice: i, payments: map[string]payment{}}
	}
	fileOf := func(key string) *file {
		if f := b.files[invoiceKeyOf(key)]; f != nil {
			return f
		}
		b.strays = append(b.strays, key)
		return &file{payments: map[string]payment{}}
	}
	for _, e := range w.clerk.since(time.Time{}) {
		f := fileOf(e.key)
		f.entries = append(f.entries, e)
	}
	for _, r := range rows {
		if cause, was := resolved[r.Key]; was {
			r.State, r.Code = dedupe.StateUnknown, cause
		}
		f := fileOf(r.Key)
		f.rows = append(f.rows, r)
	}
	for _, p := range payments {
		if _, was := resolved[p.Key]; was {
			p.State = dedupe.StateUnknown
		}
		fileOf(p.Key).payments[p.Key] = p
	}

	// Stripe's objects go by their customer, whatever key they came with.
	payers := w.providers.payers
	for _, intent := range payers.stripe.AllIntents() {
		f := fileOf(payers.owner(intent.ID).key())
		f.intents, f.disputed = append(f.intents, intent), f.disputed || payers.stripe.Disputed(intent.ID)
		for _, a := range payers.stripe.Attempts(intent.ID) {
			f.tries = append(f.tries, try{a, intent.Amount})
		}
	}
	for _, r := range payers.stripe.AllRefunds() {
		f := fileOf(payers.owner(r.IntentID).key())
		f.refunds = append(f.refunds, r)
	}
	return b, nil
}

// forgot reports whether a restore has lost the ledger's record of what Stripe did at a moment.
// A request takes a while to arrive, and a late effect longer.
func (b *books) forgot(at time.Time) bool {
	return slices.ContainsFunc(b.restores, func(s span) bool { return at.After(s.from) && at.Before(s.to.Add(settle)) })
}

func (f *file) intentOf(key string) (fakestripe.Intent, bool) {
	if n := slices.IndexFunc(f.intents, func(i fakestripe.Intent) bool { return i.BillingKey == key }); n >= 0 {
		return f.intents[n], true
	}
	return fakestripe.Intent{}, false
}

func (f *file) triesOf(key string) []try {
	return slices.DeleteFunc(slices.Clone(f.tries), func(t try) bool { return t.Key != key })
}

func (f *file) refundsOf(key string) []fakestripe.Refund {
	return slices.DeleteFunc(slices.Clone(f.refunds), func(r fakestripe.Refund) bool { return r.BillingKey != key })
}

// paidAt is when the attempt that pays the invoice was made, or zero.
func (f *file) paidAt() time.Time {
	if n := slices.IndexFunc(f.tries, try.paid); n >= 0 {
		return f.tries[n].At
	}
	return time.Time{}
}

// voidedAt is when the commit of the first void was acknowledged, or zero.
func (f *file) voidedAt() time.Time {
	if n := slices.IndexFunc(f.entries, func(e entry) bool { return e.deed == void }); n >= 0 {
		return f.entries[n].at
	}
	return time.Time{}
}

// save writes what the application and Stripe did about each invoice, to read beside the journal.
func (b *books) save(path string) error {
	var text bytes.Buffer
	at := func(t time.Time) string { return t.UTC().Format("15:04:05.000") }
	for _, key := range slices.Sorted(maps.Keys(b.files)) {
		f := b.files[key]
		fmt.Fprintf(&text, "%s %+v\n", key, *f.invoice)
		for _, e := range f.entries {
			fmt.Fprintln(&text, key, at(e.at), "put", e.key, e.payload, e.result)
		}
		for _, t := range f.tries {
			fmt.Fprintln(&text, key, at(t.At), t.By, t.Key, t.Method, t.amount, t.Status)
		}
		for _, r := range f.refunds {
			fmt.Fprintln(&text, key, at(r.Created), "refund", r.BillingKey, r.ID, r.Amount, r.Status)
		}
	}
	return os.WriteFile(path, text.Bytes(), 0o600)
}
