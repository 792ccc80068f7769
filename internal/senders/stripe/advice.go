package stripe

import (
	"strings"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

var advice = senders.Advice{
	Unknown:    afterUnknown,
	Processing: "Wait. Stripe has the charge and will answer later. Do not charge again.",
	Declined:   afterDecline,
	Refused:    afterRefusal,
}

func afterUnknown(key, errorCode string) string {
	mark := "a payment whose metadata has the billing_key " + dedupe.WireKey(key) + ". "
	where := "Look in Stripe for " + mark
	const paid = "If it is there and paid, resolve it as sent. "
	switch errorCode {
	case string(dedupe.ProviderError), string(dedupe.StoredError):
		return where + paid + "If it is not, Stripe may still complete it: wait, or ask Stripe's support before you resolve it as failed and retry."
	case string(dedupe.KeyReused):
		return "Stripe has seen this key with another request. Find that request in Stripe's logs. " +
			"If it made this charge, resolve it as sent. If not, resolve it as failed, and charge under a new key."
	case string(dedupe.AwaitsApproval):
		return "Stripe waits for someone to approve it in its Dashboard, and may then make the payment itself. That payment is adopted when it appears. " +
			"Resolve it as failed only once the approval is rejected or has expired; it can then be retried."
	case codeMultipleMatches:
		return where + "There are several: refund all but one that is paid, and resolve it as sent. If none is paid, resolve it as failed."
	case codeAmountMismatch:
		return where + "Its amount or currency differs: if it is paid, put the difference right and resolve it as sent. If not, resolve it as failed."
	case codeUnexpectedStatus:
		return where + "It has a status that this release does not know. Resolve it as sent once it is paid, or as failed once it is cancelled."
	case codeCustomerDeleted:
		return "Its customer was deleted, so search all of Stripe's payments for " + mark + paid + senders.IfNotThere
	case codeReadForbidden, codeCustomerNotFound, codeIntentNotFound, codeWrongMode, codeAccountInvalid, codeInvalidAPIKey:
		return "The API key cannot see it. Restore the right key or its access, and run \"dispatcher reconcile\". " +
			"Or look in the right Stripe account for " + mark + paid + senders.IfNotThere
	}
	return where + paid + senders.IfNotThere
}

// afterDecline advises another try only for the declines that are known to pass, since
// card networks penalise a merchant for retrying the others.
func afterDecline(errorCode, lastError string) string {
	const (
		unpaid  = "The customer was not charged. "
		another = "Ask the customer for another payment method, and charge that under a new key."
		never   = unpaid + "Do not charge this payment method again. " + another
		correct = unpaid + "The payment method's details are wrong or out of date, so do not charge it again as it is. " + another
	)
	switch errorCode {
	case "stolen_card", "lost_card", "pickup_card", "fraudulent", "merchant_blacklist", "highest_risk_level":
		return never + " Tell them only that it was declined, not why."
	case "revocation_of_authorization", "revocation_of_all_authorizations", "stop_payment_order", "debit_not_authorized":
		return unpaid + "They have withdrawn their consent, so do not charge them again until they give it anew."
	case "authentication_required", "authentication_not_handled", "payment_intent_authentication_failure", "requires_action":
		return "The customer has not paid, and must authenticate. Have them confirm this PaymentIntent on your site. " +
			"Do not charge again meanwhile: they could pay twice."
	case "requires_capture", "requires_confirmation":
		return "The PaymentIntent is unpaid and still open. Complete or cancel it in Stripe, and do not charge again until it is cancelled."
	case "canceled":
		return unpaid + "The PaymentIntent was cancelled in Stripe. Find out why before you charge again, which takes a new key."
	case "duplicate_transaction":
		return "This charge was not paid, but the bank has just seen one of the same amount. Look for that payment before you charge again."
	case "do_not_try_again", "transaction_not_allowed", "restricted_card", "security_violation", "invalid_account", "not_permitted",
		"service_not_allowed", "card_not_supported", "currency_not_supported", "account_closed", "no_account":
		return never
	case "expired_card", "incorrect_number", "invalid_number", "incorrect_cvc", "invalid_cvc", "incorrect_zip",
		"invalid_expiry_month", "invalid_expiry_year", "new_account_information_available":
		return correct
	}
	// The issuer's advice outranks a vague decline code. apiError.describe writes it into the error.
	switch {
	case strings.Contains(lastError, "advice do_not_try_again"):
		return never
	case strings.Contains(lastError, "advice confirm_card_data"):
		return correct
	}
	switch errorCode {
	case "insufficient_funds", "generic_decline", "do_not_honor", "try_again_later", "processing_error", "issuer_not_available",
		"reenter_transaction", "approve_with_id", "card_velocity_exceeded", "withdrawal_count_limit_exceeded", "card_decline_rate_limit_exceeded":
		return unpaid + "To try the card again, wait a day or more, check that they have not paid meanwhile, and enqueue a charge under a new key."
	}
	return unpaid + "Nothing says that this payment method would work another time. " + another
}

func afterRefusal(errorCode string) string {
	switch {
	case errorCode == "resource_missing":
		return "Stripe does not know an id in it, and a retry would send the same id. Enqueue a corrected charge under a new key."
	case errorCode == "amount_too_small", errorCode == "amount_too_large", strings.HasPrefix(errorCode, "parameter_"):
		return "Stripe refused a value in it, and a retry would send the same value. Enqueue a corrected charge under a new key."
	}
	return ""
}
