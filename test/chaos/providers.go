//go:build unix

package main

import (
	"context"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/duration"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/receiver"
)

// tooSlow outlasts the dispatcher's timeout. The work is still done.
const tooSlow = timeout + 200*time.Millisecond

// providers are the fakes, on loopback.
type providers struct {
	resend   *fakeresend.Server
	stripe   *fakestripe.Server
	receiver *receiver.Receiver
	payers   *payers
	mailroom *mailroom
	servers  [destinations]*httptest.Server
	weather  [destinations]weather
}

func startProviders(seed uint64, all []invoice, t *tally) (*providers, error) {
	hook, err := receiver.New(webhookSecret)
	if err != nil {
		return nil, err
	}
	p := &providers{
		resend:   fakeresend.New(fakeresend.Options{KeyTTL: keyTTL}),
		stripe:   fakestripe.New(fakestripe.Options{KeyTTL: keyTTL, Latency: latency, PageSize: 5}),
		receiver: hook,
	}
	hook.Keep()
	hook.SetFaults(p.webhookFault)
	p.resend.SetFaults(func(call fakeresend.Call) fakeresend.Fault { return emailFault(&p.weather[email], call) })
	p.stripe.SetFaults(func(call fakestripe.Call) fakestripe.Fault { return stripeFault(&p.weather[billing], call) })
	p.payers = newPayers(all, &p.weather[invoices], t)
	p.mailroom = newMailroom(&p.weather[bulk])
	handlers := [destinations]http.Handler{email: p.resend, billing: p.stripe, hooks: hook, invoices: p.payers.stripe, bulk: p.mailroom.resend}
	for d, handler := range handlers {
		p.weather[d].random = rand.New(rand.NewPCG(seed, uint64(20+d)))
		p.servers[d] = httptest.NewServer(handler)
	}
	return p, nil
}

func (p *providers) close() {
	for _, server := range p.servers {
		server.Close()
	}
}

func (p *providers) clearWeather() {
	for d := range p.weather {
		p.weather[d].clear()
	}
}

var retryAfter = http.Header{"Retry-After": {"1"}}

func emailFault(w *weather, call fakeresend.Call) (f fakeresend.Fault) {
	write := call.Op == fakeresend.OpSend
	if write {
		f.Delay = latency
	}
	switch m, form := w.draw(write); m {
	case lostBefore:
		f.Kind = pick(form, fakeresend.Drop, fakeresend.Drop, fakeresend.Hang)
	case lostAfter:
		f.Kind = pick(form, fakeresend.AcceptThenDrop, fakeresend.AcceptThenHang, fakeresend.AcceptWithoutID)
	case throttled:
		f.Kind, f.Status, f.Header = fakeresend.Refuse, http.StatusTooManyRequests, retryAfter
		f.Name, f.Message = "rate_limit_exceeded", "Too many requests."
	case serverError:
		f.Kind = pick(form, fakeresend.Fail500, fakeresend.HTML502, fakeresend.AcceptThen500, fakeresend.AcceptThenHTML502)
	case slow:
		f.Delay = tooSlow
	default:
	}
	return f
}

func stripeFault(w *weather, call fakestripe.Call) (f fakestripe.Fault) {
	switch m, form := w.draw(call.Op.Writes()); m {
	case lostBefore:
		f.Kind = fakestripe.DropBefore
	case lostAfter:
		f.Kind = pick(form, fakestripe.DropAfter, fakestripe.Truncate, fakestripe.EmptyObject)
	case throttled:
		f.Kind = pick(form, fakestripe.RateLimit, fakestripe.LockTimeout)
	case serverError:
		f.Kind = pick(form, fakestripe.BadGateway, fakestripe.BadGatewayAfter,
			fakestripe.Error500, fakestripe.Error500Charged, fakestripe.Error500Late)
		f.AppearAfter = lateIntent
	case slow:
		f.Delay = tooSlow
	default:
	}
	return f
}

func (p *providers) webhookFault(receiver.Call) receiver.Fault {
	f := receiver.Fault{Delay: latency}
	switch m, form := p.weather[hooks].draw(true); m {
	case lostBefore:
		f.Drop = true
	case lostAfter:
		f.Accept, f.Drop = true, true
	case throttled:
		f.Status, f.Header = http.StatusTooManyRequests, retryAfter
	case serverError:
		f.Accept, f.Status = pick(form, true, false), http.StatusServiceUnavailable
	case slow:
		f.Accept, f.Delay = true, tooSlow
	default:
	}
	return f
}

// bank settles the charges that are processing, until the context ends.
func (p *providers) bank(ctx context.Context, messages []message) {
	open := slices.DeleteFunc(slices.Clone(messages), func(m message) bool { return m.fate != paidLater && m.fate != declinedLater })
	for ; ctx.Err() == nil; duration.Sleep(ctx, time.Second) {
		for _, m := range open {
			status := fakestripe.StatusSucceeded
			if m.fate == declinedLater {
				status = fakestripe.StatusDeclined
			}
			for _, intent := range p.stripe.Intents(m.key) {
				if intent.Status == fakestripe.StatusProcessing {
					p.stripe.Settle(intent.ID, status)
				}
			}
		}
	}
}

// effect is an email, a PaymentIntent or an accepted webhook.
type effect struct {
	id string
	at time.Time
	// order is its place among the provider's effects.
	order int
	// unpaid marks a PaymentIntent that moved no money.
	unpaid bool
}

// effects is the providers' own record, by dedupe key, oldest first. It does
// not depend on the idempotency keys that requests came with.
func (p *providers) effects() map[string][]effect {
	all := map[string][]effect{}
	for i, e := range slices.Concat(p.resend.Emails(), p.mailroom.resend.Emails()) {
		all[e.Subject] = append(all[e.Subject], effect{id: e.ID, at: e.CreatedAt, order: i})
	}
	for i, e := range p.stripe.AllIntents() {
		unpaid := e.Status != fakestripe.StatusSucceeded
		all[e.BillingKey] = append(all[e.BillingKey], effect{id: e.ID, at: e.Created, order: i, unpaid: unpaid})
	}
	for i, e := range p.receiver.Deliveries() {
		all[e.ID] = append(all[e.ID], effect{order: i})
	}
	return all
}

func (p *providers) effectCount(destination int) int {
	switch destination {
	case email:
		return len(p.resend.Emails())
	case billing:
		return len(p.stripe.AllIntents())
	case bulk:
		return len(p.mailroom.resend.Emails())
	case invoices:
		return len(p.payers.stripe.Events().All())
	}
	return p.receiver.Stats().Total
}
