package stripe

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	sdk "github.com/stripe/stripe-go/v85"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// Our own error codes. Where Stripe gives one, it is passed on instead.
const (
	codeAccountInvalid    = "account_invalid"
	codeAccountRestricted = "account_restricted"
	codeAmountMismatch    = "amount_mismatch"
	codeCustomerDeleted   = "customer_deleted"
	codeCustomerNotFound  = "customer_not_found"
	codeForbidden         = "forbidden"
	codeIntentNotFound    = "intent_not_found"
	codeInvalidAPIKey     = "invalid_api_key"
	codeInvalidRequest    = "invalid_request"
	codeKeyInUse          = "key_in_use"
	codeLookInterrupted   = "look_interrupted"
	codeMultipleMatches   = "multiple_matches"
	codeReadForbidden     = "read_forbidden"
	codeServerError       = "server_error"
	codeUnexpectedReply   = "unexpected_reply"
	codeUnexpectedStatus  = "unexpected_status"
	codeUnreadableRequest = "unreadable_request"
	codeWrongAddress      = "wrong_address"
	codeWrongMode         = "wrong_mode"
)

// configurationCodes are faults of the key or the account, whatever the row.
var configurationCodes = []sdk.ErrorCode{
	sdk.ErrorCodeAPIKeyExpired, sdk.ErrorCodePlatformAPIKeyExpired, sdk.ErrorCodeSecretKeyRequired,
	sdk.ErrorCodeTestmodeChargesOnly, sdk.ErrorCodeLivemodeMismatch, sdk.ErrorCodeTLSVersionUnsupported,
}

// otherMode matches the error for a live id with a test key, or the reverse. Its
// code is that of any unknown id. Only the text shows that the API key may be wrong.
var otherMode = regexp.MustCompile(`(?i)exists in (live|test) ?mode`)

// apiError is the part of Stripe's error object that is safe to keep.
type apiError struct {
	Type        sdk.ErrorType `json:"type"`
	Code        sdk.ErrorCode `json:"code"`
	DeclineCode string        `json:"decline_code"`
	AdviceCode  string        `json:"advice_code"`
	Param       string        `json:"param"`
	Message     string        `json:"message"`
	// Method is the payment method that was declined.
	Method reference `json:"payment_method"`
	// Intent is decoded separately, so that the rest is read even if it is malformed.
	Intent json.RawMessage `json:"payment_intent"`
}

// problem is the reply's error object. Its Type is empty if there is none.
func (r reply) problem() apiError {
	var envelope struct {
		Error apiError `json:"error"`
	}
	if json.Unmarshal(r.body, &envelope) != nil {
		return apiError{}
	}
	return envelope.Error
}

func (e apiError) carriesIntent() bool { return len(e.Intent) > 0 && string(e.Intent) != "null" }

func (e apiError) reason() string {
	if e.Code == sdk.ErrorCodeAuthenticationRequired {
		return string(e.Code)
	}
	return cmp.Or(e.DeclineCode, string(e.Code))
}

func (e apiError) describe(summary string) string {
	if e.Param != "" {
		summary += ", field " + e.Param
	}
	if e.AdviceCode != "" {
		summary += ", advice " + e.AdviceCode
	}
	if e.Message != "" {
		summary += ": " + e.Message
	}
	return summary
}

func (r reply) intentResult(body []byte) senders.Result {
	var intent intentJSON
	if json.Unmarshal(body, &intent) != nil || !intent.valid() {
		return r.unreadable("a PaymentIntent")
	}
	return intent.result()
}

func (r reply) unreadable(want string) senders.Result {
	return senders.Result{
		Code:   senders.CodeUnreadableReply,
		Detail: fmt.Sprintf("the HTTP %d reply does not hold %s", r.status, want),
	}
}

// keyInUse reports whether an earlier request with this idempotency key is still
// running. It ignores the error's type, of which Stripe has used several for this.
func (r reply) keyInUse(problem apiError) bool {
	return r.status == http.StatusConflict || problem.Code == sdk.ErrorCodeIdempotencyKeyInUse
}

func (r reply) serverError() bool {
	return r.status >= 500 || r.status == http.StatusFailedDependency || r.status == http.StatusRequestTimeout
}

// refusal classifies a failed request by what any kind of request can meet.
func (r reply) refusal(problem apiError) senders.Result {
	if r.failure != nil {
		return *r.failure
	}
	is := func(outcome dedupe.Outcome, code, summary string) senders.Result {
		return senders.Result{Outcome: outcome, Code: code, Detail: problem.describe(summary)}
	}
	answered := fmt.Sprintf("Stripe answered %d", r.status)
	forbidden := r.status == http.StatusForbidden
	switch {
	case r.keyInUse(problem):
		return is(dedupe.Doubt, codeKeyInUse, "an earlier request with this key is still running")
	case r.serverError():
		return is(dedupe.Doubt, codeServerError, answered)
	case problem.Code == sdk.ErrorCodeLockTimeout:
		return is(dedupe.Blocked, string(problem.Code), "another request holds an object that this one needs")
	case r.status == http.StatusTooManyRequests, problem.Code == sdk.ErrorCodeRateLimit:
		return is(dedupe.Throttled, senders.CodeRateLimited, "Stripe wants fewer requests")
	case r.account != "" && problem.Code == sdk.ErrorCodeAccountInvalid:
		return is(dedupe.Blocked, codeAccountInvalid, "the API key has no access to "+r.account)
	case problem.Code == sdk.ErrorCodeAccountInvalid && (problem.Param == "on_behalf_of" || strings.HasPrefix(problem.Param, "transfer_data")):
		return is(dedupe.Blocked, codeAccountInvalid, "the API key has no access to the connected account")
	case r.account != "" && forbidden:
		return is(dedupe.Blocked, codeForbidden, "the API key may not do this for "+r.account)
	case slices.Contains(configurationCodes, problem.Code):
		return is(dedupe.Held, string(problem.Code), "check api_key and the Stripe account")
	case r.status == http.StatusUnauthorized:
		return is(dedupe.Held, codeInvalidAPIKey, "Stripe refused api_key")
	case forbidden:
		return is(dedupe.Held, codeForbidden, "api_key lacks a permission")
	case problem.Type == sdk.ErrorTypeInvalidRequest && otherMode.MatchString(problem.Message):
		return is(dedupe.Held, codeWrongMode, "an id and api_key are of different modes, live and test")
	case r.status/100 == 3, r.status == http.StatusMethodNotAllowed, r.status == http.StatusProxyAuthRequired,
		r.status == http.StatusNotFound && problem.Code != sdk.ErrorCodeResourceMissing:
		return is(dedupe.Held, codeWrongAddress, fmt.Sprintf("HTTP %d, so check base_url and any proxy", r.status))
	case problem.Type == sdk.ErrorTypeCard && r.status == http.StatusPaymentRequired:
		return is(dedupe.Declined, cmp.Or(problem.reason(), string(sdk.ErrorCodeCardDeclined)), "the charge was declined")
	case problem.Type == sdk.ErrorTypeCard, problem.Type == sdk.ErrorTypeInvalidRequest:
		return is(dedupe.Rejected, cmp.Or(string(problem.Code), codeInvalidRequest), "Stripe refused the request")
	}
	// Only an error that Stripe is known to send proves that nothing happened.
	return is(dedupe.Doubt, codeUnexpectedReply, fmt.Sprintf("HTTP %d without a known Stripe error", r.status))
}
