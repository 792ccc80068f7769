// Package audit compares the ledger's charges, and what follows them, with Stripe's
// payments and refunds, in both directions. It changes no message.
package audit

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/reconcile"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/stripe"
)

// Result is what an audit found.
type Result struct {
	Since time.Time `json:"since"`
	// Rows counts the ledger's charges in the period, and Intents the
	// PaymentIntents that were compared.
	Rows    int `json:"rows"`
	Intents int `json:"intents"`
	// FollowUps counts the ledger's retries, voids and refunds in the period, and Refunds
	// those of Stripe's that were compared.
	FollowUps int `json:"follow_ups"`
	Refunds   int `json:"refunds"`
	// RefundsUnread means that an API key may not list refunds, where the ledger has none in the period.
	RefundsUnread bool          `json:"refunds_unread,omitempty"`
	Findings      []Discrepancy `json:"findings"`
	Unread        []Unread      `json:"unread_accounts"`
}

// Unread is a connected account whose payments Stripe refused to list.
type Unread struct {
	Destination string `json:"destination"`
	Account     string `json:"account"`
	// Rows counts its charges in the period, which went unchecked.
	Rows  int    `json:"rows"`
	Error string `json:"error"`
}

// Progress is how far an audit has come.
type Progress struct{ Rows, Listed, Rechecked int }

// place is an account as one destination sees it. Its own account is "".
type place struct{ destination, account string }

// payment is an intent, and where it can be fetched again.
type payment struct {
	stripe.Intent
	place *place
}

// dossier is what the ledger and Stripe each say about one key. Its row is nil
// if the ledger has none.
type dossier struct {
	row      *outbox.Billed
	payments []payment
	// followUps are those of the charge's retries, voids and refunds in the period that are sent.
	followUps []*outbox.Billed
}

type audit struct {
	store   *outbox.Store
	sources map[string]*source
	// dossiers are by wire key.
	dossiers map[string]*dossier
	// places holds every account to list, with its number of rows in the period.
	places map[place]int
	unread map[place]bool
	// shared maps a place to an earlier one that turned out to be the same account.
	shared map[place]place
	// cases are by a refund's wire key, and refunds by id.
	cases   map[string]*refundCase
	refunds map[string]refund
	// likes holds the payments of each likeness that is watched, by id.
	likes map[likeness]map[string]payment

	result   Result
	done     Progress
	progress func(Progress)
}

// Run audits the charges of a period that ends now. Of the destinations given, it
// takes those that move money, and takes them together: keys are global, and two
// destinations may share an account.
//
// The ledger is read before Stripe, so a row that is sent has its payment in
// the lists. What then looks wrong is read again, since it may have been in flight.
func Run(ctx context.Context, store *outbox.Store, all []*reconcile.Reconciler, period time.Duration, progress func(Progress)) (Result, error) {
	sources, err := sourcesOf(all)
	if err != nil {
		return Result{}, err
	}
	since, err := store.Ago(ctx, period)
	if err != nil {
		return Result{}, err
	}
	a := &audit{
		store: store, progress: progress, result: Result{Since: since.UTC(), Findings: []Discrepancy{}, Unread: []Unread{}},
		sources: sources, dossiers: map[string]*dossier{}, places: map[place]int{}, unread: map[place]bool{}, shared: map[place]place{},
		cases: map[string]*refundCase{}, refunds: map[string]refund{}, likes: map[likeness]map[string]payment{},
	}
	for _, destination := range slices.Sorted(maps.Keys(sources)) {
		if err := a.readLedger(ctx, destination); err != nil {
			return Result{}, err
		}
	}
	if err := a.readStripe(ctx); err != nil {
		return Result{}, cmp.Or(ctx.Err(), err)
	}
	suspects, err := a.recheck(ctx)
	if err != nil {
		return Result{}, cmp.Or(ctx.Err(), err)
	}
	for _, wire := range suspects {
		a.result.Findings = append(a.result.Findings, a.judge(wire)...)
	}
	for _, step := range []func(context.Context) ([]Discrepancy, error){a.auditRefunds, a.auditRepeats} {
		found, err := step(ctx)
		if err != nil {
			return Result{}, cmp.Or(ctx.Err(), err)
		}
		a.result.Findings = append(a.result.Findings, found...)
	}
	slices.SortStableFunc(a.result.Findings, func(x, y Discrepancy) int { return cmp.Compare(x.Kind, y.Kind) })
	for _, d := range a.dossiers {
		a.result.Intents += len(d.payments)
	}
	return a.result, nil
}

func (a *audit) open(wire string) *dossier {
	if a.dossiers[wire] == nil {
		a.dossiers[wire] = &dossier{}
	}
	return a.dossiers[wire]
}

func placeOf(row *outbox.Billed) place { return place{row.Destination, row.Charge.Account} }

func (d *dossier) index(id string) int {
	return slices.IndexFunc(d.payments, func(p payment) bool { return p.ID == id })
}

// add files an intent, in place of an earlier reading of the same one.
func (d *dossier) add(p payment) {
	if i := d.index(p.ID); i >= 0 {
		d.payments[i] = p
	} else {
		d.payments = append(d.payments, p)
	}
}

// lacksOwn reports whether the row names an intent that was not found under its key.
func (d *dossier) lacksOwn() bool {
	return d.row != nil && d.row.ProviderID != "" && d.index(d.row.ProviderID) < 0
}

// recheck reads again each key that looks wrong, the row first and then its
// intents, and returns those keys in order.
func (a *audit) recheck(ctx context.Context) ([]string, error) {
	var suspects []string
	for wire, d := range a.dossiers {
		if d.row == nil || d.lacksOwn() || len(a.judge(wire)) > 0 {
			suspects = append(suspects, wire)
		}
	}
	slices.Sort(suspects)
	if err := a.rereadRows(ctx, suspects); err != nil {
		return nil, err
	}
	for _, wire := range suspects {
		if err := a.rereadPayments(ctx, wire); err != nil {
			return nil, err
		}
		a.done.Rechecked++
		a.progress(a.done)
	}
	return suspects, nil
}

func (a *audit) sortedPlaces() []place {
	return slices.SortedFunc(maps.Keys(a.places), func(x, y place) int {
		return cmp.Or(cmp.Compare(x.account, y.account), cmp.Compare(x.destination, y.destination))
	})
}
