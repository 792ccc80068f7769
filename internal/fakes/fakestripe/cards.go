package fakestripe

import (
	"cmp"
	"strings"
)

// Payment methods that choose an outcome. Any other id is paid at once. Those that
// start with pm_card_ are Stripe's own test ids.
const (
	MethodVisa                   = "pm_card_visa"
	MethodDeclined               = "pm_card_chargeDeclined"
	MethodInsufficientFunds      = "pm_card_chargeDeclinedInsufficientFunds"
	MethodLost                   = "pm_card_chargeDeclinedLostCard"
	MethodStolen                 = "pm_card_chargeDeclinedStolenCard"
	MethodExpired                = "pm_card_chargeDeclinedExpiredCard"
	MethodProcessingError        = "pm_card_chargeDeclinedProcessingError"
	MethodAuthenticationRequired = "pm_card_authenticationRequired"
	// MethodDisputed is paid, and disputed at once.
	MethodDisputed = "pm_card_createDispute"
	// MethodRefundPending is paid. Its refunds stay pending until SettleRefund is called.
	MethodRefundPending = "pm_card_pendingRefund"
	// MethodRefundFails is paid. Its refunds succeed in the reply, and fail straight after it.
	MethodRefundFails = "pm_card_refundFail"
	// MethodProcessing stays processing until Settle is called.
	MethodProcessing = "pm_processing"
	// MethodMissing does not exist.
	MethodMissing = "pm_missing"
	// MethodStatusPrefix followed by a status, known or not, gives a 200 with that status.
	MethodStatusPrefix = "pm_status_"
)

const codeAuthentication = "authentication_required"

// Card is what a payment method does. The zero value pays, and is refunded at once.
type Card struct {
	// DeclineCode declines it. AdviceCode replaces the advice that usually goes with that code.
	DeclineCode, AdviceCode string
	// Times is how many attempts are declined before it pays. 0 declines them all.
	Times int
	// Processing leaves a payment processing until Settle is called.
	Processing bool
	// Disputed has the customer dispute each payment at once.
	Disputed bool
	// Refunds is RefundPending or RefundFailed for a card like MethodRefundPending or MethodRefundFails.
	Refunds string
}

var testCards = map[string]Card{
	MethodDeclined:               {DeclineCode: "generic_decline"},
	MethodInsufficientFunds:      {DeclineCode: "insufficient_funds"},
	MethodLost:                   {DeclineCode: "lost_card"},
	MethodStolen:                 {DeclineCode: "stolen_card"},
	MethodExpired:                {DeclineCode: "expired_card"},
	MethodProcessingError:        {DeclineCode: "processing_error"},
	MethodAuthenticationRequired: {DeclineCode: codeAuthentication},
	MethodDisputed:               {Disputed: true},
	MethodRefundPending:          {Refunds: RefundPending},
	MethodRefundFails:            {Refunds: RefundFailed},
	MethodProcessing:             {Processing: true},
}

// SetCard changes what a payment method does from now on, in every account.
func (s *Server) SetCard(method string, card Card) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cards[method] = card
}

func (s *Server) card(method string) Card {
	if card, set := s.cards[method]; set {
		return card
	}
	// Stripe spells its declining cards both with and without the brand.
	return testCards[strings.Replace(method, "pm_card_visa_", "pm_card_", 1)]
}

// present returns what a payment method does on this attempt, and uses up one of its declines.
func (s *Server) present(method string) Card {
	card := s.card(method)
	if card.Times > 0 {
		next := card
		if next.Times--; next.Times == 0 {
			next.DeclineCode, next.AdviceCode = "", ""
		}
		s.cards[method] = next
	}
	return card
}

// declineError describes a decline. Some have an error code of their own, and the rest are card_declined.
func declineError(declineCode, advice string) *apiError {
	code, usual := "card_declined", "try_again_later"
	switch declineCode {
	case codeAuthentication:
		code, usual = declineCode, ""
	case "expired_card", "incorrect_cvc", "incorrect_number":
		code, usual = declineCode, "confirm_card_data"
	case "processing_error":
		code = declineCode
	case "lost_card", "stolen_card", "pickup_card", "fraudulent":
		usual = "do_not_try_again"
	}
	return &apiError{
		Type: "card_error", Code: code, DeclineCode: declineCode, AdviceCode: cmp.Or(advice, usual), Message: "The card was declined.",
	}
}
