package stripe

import (
	"slices"

	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// passingReasons are the declines that retry_declined tries again. The SQL function
// outbox.decline_passes has the same list.
var passingReasons = []string{
	"approve_with_id", "card_decline_rate_limit_exceeded", "card_velocity_exceeded", "do_not_honor", "generic_decline",
	"insufficient_funds", "issuer_not_available", "processing_error", "reenter_transaction", "try_again_later",
	"withdrawal_count_limit_exceeded",
}

// These declines forbid another try with the same payment method, even if an application asks for one.
var (
	// secretReasons must not be shown to the customer.
	secretReasons    = []string{"stolen_card", "lost_card", "pickup_card", "fraudulent", "merchant_blacklist", "highest_risk_level"}
	withdrawnReasons = []string{"revocation_of_authorization", "revocation_of_all_authorizations", "stop_payment_order", "debit_not_authorized"}

	authenticationReasons = []string{"authentication_required", "authentication_not_handled", "payment_intent_authentication_failure", "requires_action"}

	outdatedReasons = []string{
		"expired_card", "incorrect_number", "invalid_number", "incorrect_cvc", "invalid_cvc", "incorrect_zip",
		"invalid_expiry_month", "invalid_expiry_year", "new_account_information_available", "confirm_card_data",
	}
	finalReasons = []string{
		"do_not_try_again", "transaction_not_allowed", "restricted_card", "security_violation", "invalid_account", "not_permitted",
		"service_not_allowed", "card_not_supported", "currency_not_supported", "account_closed", "no_account",
	}
	forbiddingReasons = slices.Concat(secretReasons, withdrawnReasons, authenticationReasons, outdatedReasons, finalReasons)
)

// forbidsRetry returns the decline's code, or else its issuer's advice, if that forbids another try.
func forbidsRetry(try senders.Try) (reason string) {
	for _, reason := range []string{try.Code, try.Advice} {
		if slices.Contains(forbiddingReasons, reason) {
			return reason
		}
	}
	return ""
}
