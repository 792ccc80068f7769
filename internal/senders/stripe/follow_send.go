package stripe

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"

	sdk "github.com/stripe/stripe-go/v85"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// sendFollowUp makes the request that a look has stored, under the follow-up's own key.
func (s *Sender) sendFollowUp(ctx context.Context, req senders.Request, f followUp) senders.Result {
	r := f.Request
	if r == nil || !intentID().MatchString(r.Intent) {
		// Its next look builds the request afresh.
		return senders.Result{Outcome: dedupe.Blocked, Code: codeUnreadableRequest, Detail: "the stored request names no PaymentIntent"}
	}
	post := func(path string) reply {
		return s.do(ctx, call{
			method: http.MethodPost, path: path, body: r.Body, account: r.Account,
			version: r.APIVersion, idempotencyKey: dedupe.WireKey(req.Key), notAfter: req.NotAfter,
		})
	}
	var (
		answer reply
		result senders.Result
	)
	switch f.Kind {
	case senders.KindRetry:
		answer = post(intentsPath + "/" + r.Intent + "/confirm")
		result = answer.retried(r)
	case senders.KindVoid:
		answer = post(intentsPath + "/" + r.Intent + "/cancel")
		result = answer.voided(r)
	case senders.KindRefund:
		answer = post(refundsPath)
		result = answer.refunded(r)
	}
	return answer.finish(result)
}

func (r reply) retried(req *followUpRequest) senders.Result {
	result := r.followUpResult(req)
	// A card that failed once is likely to fail again, so a run of those says nothing of the account.
	if result.Outcome == dedupe.Declined {
		result.Refusal = senders.Refusal{}
	}
	if intent, ok := r.intentOf(req.Intent); ok {
		result.Sighting = payment{intent: intent, answer: r}.sighting()
	}
	return result
}

func (r reply) voided(req *followUpRequest) senders.Result {
	if !r.ok() {
		return r.notMade(req)
	}
	intent, ok := r.intentOf(req.Intent)
	if !ok || intent.status() != senders.PaymentCanceled {
		return r.unreadable("the cancelled PaymentIntent")
	}
	return senders.Result{Outcome: dedupe.Sent, ProviderID: intent.ID, Sighting: payment{intent: intent, answer: r}.sighting()}
}

func (r reply) refunded(req *followUpRequest) senders.Result {
	if !r.ok() {
		return r.notMade(req)
	}
	var refund ListedRefund
	if json.Unmarshal(r.body, &refund) != nil || !refund.valid() {
		return r.unreadable("a refund")
	}
	result := refund.result()
	result.Sighting = &senders.Sighting{Intent: req.Intent, Status: senders.PaymentPaid, Refunds: []senders.SeenRefund{refund.seen()}}
	return result
}

// followUpResult classifies a reply as that to a charge, unless the intent has moved since it was read.
func (r reply) followUpResult(req *followUpRequest) senders.Result {
	problem := r.problem()
	moved := problem.Code == sdk.ErrorCodePaymentIntentUnexpectedState || problem.Code == sdk.ErrorCodeChargeAlreadyRefunded
	if moved && r.status == http.StatusBadRequest {
		// This request did nothing. The look before the next one shows what became of the intent.
		return senders.Result{Outcome: dedupe.Blocked, Code: string(problem.Code), Detail: problem.describe(req.Intent + " has changed since it was read")}
	}
	result, _ := r.charged(req.Customer)
	return result
}

// notMade classifies an error for a void or a refund. No error shows that one was made, whatever intent comes with it.
func (r reply) notMade(req *followUpRequest) senders.Result {
	result := r.followUpResult(req)
	switch result.Outcome { //nolint:exhaustive // The others mean the same as for a charge.
	case dedupe.Sent, dedupe.Processing, dedupe.Declined:
		problem := r.problem()
		result = senders.Result{Outcome: dedupe.Rejected, Code: cmp.Or(problem.reason(), codeInvalidRequest), Detail: problem.describe("Stripe refused the request")}
	case dedupe.Rejected:
		// A run of these, such as refunds of disputed payments, must not hold the charges.
		result.Refusal = senders.Refusal{}
	case dedupe.Held:
		if result.Code == codeForbidden {
			// Such a key may still charge.
			result.Outcome = dedupe.Blocked
		}
	}
	result.ProviderID = ""
	return result
}

// intentOf returns the intent with an id, if the reply or its error holds it.
func (r reply) intentOf(id string) (intent intentJSON, ok bool) {
	body := r.body
	if !r.ok() {
		body = r.problem().Intent
	}
	ok = json.Unmarshal(body, &intent) == nil && intent.valid() && intent.ID == id
	return intent, ok
}
