package stripe

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"time"

	sdk "github.com/stripe/stripe-go/v85"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// skewMargin widens a list, since Stripe's clock is not the database's. A day
// also covers a clock set to the wrong zone, and adds little to one customer's list.
const skewMargin = 24 * time.Hour

// Look finds out what became of a charge.
func (s *Sender) Look(ctx context.Context, req senders.LookRequest) senders.LookResult {
	look := s.using(req.Credential).look(ctx, req)
	if look.Result.Code == codeWrongMode {
		look.Result = otherModeResult(look.Result)
	}
	return look
}

func (s *Sender) look(ctx context.Context, req senders.LookRequest) senders.LookResult {
	charge, err := ChargeOf(requestOf(req.Frozen).Create)
	if err != nil {
		return senders.LookResult{Result: senders.Result{Code: codeUnreadableRequest, Detail: err.Error()}}
	}
	r := reader{s, charge.Account, req.Timeout, req.Pace, nil}
	if req.ProviderID != "" {
		intent, answer, err := r.intent(ctx, req.ProviderID)
		if err != nil {
			return senders.LookResult{Result: err.Result}
		}
		return answer.judge(intent, charge)
	}

	begun := time.Now()
	result := r.lookByKey(ctx, req, charge)
	// Take the longer of the two clocks. Round(0) selects the wall clock, which
	// unlike the monotonic one counts time that the machine spent suspended.
	result.Age = max(time.Since(begun), time.Since(begun.Round(0)))
	return result
}

func (r reader) lookByKey(ctx context.Context, req senders.LookRequest, charge senders.Charge) senders.LookResult {
	var (
		billingKey = dedupe.WireKey(req.Key)
		firstID    string
		result     senders.LookResult
	)
	listErr := r.list(ctx, charge.Customer, req.Since.Add(-skewMargin), func(intent intentJSON, answer reply) bool {
		switch {
		case dedupe.WireOf(intent.Metadata.BillingKey) != billingKey || intent.ID == firstID:
			return true
		case firstID == "":
			firstID, result = intent.ID, answer.judge(intent, charge)
			if result.Verdict == dedupe.Match && untried(intent, req) {
				next := requestOf(req.Frozen).confirming(intent.ID)
				result = senders.LookResult{Verdict: dedupe.NoMatch, Result: senders.Result{ProviderID: intent.ID, NextRequest: next}}
			}
			return true
		}
		result = senders.LookResult{Verdict: dedupe.Conflict, Result: answer.finish(senders.Result{
			Code: codeMultipleMatches, Detail: fmt.Sprintf("both %s and %s have this billing_key", firstID, intent.ID),
		})}
		return false
	})
	switch {
	case listErr != nil && !listErr.missing:
		return senders.LookResult{Result: listErr.Result}
	case listErr == nil && firstID != "":
		return result
	}

	// Stripe may answer with an empty list, or an error, for a customer that
	// this API key cannot see.
	if absent, isAbsent := r.absentCustomer(ctx, charge.Customer); isAbsent {
		return absent
	}
	if listErr != nil {
		return senders.LookResult{Result: listErr.Result}
	}
	return senders.LookResult{Verdict: dedupe.NoMatch}
}

// untried reports whether an intent was refused before its payer was asked. It is
// then no decline: the charge has yet to be made, by confirming this intent.
func untried(intent intentJSON, req senders.LookRequest) bool {
	problem := cmp.Or(intent.LastError, &apiError{})
	unpaid := intent.Status == sdk.PaymentIntentStatusRequiresPaymentMethod || intent.Status == sdk.PaymentIntentStatusRequiresConfirmation
	return unpaid && !problem.aboutPayer() &&
		(problem.aboutAccount() || problem.passes() || problem.Code == sdk.ErrorCodeApprovalRequired ||
			intent.ID == req.HeardID || req.Caution == dedupe.AwaitsApproval)
}

// absentCustomer fetches a customer. Unless Stripe shows that it exists, absent
// is true, and the result says why its empty list of payments proves nothing.
func (r reader) absentCustomer(ctx context.Context, id string) (result senders.LookResult, absent bool) {
	answer, err := r.get(ctx, "/v1/customers/"+url.PathEscape(id))
	if err != nil {
		if err.missing {
			err.Result.Code = codeCustomerNotFound
		}
		return senders.LookResult{Result: err.Result}, true
	}
	var customer struct {
		ID      string `json:"id"`
		Deleted bool   `json:"deleted"`
	}
	if json.Unmarshal(answer.body, &customer) != nil || customer.ID != id {
		return senders.LookResult{Result: answer.unreadableRead("the customer").Result}, true
	}
	if customer.Deleted {
		return senders.LookResult{Verdict: dedupe.Unavailable, Result: answer.finish(senders.Result{
			Code: codeCustomerDeleted, Detail: id + " was deleted, so its list of payments proves nothing",
		})}, true
	}
	return senders.LookResult{}, false
}

// judge compares an intent with the charge that it is meant to be.
func (r reply) judge(intent intentJSON, charge senders.Charge) senders.LookResult {
	verdict, result := dedupe.Match, intent.result()
	switch {
	case intent.Amount != charge.Amount || !strings.EqualFold(intent.Currency, charge.Currency):
		verdict, result = dedupe.Conflict, senders.Result{
			Code: codeAmountMismatch,
			Detail: fmt.Sprintf("%s is for %d %s, but this charge is for %d %s",
				intent.ID, intent.Amount, intent.Currency, charge.Amount, charge.Currency),
		}
	case result.Outcome == dedupe.Doubt:
		verdict = dedupe.Conflict
	}
	return senders.LookResult{Verdict: verdict, Result: r.finish(result)}
}
