package stripe

import (
	"context"
	"fmt"
	"net/url"
	"time"

	sdk "github.com/stripe/stripe-go/v85"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// The error codes of a follow-up that had nothing to do.
const (
	codeAlreadyPaid     = "already_paid"
	codeDoNotRetry      = "do_not_retry"
	codeNothingToRefund = "nothing_to_refund"
	codeNothingToRetry  = "nothing_to_retry"
)

// following is a follow-up, with its charge as the ledger has it and as Stripe does.
type following struct {
	followUp
	// key is the follow-up's own dedupe key, and heardID the object that a reply to it has named, if any.
	key, heardID string
	// processing means that the follow-up is processing: Stripe has taken its request.
	processing bool
	charge     *senders.Followed
	payment
}

// lookBeforeFollowing reads the intent of a follow-up's charge. That shows what became of any
// earlier request, and whether there is still something to do. NoMatch comes with the request to make.
func (s *Sender) lookBeforeFollowing(ctx context.Context, req senders.LookRequest) senders.LookResult {
	stored, _ := storedFollowUp(req.Frozen) // FollowUpOf has accepted it.
	f := following{followUp: stored, key: req.Key, heardID: req.HeardID, processing: req.ProviderID != "", charge: req.Followed}
	if !f.charge.InDoubt {
		f.Request = nil
	}
	target := f.charge.Payment
	if f.Request != nil {
		target.ProviderID, target.Account = f.Request.Intent, f.Request.Account
	}

	begun := time.Now()
	if target.ProviderID != "" || !f.charge.Abandoned {
		var failed *senders.LookResult
		if f.payment, failed = (reader{s, target.Account, req.Timeout, req.Pace, nil}).payment(ctx, target, f.Kind == senders.KindRefund); failed != nil {
			return *failed
		}
	}
	if f.intent.isAnothers(f.charge.Customer) && f.Request == nil {
		return rejected(codeInvalidPayload, fmt.Sprintf("%s: that charge is to %s, but its provider_id, %s, is another customer's payment",
			f.Kind.Field(), f.charge.Customer, f.intent.ID))
	}
	var look senders.LookResult
	switch f.Kind {
	case senders.KindRetry:
		look = f.judgeRetry()
	case senders.KindVoid:
		look = f.judgeVoid()
	case senders.KindRefund:
		look = f.judgeRefund()
	}
	look.Result, look.Age = f.answer.finish(look.Result), age(begun)
	look.Result.Sighting = f.sighting()
	return look
}

func (f following) judgeVoid() senders.LookResult {
	switch status := f.intent.status(); {
	case status == senders.PaymentPaid, f.charge.Paid && status == "":
		return moot(codeAlreadyPaid, "the charge is paid; to give the money back, refund it")
	case status == senders.PaymentProcessing:
		return stillProcessing()
	case status == senders.PaymentOpen:
		return f.ready(url.Values{})
	}
	return senders.LookResult{Verdict: dedupe.Match, Result: senders.Result{Outcome: dedupe.Sent, ProviderID: f.intent.ID}}
}

// ready permits a request. One that is in doubt is made again exactly as it was.
func (f following) ready(body url.Values) senders.LookResult {
	if f.Request == nil {
		f.Request = &followUpRequest{
			APIVersion: sdk.APIVersion, Account: f.charge.Account, Customer: f.charge.Customer,
			Intent: f.intent.ID, Body: body.Encode(), LatestCharge: f.intent.LatestCharge,
		}
	}
	return senders.LookResult{Verdict: dedupe.NoMatch, Result: senders.Result{NextRequest: string(f.stored())}}
}

// moot cancels a follow-up.
func moot(code, detail string) senders.LookResult {
	return senders.LookResult{Verdict: dedupe.Moot, Result: senders.Result{Code: code, Detail: detail}}
}

func conflict(code, detail string) senders.LookResult {
	return senders.LookResult{Verdict: dedupe.Conflict, Result: senders.Result{Code: code, Detail: detail}}
}

// stillProcessing decides nothing. The sighting makes the charge processing, and the follow-up then waits for it.
func stillProcessing() senders.LookResult {
	return senders.LookResult{Result: senders.Result{Code: senders.CodeWaiting, Detail: "it waits for the charge's payment, which is processing"}}
}
