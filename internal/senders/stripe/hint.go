package stripe

import (
	"context"
	"encoding/json"
	"net/url"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

var _ senders.HintReader = (*Sender)(nil)

// Whose implements senders.HintReader.
func (s *Sender) Whose(ctx context.Context, req senders.HintRequest) (senders.Owner, error) {
	intent, _, err := reader{s, req.Scope, req.Timeout, req.Pace, nil}.intent(ctx, req.Object)
	switch {
	case err == nil:
		return ownerOf(intent.export().BillingKey, intent.Customer), nil
	case err.absent():
		return senders.Owner{}, senders.ErrNotOurs
	default:
		return senders.Owner{}, &senders.HintFault{Result: err.Result}
	}
}

// Dispute implements senders.HintReader.
func (s *Sender) Dispute(ctx context.Context, req senders.HintRequest) (senders.EventDetail, time.Time, error) {
	var dispute struct {
		ID            string `json:"id"`
		PaymentIntent string `json:"payment_intent"`
		Amount        int64  `json:"amount"`
		Currency      string `json:"currency"`
		Reason        string `json:"reason"`
		Created       int64  `json:"created"`
	}
	answer, err := reader{s, req.Scope, req.Timeout, req.Pace, nil}.get(ctx, "/v1/disputes/"+url.PathEscape(req.Part))
	if err == nil && (json.Unmarshal(answer.body, &dispute) != nil || dispute.ID != req.Part || dispute.PaymentIntent == "") {
		err = answer.unreadableRead("the dispute")
	}
	switch {
	case err != nil && err.Result.Code == codeReadForbidden:
		err.Result.Detail = "Stripe refused to show the dispute " + req.Part + "; let api_key read Disputes"
		fallthrough
	case err != nil:
		return senders.EventDetail{}, time.Time{}, &senders.HintFault{Result: err.Result}
	case dispute.PaymentIntent != req.Object:
		return senders.EventDetail{}, time.Time{}, senders.ErrNotOurs
	}
	const longestWord = 100
	return senders.EventDetail{
		ID: dispute.ID, Amount: dispute.Amount, Currency: senders.Clean(dispute.Currency, longestWord), Reason: senders.Clean(dispute.Reason, longestWord),
	}, time.Unix(dispute.Created, 0), nil
}
