package senders

import (
	"context"
	"time"
)

// Payments is what a Provider adds if its charges can be retried, voided and refunded.
type Payments interface {
	// FollowUpOf returns nil unless a payload, or a frozen request, is a valid follow-up.
	FollowUpOf(body []byte, frozen bool) *FollowUp
	// Sight reads a charge's payment. A Match has a Sighting. NoMatch means that there is none.
	Sight(ctx context.Context, req SightRequest) LookResult
}

// FollowUpKind is a value of outbox.follow_ups.kind.
type FollowUpKind string

// The kinds of follow-up.
const (
	KindRetry  FollowUpKind = "retry"
	KindVoid   FollowUpKind = "void"
	KindRefund FollowUpKind = "refund"
)

// Field is the member of a payload that names the charge.
func (k FollowUpKind) Field() string { return string(k) + "_of" }

// FollowUp is a message that acts on an earlier charge.
type FollowUp struct {
	Kind      FollowUpKind `json:"kind"`
	ChargeKey string       `json:"charge_key"`
	// Amount is that of a partial refund, and otherwise 0.
	Amount int64 `json:"amount,omitempty"`
}

// Payment names a charge at its provider.
type Payment struct {
	// Key is the charge's dedupe key. With no ProviderID, the payment is searched for by it.
	Key, ProviderID string
	Charge
}

// Followed is what the ledger knows of the charge that a follow-up names.
type Followed struct {
	Payment
	// Paid means that the charge is sent. Abandoned means that it is failed or cancelled.
	Paid, Abandoned bool
	Voided          bool
	// Tries are the declined ones, oldest first.
	Tries []Try
	// InDoubt is about the follow-up itself.
	InDoubt bool
}

// Try is one declined attempt to pay a charge. Any field may be empty.
type Try struct {
	Method  string `json:"method"`
	Mandate string `json:"mandate"`
	Code    string `json:"code"`
	Advice  string `json:"advice"`
}

// SightRequest asks how a charge's payment stands.
type SightRequest struct {
	Payment
	// Refunds asks for its refunds too, if it is paid.
	Refunds bool
	// Timeout and Pace are as in LookRequest.
	Timeout time.Duration
	Pace    func(ctx context.Context) error
}

// PaymentStatus is how a payment stands at its provider.
type PaymentStatus string

// The statuses of a payment. Paid and canceled are final.
const (
	PaymentOpen       PaymentStatus = "open"
	PaymentProcessing PaymentStatus = "processing"
	PaymentPaid       PaymentStatus = "paid"
	PaymentCanceled   PaymentStatus = "canceled"
)

// RefundState is a value of outbox.refunds.state.
type RefundState string

// The states of a refund. Even one that has succeeded can fail later.
const (
	RefundPending   RefundState = "pending"
	RefundSucceeded RefundState = "succeeded"
	RefundFailed    RefundState = "failed"
)

// Sighting is what a provider showed of a charge's payment. The SQL function
// outbox.follow_payment reads its JSON form.
type Sighting struct {
	Intent string        `json:"intent"`
	Status PaymentStatus `json:"status"`
	// Refunds need not be all of them.
	Refunds []SeenRefund `json:"refunds,omitempty"`
	// Request is set for a payment that is processing. It stands in for the charge's frozen
	// request in later looks, if its payload is erased.
	Request []byte `json:"request,omitempty"`
}

// SeenRefund is a refund of a payment, whoever made it.
type SeenRefund struct {
	ID     string      `json:"id"`
	Amount int64       `json:"amount"`
	State  RefundState `json:"state"`
	// KeyHash is dedupe.HashOf its billing_key.
	KeyHash string `json:"key_hash"`
}

// CodeWaiting is the error code of a follow-up that waits for its charge, or for another follow-up.
const CodeWaiting = "waiting_for_charge"
