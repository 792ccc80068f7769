package stripe

import (
	"regexp"
	"slices"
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
		another = "Ask the customer for another payment method, and enqueue a retry_of the charge with that payment_method."
	)
	// apiError.describe writes the issuer's advice into the error.
	try := senders.Try{Code: errorCode}
	if found := adviceInError.FindStringSubmatch(lastError); found != nil {
		try.Advice = found[1]
	}
	switch reason := forbidsRetry(try); {
	case slices.Contains(secretReasons, reason):
		return unpaid + "Do not charge this payment method again. " + another + " Tell them only that it was declined, not why."
	case slices.Contains(withdrawnReasons, reason):
		return unpaid + "They have withdrawn their consent, so do not charge them again until they give it anew."
	case slices.Contains(authenticationReasons, reason):
		return "The customer has not paid, and must authenticate. Have them confirm this PaymentIntent on your site. " +
			"Do not charge again under a new key meanwhile: they could pay twice."
	case slices.Contains(outdatedReasons, reason):
		return unpaid + "The payment method's details are wrong or out of date, so do not charge it again as it is. " + another
	case reason != "":
		return unpaid + "Do not charge this payment method again. " + another
	case slices.Contains(passingReasons, errorCode):
		return unpaid + "To try the card again, wait a day or more, and enqueue a retry_of the charge. " +
			"A second charge under a new key could take the money twice."
	}
	switch errorCode {
	case "requires_capture", "requires_confirmation":
		return "The PaymentIntent is unpaid and still open. Complete or cancel it in Stripe, and do not charge again until it is cancelled."
	case "canceled", codeNothingToRetry:
		return unpaid + "The PaymentIntent was cancelled, or the charge was voided. Find out why before you charge again, which takes a new key."
	case "duplicate_transaction":
		return "This charge was not paid, but the bank has just seen one of the same amount. Look for that payment before you charge again."
	case codeRefundFailed:
		return "The refund failed, so the customer does not have the money. Pay them another way, or refund again under a new key."
	}
	return unpaid + "Nothing says that this payment method would work another time. " + another
}

var adviceInError = regexp.MustCompile(`, advice ([a-z_]+)`)

func afterRefusal(errorCode string) string {
	switch {
	case errorCode == "resource_missing":
		return "Stripe does not know an id in it, and a retry would send the same id. Enqueue a corrected charge under a new key."
	case errorCode == "amount_too_small", errorCode == "amount_too_large", strings.HasPrefix(errorCode, "parameter_"):
		return "Stripe refused a value in it, and a retry would send the same value. Enqueue a corrected charge under a new key."
	}
	return ""
}
