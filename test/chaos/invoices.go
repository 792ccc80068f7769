//go:build unix

package main

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

// plot is the outline of what happens to an invoice. The seed fills in the rest.
type plot uint8

const (
	// paidAtOnce has a good card.
	paidAtOnce plot = iota
	// dunned is declined. Retries, a void and the customer then race.
	dunned
	// cardLost is never retried. It is voided, or paid by hand with no event to tell of it.
	cardLost
	// corrected is first inserted with 100 times its amount, or with a bad one.
	corrected
	// amended has its amount changed while it may be going out.
	amended
	// large is over max_amount, and so is each of its retries.
	large
	// abroad is in euros, of which max_total allows only a few.
	abroad
	// doubled is inserted under two keys, as by a rerun with a changed key format.
	doubled
)

// plots gives each its share.
var plots = []plot{
	paidAtOnce, paidAtOnce, paidAtOnce, dunned, dunned, dunned, dunned, dunned, dunned, dunned, dunned,
	cardLost, cardLost, corrected, amended, large, abroad, doubled,
}

// deed is something that the application, the customer or a person at Stripe does about an invoice.
type deed uint8

const (
	bill deed = iota
	retrySameCard
	retryNewCard
	void
	replace
	insertTwin
	// refund waits for the payment, and hastyRefund does not.
	refund
	hastyRefund
	payByHand
	refundOutside
	dispute
)

// step is a deed, some time after the one before it.
type step struct {
	deed  deed
	after time.Duration
}

// invoice has a customer of its own, by which the judge counts its payments.
type invoice struct {
	number int
	plot   plot
	amount int64
	card   fakestripe.Card
	steps  []step
	// approvable says whether the operator approves what waits.
	approvable bool
	// impatient has the customer pay while a confirm or a cancel is running at Stripe.
	impatient bool
	// silent drops its events, so that only watch_declined notices a payment by hand.
	silent bool
	// jinxed loses the reply to its first confirm, cancel or refund, and then has an outage of its own.
	jinxed bool
}

// softDecline is one that retry_declined tries again.
const softDecline = "insufficient_funds"

// invoiceCount keeps even the smallest run large enough for every ingredient.
func invoiceCount(messages int) int { return max(messages/20, 400) }

func drawInvoices(seed uint64, count int) []invoice {
	random := rand.New(rand.NewPCG(seed, 3))
	all := make([]invoice, count)
	for n := range all {
		all[n] = invoice{number: n, plot: plots[n%len(plots)], amount: 2000 + random.Int64N(8000), jinxed: random.IntN(6) == 0}
		all[n].draw(random)
	}
	return all
}

func (i *invoice) draw(random *rand.Rand) {
	oneIn := func(n int) bool { return random.IntN(n) == 0 }
	add := func(d deed, within time.Duration) {
		i.steps = append(i.steps, step{d, time.Duration(random.Int64N(int64(within)))})
	}
	poor := fakestripe.Card{DeclineCode: softDecline, Times: random.IntN(4)}
	switch i.plot {
	case paidAtOnce:
		i.card.Refunds = pick(random.Int(), "", "", fakestripe.RefundPending, fakestripe.RefundFailed)
	case dunned:
		i.card = pick(random.Int(), poor, poor, poor, poor, fakestripe.Card{DeclineCode: softDecline, Times: 1, Processing: true},
			fakestripe.Card{DeclineCode: "lost_card"}, fakestripe.Card{DeclineCode: "authentication_required"})
		for range random.IntN(4) {
			add(pick(random.Int(), retrySameCard, retrySameCard, retryNewCard, void, void, payByHand, payByHand), 2*time.Second)
		}
		i.impatient, i.silent = oneIn(6), oneIn(4)
	case cardLost:
		i.card.DeclineCode, i.silent, i.jinxed = "lost_card", oneIn(2), oneIn(2)
		if i.silent {
			add(payByHand, 2*time.Second)
		} else {
			add(void, time.Second)
		}
		return
	case corrected:
		add(replace, 4*time.Second)
	case amended:
		add(replace, 4*latency)
	case large:
		i.amount, i.approvable = i.amount+maxAmount, !oneIn(4)
		i.card = pick(random.Int(), poor, i.card)
		return
	case abroad:
		i.approvable = oneIn(3)
		return
	case doubled:
		add(insertTwin, pick(random.Int(), time.Millisecond, 3*time.Second))
		i.card = pick(random.Int(), poor, i.card)
		return
	}
	if i.silent || (i.plot == dunned && !oneIn(3)) {
		return
	}
	// Stripe refuses to refund a disputed payment, and a refund in doubt is then tried until give_up_after.
	if oneIn(8) {
		add(dispute, 3*time.Second)
		return
	}
	// Each refund is a tenth, so Stripe would accept one that was made twice.
	for range 1 + random.IntN(3) {
		add(pick(random.Int(), refund, refund, refund, refund, refund, hastyRefund, refundOutside), time.Second)
	}
}

func (i *invoice) key() string      { return fmt.Sprint("invoice/", i.number) }
func (i *invoice) customer() string { return fmt.Sprint("cus_invoice", i.number) }
func (i *invoice) method() string   { return fmt.Sprint("pm_invoice", i.number) }
func (i *invoice) tenth() int64     { return i.amount / 10 }

func (i *invoice) currency() string {
	if i.plot == abroad {
		return "eur"
	}
	return "usd"
}

// charge is the payload with an amount, which need not be a good one.
func (i *invoice) charge(amount string) string {
	return fmt.Sprintf(`{"amount": %s, "currency": %q, "customer": %q, "payment_method": %q}`, amount, i.currency(), i.customer(), i.method())
}

// firstAmount is what the application inserts, before any correction.
func (i *invoice) firstAmount() string {
	switch i.plot {
	case corrected:
		return pick(int(i.amount), fmt.Sprint(100*i.amount), "19.99")
	case amended:
		return fmt.Sprint(i.amount + 1)
	default:
		return fmt.Sprint(i.amount)
	}
}

// invoiceKeyOf gives the invoice of any of its messages' keys, which go on with a #.
func invoiceKeyOf(key string) string {
	before, _, _ := strings.Cut(key, "#")
	return before
}
