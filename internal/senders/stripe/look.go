package stripe

import (
	"cmp"
	"context"
	"fmt"
	"time"

	sdk "github.com/stripe/stripe-go/v85"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/money"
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
	if req.Followed != nil {
		return s.lookBeforeFollowing(ctx, req)
	}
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
	result.Age = age(begun)
	return result
}

// age takes the longer of the two clocks. Round(0) selects the wall clock, which
// unlike the monotonic one counts time that the machine spent suspended.
func age(begun time.Time) time.Duration { return max(time.Since(begun), time.Since(begun.Round(0))) }

func (r reader) lookByKey(ctx context.Context, req senders.LookRequest, charge senders.Charge) senders.LookResult {
	var stillOpen string
	found, failed := r.search(ctx, charge.Customer, req.Key, req.Since.Add(-skewMargin), func(p payment) bool {
		skip := superseded(p.intent, req)
		if skip && p.intent.status() == senders.PaymentOpen {
			stillOpen = p.intent.ID
		}
		return skip
	})
	if failed == nil && found.intent.ID == "" {
		failed = r.absentCustomer(ctx, charge.Customer)
	}
	switch {
	case failed != nil:
		return *failed
	case found.intent.ID == "":
		return senders.LookResult{Verdict: dedupe.NoMatch, Result: senders.Result{NextRequest: requestOf(req.Frozen).beforeCreate(stillOpen)}}
	}
	result := found.answer.judge(found.intent, charge)
	if result.Verdict == dedupe.Match && untried(found.intent, req) {
		next := requestOf(req.Frozen).confirming(found.intent.ID)
		return senders.LookResult{Verdict: dedupe.NoMatch, Result: senders.Result{ProviderID: found.intent.ID, NextRequest: next}}
	}
	return result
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

// judge compares an intent with the charge that it is meant to be.
func (r reply) judge(intent intentJSON, charge senders.Charge) senders.LookResult {
	verdict, result := dedupe.Match, intent.result()
	switch {
	case !intent.isFor(charge):
		verdict, result = dedupe.Conflict, senders.Result{
			Code: codeAmountMismatch,
			Detail: fmt.Sprintf("%s is for %s, but this charge is for %s",
				intent.ID, money.Format(intent.Amount, intent.Currency), money.Format(charge.Amount, charge.Currency)),
		}
	case result.Outcome == dedupe.Doubt:
		verdict = dedupe.Conflict
	}
	return senders.LookResult{Verdict: verdict, Result: r.finish(result)}
}
