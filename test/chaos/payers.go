//go:build unix

package main

import (
	"context"
	"sync"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/duration"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

// outsideReason marks the refunds that a person makes in Stripe's dashboard.
const outsideReason = "requested_by_customer"

// payers is the Stripe account that invoices go to, with its customers and their banks.
type payers struct {
	stripe     *fakestripe.Server
	weather    *weather
	tally      *tally
	byCustomer map[string]*invoice

	mu sync.Mutex
	// darkUntil has the end of each jinxed intent's outage.
	darkUntil map[string]time.Time
}

func newPayers(all []invoice, w *weather, t *tally) *payers {
	p := &payers{
		stripe:  fakestripe.New(fakestripe.Options{KeyTTL: keyTTL, Latency: latency, PageSize: 2}),
		weather: w, tally: t, byCustomer: map[string]*invoice{}, darkUntil: map[string]time.Time{},
	}
	for n := range all {
		p.byCustomer[all[n].customer()] = &all[n]
		p.stripe.SetCard(all[n].method(), all[n].card)
	}
	p.stripe.SetFaults(p.fault)
	return p
}

// owner is an invoice with no traits if the id is not that of an invoice's intent.
func (p *payers) owner(intentID string) *invoice {
	if intent, _ := p.stripe.Intent(intentID); p.byCustomer[intent.Customer] != nil {
		return p.byCustomer[intent.Customer]
	}
	return &invoice{}
}

var harmed = map[fakestripe.Op]ingredient{
	fakestripe.OpConfirm: harmedConfirms, fakestripe.OpCancel: harmedCancels, fakestripe.OpRefund: harmedRefunds,
}

func (p *payers) fault(call fakestripe.Call) fakestripe.Fault {
	i := p.owner(call.ID)
	count, follows := harmed[call.Op]
	f := stripeFault(p.weather, call)
	if i.jinxed {
		if kind := p.jinx(call.ID, follows); kind != fakestripe.None {
			f = fakestripe.Fault{Kind: kind}
		}
	}
	if follows && (f.Kind != fakestripe.None || f.Delay > 0) {
		p.tally.add(count, 1)
	}
	if follows && i.impatient {
		f.During = func() {
			if _, err := p.stripe.PayByHand(call.ID, fakestripe.MethodVisa); err == nil {
				p.tally.add(paidDuringRequest, 1)
			}
		}
	}
	return f
}

// jinx has an intent's first follow-up act without an answer. Then the intent is dark until that key is forgotten.
func (p *payers) jinx(intentID string, follows bool) fakestripe.Kind {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch until, begun := p.darkUntil[intentID]; {
	case !begun && follows:
		p.darkUntil[intentID] = time.Now().Add(outage)
		return fakestripe.DropAfter
	case time.Now().Before(until):
		return fakestripe.DropBefore
	}
	return fakestripe.None
}

// await waits until a deed makes sense, and returns the invoice's intent if the deed needs one.
func (p *payers) await(ctx context.Context, i *invoice, d deed, giveUp time.Time) (intentID string, ready bool) {
	if d == replace || d == insertTwin || d == hastyRefund {
		return "", true
	}
	needsPayment := d == refund || d == refundOutside || d == dispute
	for {
		if intents := p.stripe.Intents(i.key()); len(intents) > 0 && (!needsPayment || intents[0].Status == fakestripe.StatusSucceeded) {
			return intents[0].ID, true
		}
		if time.Now().After(giveUp) || !duration.Sleep(ctx, 200*time.Millisecond) {
			return "", false
		}
	}
}

// bank settles the payments and refunds that are under way, until the context ends. One in four fails.
func (p *payers) bank(ctx context.Context) {
	for n := 0; duration.Sleep(ctx, time.Second); {
		for _, intent := range p.stripe.AllIntents() {
			if intent.Status == fakestripe.StatusProcessing {
				n++
				p.stripe.Settle(intent.ID, pick(n, fakestripe.StatusDeclined, fakestripe.StatusSucceeded, fakestripe.StatusSucceeded, fakestripe.StatusSucceeded))
			}
		}
		for _, r := range p.stripe.AllRefunds() {
			if r.Status == fakestripe.RefundPending {
				n++
				// Only the bank moves a pending refund, so this cannot fail.
				_ = p.stripe.SettleRefund(r.ID, pick(n, fakestripe.RefundFailed, fakestripe.RefundSucceeded, fakestripe.RefundSucceeded, fakestripe.RefundSucceeded))
			}
		}
	}
}
