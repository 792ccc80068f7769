package stripe

import (
	"context"
	"encoding/json"
	"net/url"
	"strconv"
	"time"

	sdk "github.com/stripe/stripe-go/v85"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

var _ senders.Payments = (*Sender)(nil)

// Sight implements senders.Payments.
func (s *Sender) Sight(ctx context.Context, req senders.SightRequest) senders.LookResult {
	p, failed := reader{s, req.Account, req.Timeout, req.Pace, nil}.payment(ctx, req.Payment, req.Refunds)
	switch {
	case failed != nil:
		return *failed
	case p.intent.ID == "", p.intent.isAnothers(req.Customer):
		return senders.LookResult{Verdict: dedupe.NoMatch}
	}
	return senders.LookResult{Verdict: dedupe.Match, Result: senders.Result{Sighting: p.sighting()}}
}

// payment is a charge's intent as it was just read. The intent has no ID if the charge has none.
type payment struct {
	intent  intentJSON
	refunds []ListedRefund
	// answer is the reply that held the intent.
	answer reply
}

// payment reads a charge's intent and, if asked, the refunds of one that is paid.
func (r reader) payment(ctx context.Context, charge senders.Payment, refunds bool) (p payment, failed *senders.LookResult) {
	var err *ReadError
	if charge.ProviderID != "" {
		p.intent, p.answer, err = r.intent(ctx, charge.ProviderID)
	} else {
		p, failed = r.paymentByKey(ctx, charge)
	}
	if err == nil && failed == nil && refunds && p.intent.status() == senders.PaymentPaid {
		p.refunds, err = r.refundsOf(ctx, p.intent.ID)
	}
	switch {
	case err != nil:
		return p, &senders.LookResult{Result: err.Result}
	case failed == nil && p.intent.ID != "" && p.intent.status() == "":
		return p, &senders.LookResult{Verdict: dedupe.Conflict, Result: p.answer.finish(p.intent.result())}
	}
	return p, failed
}

// paymentByKey searches all of a customer's intents, since an imported charge may be older than its row.
// A corrected charge can have cancelled intents beside its own, so one of those counts only if there is no other.
func (r reader) paymentByKey(ctx context.Context, charge senders.Payment) (payment, *senders.LookResult) {
	var canceled payment
	found, failed := r.search(ctx, charge.Customer, charge.Key, time.Time{}, func(p payment) bool {
		skip := p.intent.status() == senders.PaymentCanceled
		if skip {
			canceled = p
		}
		return skip
	})
	switch {
	case failed != nil, found.intent.ID != "":
		return found, failed
	case canceled.intent.ID != "":
		return canceled, nil
	}
	return found, r.absentCustomer(ctx, charge.Customer)
}

// isAnothers reports whether an intent is of another customer. An import or a resolve can give a charge any id.
func (i intentJSON) isAnothers(customer string) bool {
	return i.Customer != "" && customer != "" && i.Customer != customer
}

// sighting is nil if there is no intent, or its status is not known.
func (p payment) sighting() *senders.Sighting {
	seen := &senders.Sighting{Intent: p.intent.ID, Status: p.intent.status()}
	if !p.intent.valid() || seen.Status == "" {
		return nil
	}
	for _, refund := range p.refunds {
		seen.Refunds = append(seen.Refunds, refund.seen())
	}
	if seen.Status == senders.PaymentProcessing {
		// With no payment method and no confirm, this could not move money even if it were sent.
		body := url.Values{
			"amount": {strconv.FormatInt(p.intent.Amount, 10)}, "currency": {p.intent.Currency}, "customer": {p.intent.Customer},
		}
		seen.Request, _ = json.Marshal(frozen{ // It holds only texts and a number.
			Format: frozenFormat, APIVersion: sdk.APIVersion, Account: p.answer.account, Body: body.Encode(),
		})
	}
	return seen
}
