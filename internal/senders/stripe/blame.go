package stripe

import (
	"slices"

	sdk "github.com/stripe/stripe-go/v85"
)

// This file says whose fault an error is. One that fits no kind here is never
// a decline, and a run of it holds the destination.

// payerCodes are about the payer, though Stripe may give them as an invalid request.
var payerCodes = []sdk.ErrorCode{
	sdk.ErrorCodeAccountClosed, sdk.ErrorCodeAuthenticationRequired, sdk.ErrorCodeBankAccountDeclined,
	sdk.ErrorCodeBankAccountRestricted, sdk.ErrorCodeBankAccountUnusable, sdk.ErrorCodeBankAccountUnverified,
	sdk.ErrorCodeBankAccountVerificationFailed, sdk.ErrorCodeBillingInvalidMandate, sdk.ErrorCodeCardDeclined,
	sdk.ErrorCodeCardDeclineRateLimitExceeded, sdk.ErrorCodeDebitNotAuthorized, sdk.ErrorCodeExpiredCard,
	sdk.ErrorCodeIndiaRecurringPaymentMandateCanceled, sdk.ErrorCodeInsufficientFunds, sdk.ErrorCodeNoAccount,
	sdk.ErrorCodePaymentIntentActionRequired, sdk.ErrorCodePaymentIntentAuthenticationFailure,
	sdk.ErrorCodePaymentIntentMandateInvalid, sdk.ErrorCodePaymentIntentPaymentAttemptExpired,
	sdk.ErrorCodePaymentIntentPaymentAttemptFailed, sdk.ErrorCodePaymentMethodBankAccountBlocked,
	sdk.ErrorCodePaymentMethodCustomerDecline, sdk.ErrorCodePaymentMethodProviderDecline, sdk.ErrorCodeReferToCustomer,
}

// waitingCodes pass with time, or once the account's owner acts. They can leave
// other charges alone, such as those with another type of payment method.
var waitingCodes = []sdk.ErrorCode{
	sdk.ErrorCodeBalanceInsufficient, sdk.ErrorCodeChargeExceedsSourceLimit, sdk.ErrorCodePaymentIntentRateLimitExceeded,
	sdk.ErrorCodePaymentMethodNotAvailable, sdk.ErrorCodePaymentMethodProviderTimeout, sdk.ErrorCodePaymentMethodUnactivated,
}

// personalReasons are declines that no fault of the account can cause, so any number
// may come in a row. Others, such as generic_decline, can be the work of a fraud rule.
var personalReasons = []string{
	"account_closed", "authentication_required", "debit_not_authorized", "expired_card", "incorrect_number",
	"insufficient_funds", "invalid_account", "lost_card", "no_account", "pickup_card", "requires_action", "stolen_card",
}

var (
	// restricted matches the error for an account that may not charge. It has no code.
	restricted = lazyRegexp(`(?i)cannot currently (make|create|accept|process) (live )?(charges|payments)`)
	// namesConnected matches such an error if it is about another account than the API key's own.
	namesConnected = lazyRegexp(`(?i)\b(connect|connected|destination) account|on_behalf_of`)
)

func (e apiError) aboutAccount() bool {
	return restricted().MatchString(e.Message) || e.Code == sdk.ErrorCodeAccountInvalid || slices.Contains(configurationCodes, e.Code)
}

func (e apiError) passes() bool { return slices.Contains(waitingCodes, e.Code) }

func (e apiError) aboutPayer() bool {
	return !e.aboutAccount() && !e.passes() && e.Code != sdk.ErrorCodeApprovalRequired &&
		(e.Type == sdk.ErrorTypeCard || e.DeclineCode != "" || slices.Contains(payerCodes, e.Code))
}

// aboutRequest reports whether the error names what is wrong with this one charge.
func (e apiError) aboutRequest() bool {
	return e.Param != "" || e.Code == sdk.ErrorCodeResourceMissing || e.aboutPayer()
}
