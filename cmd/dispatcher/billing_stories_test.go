package main

import (
	"fmt"

	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

// customerStory is one kind of customer of examples/billing: a card, what happens, and how it must end.
type customerStory struct {
	name string
	// share is how many customers in a thousand have it. The rest just pay.
	share int
	card  fakestripe.Card
	steps []storyStep

	// kept is what Stripe ends up holding, and balance what the customer still owes, in quarters of the price.
	kept, balance int64
	// tries is how many attempts the payment had, or 0 where a race decides.
	tries int
	// unpaid customers lose their subscription, and get no receipt.
	unpaid bool
	// email ends the key of one that the customer must get.
	email string
}

// A storyStep returns false while its moment has not come.
type storyStep func(*billingApp, bookedInvoice) bool

var (
	noFunds     = fakestripe.Card{DeclineCode: "insufficient_funds"}
	expiredCard = fakestripe.Card{DeclineCode: "expired_card"}
	securedCard = fakestripe.Card{DeclineCode: "authentication_required"}
	slowRefunds = fakestripe.Card{Refunds: fakestripe.RefundPending}
)

func noFundsFor(times int) fakestripe.Card {
	return fakestripe.Card{DeclineCode: noFunds.DeclineCode, Times: times}
}

var justPays = customerStory{name: "pays", kept: 4, tries: 1}

var customerStories = []customerStory{
	{name: "pays at the first retry", share: 20, card: noFundsFor(1), kept: 4, tries: 2, email: "/declined"},
	{name: "pays at the last retry", share: 8, card: noFundsFor(3), kept: 4, tries: 4},
	{name: "never pays", share: 8, card: noFunds, balance: 4, tries: 4, unpaid: true, email: "/ending"},
	{name: "has a stolen card", share: 8, card: fakestripe.Card{DeclineCode: "stolen_card"}, balance: 4, tries: 1, unpaid: true, email: "/ending"},

	{name: "replaces an expired card", share: 10, card: expiredCard, steps: []storyStep{onceAsked, givesNewCard}, kept: 4, tries: 2},
	{name: "gives a card between retries", share: 8, card: noFunds, steps: []storyStep{onceAsked, givesNewCard}, kept: 4},
	{name: "gives a card after the end", share: 6, card: noFunds, steps: []storyStep{onceEnding, givesNewCard}, kept: 4, tries: 5},

	{name: "authenticates", share: 10, card: securedCard, steps: []storyStep{onceAsked, paysByHand}, kept: 4, tries: 2},
	{name: "pays by hand as a retry comes", share: 10, card: noFundsFor(2), steps: []storyStep{paysByHand}, kept: 4},
	{name: "pays by hand and gives a card", share: 8, card: expiredCard, steps: []storyStep{onceAsked, givesNewCard, paysByHand}, kept: 4, tries: 2},
	{name: "pays by hand after the end", share: 6, card: noFunds, steps: []storyStep{onceEnding, paysByHand}, kept: 4, tries: 5},
	{name: "pays by bank debit", share: 6, card: fakestripe.Card{Processing: true}, steps: []storyStep{debitClears}, kept: 4, tries: 1},

	{name: "transfers at once", share: 8, steps: []storyStep{transfers}},
	{name: "transfers between retries", share: 10, card: noFundsFor(3), steps: []storyStep{onceAsked, transfers}},
	{name: "transfers after the end", share: 6, card: expiredCard, steps: []storyStep{onceEnding, transfers}, tries: 1},
	{name: "transfers after the card paid", share: 8, steps: []storyStep{oncePaid, transfers}, tries: 1, email: "/paid-twice/refunded"},
	{name: "pays by hand and transfers", share: 8, card: securedCard, steps: []storyStep{paysByHand, transfers}, tries: 2, email: "/paid-twice/refunded"},

	{name: "gets two equal refunds", share: 8, steps: []storyStep{oncePaid, getsRefund("a", 1), getsRefund("b", 1)}, kept: 2, email: "/refund/b/refunded"},
	{name: "gets a whole refund", share: 8, steps: []storyStep{oncePaid, getsRefund("a", 0)}, email: "/refund/a/refunded"},
	{name: "gets a part and then the rest", share: 6, steps: []storyStep{oncePaid, getsRefund("a", 1), getsRefund("b", 0)}, email: "/refund/b/refunded"},
	{name: "gets a slow refund", share: 6, card: slowRefunds, steps: []storyStep{oncePaid, getsRefund("a", 1), refundEnds(fakestripe.RefundSucceeded)}, kept: 3, email: "/refund/a/refunded"},
	{name: "has a slow refund fail", share: 6, card: slowRefunds, steps: []storyStep{oncePaid, getsRefund("a", 1), refundEnds(fakestripe.RefundFailed)}, kept: 4, balance: -1, email: "/refund-failed"},
	{name: "has a refund fail at once", share: 6, card: fakestripe.Card{Refunds: fakestripe.RefundFailed}, steps: []storyStep{oncePaid, getsRefund("a", 0)}, kept: 4, balance: -4, email: "/refund-failed"},
	{name: "has a booked refund come back", share: 6, steps: []storyStep{oncePaid, getsRefund("a", 2), onceRefunded, refundEnds(fakestripe.RefundFailed)}, kept: 4, balance: -2, email: "/refund-failed"},
	{name: "is refunded in Stripe's dashboard", share: 6, steps: []storyStep{oncePaid, refundedOutside}, kept: 3, balance: 1},
}

func onceAsked(_ *billingApp, i bookedInvoice) bool    { return i.Asked }
func onceEnding(_ *billingApp, i bookedInvoice) bool   { return i.Ending }
func oncePaid(_ *billingApp, i bookedInvoice) bool     { return i.ByCard > 0 }
func onceRefunded(_ *billingApp, i bookedInvoice) bool { return i.Refunded > 0 }

func givesNewCard(s *billingApp, i bookedInvoice) bool {
	s.call(`CALL change_card($1, $2)`, i.Account, fmt.Sprint("pm_new_", i.Account))
	return true
}

func transfers(s *billingApp, i bookedInvoice) bool {
	s.call(`CALL record_transfer($1)`, i.Key)
	return true
}

// getsRefund gives back so many quarters of the price, or with 0 all that is left.
func getsRefund(ticket string, quarters int64) storyStep {
	return func(s *billingApp, i bookedInvoice) bool {
		s.call(`CALL refund($1, $2, nullif($3::bigint, 0))`, i.Key, ticket, quarters*i.Cents/4)
		return true
	}
}

// atStripe does something to the invoice's intent, once there is one.
func atStripe(do func(*fakestripe.Server, fakestripe.Intent) bool) storyStep {
	return func(s *billingApp, i bookedInvoice) bool {
		stripe := s.fakes.Fakes().Stripe
		intents := stripe.Intents(i.Key)
		return len(intents) > 0 && do(stripe, intents[0])
	}
}

var (
	paysByHand = atStripe(func(stripe *fakestripe.Server, intent fakestripe.Intent) bool {
		_, err := stripe.PayByHand(intent.ID, "")
		return err == nil || intent.Status == fakestripe.StatusSucceeded
	})
	debitClears = atStripe(func(stripe *fakestripe.Server, intent fakestripe.Intent) bool {
		return stripe.Settle(intent.ID, fakestripe.StatusSucceeded)
	})
	refundedOutside = atStripe(func(stripe *fakestripe.Server, intent fakestripe.Intent) bool {
		_, err := stripe.RefundOutside(fakestripe.Refund{IntentID: intent.ID, Amount: intent.Amount / 4})
		return err == nil
	})
)

func refundEnds(status string) storyStep {
	return func(s *billingApp, i bookedInvoice) bool {
		stripe := s.fakes.Fakes().Stripe
		made := stripe.Refunds(i.Key + "/refund/a")
		return len(made) > 0 && stripe.SettleRefund(made[0].ID, status) == nil
	}
}
