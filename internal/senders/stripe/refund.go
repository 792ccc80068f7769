package stripe

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strconv"

	sdk "github.com/stripe/stripe-go/v85"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/money"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

const (
	codeInvalidPayload = "invalid_payload"
	codeRefundFailed   = "refund_failed"
	codeRefundTooLarge = "amount_too_large"
)

// refundsOf lists all of an intent's refunds.
func (r reader) refundsOf(ctx context.Context, intent string) (all []ListedRefund, _ *ReadError) {
	err := r.refundPages(ctx, url.Values{"payment_intent": {intent}}, func(refund ListedRefund, _ reply) bool {
		if !slices.ContainsFunc(all, func(seen ListedRefund) bool { return seen.ID == refund.ID }) {
			all = append(all, refund)
		}
		return true
	})
	return all, err
}

// judgeRefund finds this message's refund among the intent's, or else decides whether it can be made.
func (f following) judgeRefund() senders.LookResult {
	var mine []ListedRefund
	left := f.intent.Amount
	for _, refund := range f.refunds {
		seen := refund.seen()
		if seen.KeyHash == dedupe.Hash(f.key) || refund.ID == f.heardID {
			mine = append(mine, refund)
		}
		if seen.State != senders.RefundFailed {
			left -= refund.Amount
		}
	}
	in := func(amount int64) string { return money.Format(amount, f.intent.Currency) }

	var refusal senders.LookResult
	switch status := f.intent.status(); {
	case len(mine) > 1:
		return conflict(codeMultipleMatches, fmt.Sprintf("both %s and %s have this billing_key", mine[0].ID, mine[1].ID))
	case len(mine) == 1 && f.Amount != 0 && mine[0].Amount != f.Amount:
		return conflict(codeAmountMismatch, fmt.Sprintf("%s is for %s, but this refund is for %s", mine[0].ID, in(mine[0].Amount), in(f.Amount)))
	case len(mine) == 1:
		return senders.LookResult{Verdict: dedupe.Match, Result: mine[0].result()}
	case status == senders.PaymentProcessing:
		return stillProcessing()
	case status != senders.PaymentPaid:
		return rejected(codeNothingToRefund, "the charge is not paid")
	case left <= 0:
		refusal = rejected(codeNothingToRefund, "the whole charge is refunded already")
	case f.Amount > left:
		refusal = rejected(codeRefundTooLarge, fmt.Sprintf("amount: is %s, but only %s of the charge is left to refund", in(f.Amount), in(left)))
	default:
		return f.ready(f.refundBody())
	}
	// Anyone can edit a refund's metadata, so one of the others may be this one's.
	if f.charge.InDoubt && slices.ContainsFunc(f.refunds, func(r ListedRefund) bool { return r.Metadata.BillingKey == "" }) {
		refusal.Verdict = dedupe.Conflict
	}
	return refusal
}

func (f following) refundBody() url.Values {
	body := url.Values{"payment_intent": {f.intent.ID}, "metadata[" + billingKeyName + "]": {dedupe.WireKey(f.key)}}
	if f.Amount != 0 {
		body.Set("amount", strconv.FormatInt(f.Amount, 10))
	}
	if f.Reason != "" {
		body.Set("reason", f.Reason)
	}
	if f.ReverseTransfer != nil {
		body.Set("reverse_transfer", strconv.FormatBool(*f.ReverseTransfer))
	}
	if f.RefundFee != nil {
		body.Set("refund_application_fee", strconv.FormatBool(*f.RefundFee))
	}
	return body
}

// rejected fails a follow-up, once no request for it can still be on its way.
func rejected(code, detail string) senders.LookResult {
	return senders.LookResult{Verdict: dedupe.Moot, IfSettled: true, Result: senders.Result{Outcome: dedupe.Rejected, Code: code, Detail: detail}}
}

// seen takes a status that this release does not know as pending, so that the refund is watched.
func (r ListedRefund) seen() senders.SeenRefund {
	seen := senders.SeenRefund{ID: r.ID, Amount: r.Amount, State: senders.RefundPending, KeyHash: dedupe.HashOf(r.Metadata.BillingKey)}
	switch sdk.RefundStatus(r.Status) { //nolint:exhaustive // The others are pending.
	case sdk.RefundStatusSucceeded:
		seen.State = senders.RefundSucceeded
	case sdk.RefundStatusFailed, sdk.RefundStatusCanceled:
		seen.State = senders.RefundFailed
	}
	return seen
}

func (r ListedRefund) result() senders.Result {
	result := senders.Result{Outcome: dedupe.Processing, ProviderID: r.ID}
	switch r.seen().State {
	case senders.RefundSucceeded:
		result.Outcome = dedupe.Sent
	case senders.RefundFailed:
		result.Outcome, result.Code = dedupe.Declined, codeRefundFailed
		result.Detail = "the money did not reach the customer: " + cmp.Or(r.FailureReason, r.Status)
	case senders.RefundPending:
	}
	return result
}
