package fakestripe

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"
)

// The statuses that the fake gives a refund by itself.
const (
	RefundPending   = "pending"
	RefundSucceeded = "succeeded"
	RefundFailed    = "failed"
)

// Refund is money given back for an intent.
type Refund struct {
	ID       string
	IntentID string
	// BillingKey is the refund's own metadata[billing_key], and Metadata is the rest.
	BillingKey string
	Metadata   map[string]string
	// Amount, if left out, is all that remains.
	Amount                                int64
	Reason                                string
	ReverseTransfer, RefundApplicationFee bool
	Status                                string
	Created                               time.Time
}

// movesMoney is false for a refund whose money has come back.
func (f Refund) movesMoney() bool { return f.Status != RefundFailed && f.Status != StatusCanceled }

type refundRecord struct {
	Refund
	of     *record
	charge string
}

type refundJSON struct {
	ID            string            `json:"id"`
	Object        string            `json:"object"`
	Amount        int64             `json:"amount"`
	Currency      string            `json:"currency"`
	Charge        string            `json:"charge"`
	PaymentIntent string            `json:"payment_intent"`
	Created       int64             `json:"created"`
	Metadata      map[string]string `json:"metadata"`
	Reason        *string           `json:"reason"`
	Status        string            `json:"status"`
	PendingReason string            `json:"pending_reason,omitempty"`
	FailureReason string            `json:"failure_reason,omitempty"`
}

func (f *refundRecord) json() refundJSON {
	refund := refundJSON{
		ID: f.ID, Object: "refund", Amount: f.Amount, Currency: f.of.Currency, Charge: f.charge, PaymentIntent: f.IntentID,
		Created: f.Created.Unix(), Metadata: metadataJSON(f.BillingKey, f.Metadata), Reason: orNull(f.Reason), Status: f.Status,
	}
	switch f.Status {
	case RefundPending:
		refund.PendingReason = "processing"
	case RefundFailed:
		refund.FailureReason = "expired_or_canceled_card"
	}
	return refund
}

func (r *record) refunded() (amount int64) {
	for _, f := range r.refunds {
		if f.movesMoney() {
			amount += f.Amount
		}
	}
	return amount
}

func (s *Server) createRefund(c call) reply {
	form, problem := c.form("payment_intent", "amount", "reason", "reverse_transfer", "refund_application_fee", "metadata[")
	var refund Refund
	if problem == nil {
		refund, problem = parseRefund(form)
	}
	return s.write(c, problem, func() reply {
		r := s.intents[c.ID]
		switch {
		case r == nil || r.scope() != c.scope:
			return noSuch(http.StatusBadRequest, "payment_intent", "payment_intent", c.ID, c, r != nil && r.Account == c.Account)
		case c.fault.Kind == Refuse:
			return c.fault.Refusal.reply(nil)
		}
		if refusal := r.refusesRefund(refund.Amount); refusal != nil {
			return failure(http.StatusBadRequest, *refusal)
		}
		return encode(http.StatusOK, s.refund(r, refund))
	})
}

func parseRefund(form url.Values) (Refund, *reply) {
	refund := Refund{
		Reason: form.Get("reason"), ReverseTransfer: form.Get("reverse_transfer") == "true",
		RefundApplicationFee: form.Get("refund_application_fee") == "true",
	}
	amount, err := strconv.ParseInt(form.Get("amount"), 10, 64)
	switch {
	case form.Get("payment_intent") == "":
		return refund, new(invalid("parameter_missing", "payment_intent", "A refund needs a payment_intent."))
	case form.Has("amount") && (err != nil || amount < 1):
		return refund, new(invalid("parameter_invalid_integer", "amount", "The amount must be a positive integer."))
	case !slices.Contains([]string{"", "duplicate", "fraudulent", "requested_by_customer"}, refund.Reason):
		return refund, new(invalid("", "reason", "The reason must be duplicate, fraudulent or requested_by_customer."))
	}
	var problem *reply
	refund.Amount = amount
	refund.BillingKey, refund.Metadata, problem = parseMetadata(form)
	return refund, problem
}

// refusesRefund is nil if the amount can be refunded. Stripe may give no code for too much, so the fake gives none.
func (r *record) refusesRefund(amount int64) *apiError {
	switch remains := r.Amount - r.refunded(); {
	case r.Status != StatusSucceeded:
		return &apiError{Type: typeInvalid, Message: "This PaymentIntent has no successful charge to refund."}
	case r.dispute != nil && r.dispute.Status != DisputeWon:
		return &apiError{Type: typeInvalid, Code: "charge_disputed", Message: "The charge is disputed, and cannot be refunded."}
	case remains == 0:
		return &apiError{Type: typeInvalid, Code: "charge_already_refunded", Message: "The charge has already been refunded."}
	case amount < 0 || amount > remains:
		return &apiError{Type: typeInvalid, Param: "amount", Message: fmt.Sprintf("A refund of %d is not within the %d that remains.", amount, remains)}
	}
	return nil
}

// refund makes a refund that refusesRefund allows, and returns it as it was when made.
func (s *Server) refund(r *record, refund Refund) refundJSON {
	card := s.card(r.PaymentMethod)
	usual := RefundSucceeded
	if card.Refunds == RefundPending {
		usual = RefundPending
	}
	refund.ID, refund.IntentID, refund.Created = s.newID("re", len(s.refunds)), r.ID, s.opts.Now()
	refund.Amount, refund.Status = cmp.Or(refund.Amount, r.Amount-r.refunded()), cmp.Or(refund.Status, usual)
	f := &refundRecord{Refund: refund, of: r, charge: r.latest().ChargeID}
	owner := s.account(r.scope())
	s.refunds[f.ID], r.refunds, owner.refunds = f, append(r.refunds, f), append(owner.refunds, f)

	made := f.json()
	announce(s, r, "refund.created", made)
	announce(s, r, "charge.refunded", r.chargeJSON(*r.latest()))
	if card.Refunds == RefundFailed {
		s.moveRefund(f, RefundFailed)
	}
	return made
}

func (s *Server) moveRefund(f *refundRecord, status string) {
	f.Status = status
	announce(s, f.of, "refund.updated", f.json())
	if status == RefundFailed {
		announce(s, f.of, "refund.failed", f.json())
	}
}

func (s *Server) retrieveRefund(c call) reply {
	f := s.refunds[c.ID]
	if f == nil || f.of.scope() != c.scope {
		return noSuch(http.StatusNotFound, "refund", "id", c.ID, c, f != nil && f.of.Account == c.Account)
	}
	return encode(http.StatusOK, f.json())
}

func (s *Server) listRefunds(c call) reply {
	page, problem := s.parsePage(c, "payment_intent")
	if problem != nil {
		return *problem
	}
	refunds := s.account(c.scope).refunds
	if c.ID != "" {
		r := s.intents[c.ID]
		if r == nil || r.scope() != c.scope {
			return noSuch(http.StatusBadRequest, "payment_intent", "payment_intent", c.ID, c, r != nil && r.Account == c.Account)
		}
		refunds = r.refunds
	}
	refunds, found := olderThan(c.StartingAfter, refunds, func(f *refundRecord) string { return f.ID })
	if !found {
		return noSuch(http.StatusBadRequest, "refund", "starting_after", c.StartingAfter, c, false)
	}
	return listOf(page, refunds, func(f *refundRecord) time.Time { return f.Created }, (*refundRecord).json)
}
