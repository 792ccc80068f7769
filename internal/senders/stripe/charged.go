package stripe

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"

	sdk "github.com/stripe/stripe-go/v85"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// How many like refusals in a row hold the destination. See senders.Refusal.
const (
	// likeRefusals counts customers, or connected accounts for a fault of those.
	likeRefusals = 10
	// likeDeclines is higher, because ordinary billing has many declines.
	likeDeclines = 30
	// otherModeRefusals counts charges. It is lower, because the usual cause is the API key.
	otherModeRefusals = 5
)

// charged classifies the reply to a create or a confirm. Unpaid means that the
// result names an intent which was refused through no fault of its payer.
func (r reply) charged(customer string) (result senders.Result, unpaid bool) {
	problem := r.problem()
	switch {
	case r.ok():
		return countDecline(r.intentResult(r.body), customer), false
	case r.status == http.StatusInternalServerError:
		// The status is enough, even if the body was lost: Stripe may still
		// complete this payment, whatever an intent in the reply says now.
		caution := dedupe.ProviderError
		if r.replayed() {
			caution = dedupe.StoredError
		}
		return cautioned(caution, problem.describe("Stripe answered 500 and may yet complete the payment")), false
	case problem.Code == sdk.ErrorCodeApprovalRequired:
		result = cautioned(dedupe.AwaitsApproval, problem.describe("Stripe waits for an approval, and may then make the payment itself"))
		result.Refusal = senders.Refusal{Subject: customer, Limit: likeRefusals}
		// Its intent is no decline, and no later look may take it for one.
		var intent intentJSON
		if json.Unmarshal(problem.Intent, &intent) == nil && intent.valid() {
			result.ProviderID = intent.ID
		}
		return result, result.ProviderID != ""
	case r.failure != nil, r.keyInUse(problem), r.serverError():
		return r.refusal(problem), false
	case problem.Type == sdk.ErrorTypeIdempotency:
		return cautioned(dedupe.KeyReused, problem.describe("another request used this key and may have charged")), false
	case !problem.carriesIntent():
		return r.refused(problem, customer, nil), false
	}

	var intent intentJSON
	if json.Unmarshal(problem.Intent, &intent) != nil || !intent.valid() {
		return r.unreadable("a PaymentIntent"), false
	}
	intent.LastError = &problem
	if result = intent.result(); result.Outcome != dedupe.Declined || intent.Status == sdk.PaymentIntentStatusRequiresCapture {
		return result, false
	}
	result = r.refused(problem, customer, &intent)
	result.ProviderID = intent.ID
	return result, !problem.aboutPayer()
}

func cautioned(caution dedupe.Caution, detail string) senders.Result {
	return senders.Result{Code: string(caution), Caution: caution, Detail: detail}
}

// replayed reports whether the reply is one that Stripe had stored under the idempotency key.
func (r reply) replayed() bool { return r.header.Get("Idempotent-Replayed") == "true" }

// refused classifies an error that came with an unpaid intent, or with none.
func (r reply) refused(problem apiError, customer string, intent *intentJSON) senders.Result {
	result := r.blame(problem, customer, intent)
	if !r.replayed() || result.Outcome == dedupe.Doubt {
		return result
	}
	// The cause may have been mended since, so a replay holds nothing. Unless the charge
	// itself was at fault, it waits for a fresh answer.
	result.Replayed = true
	switch {
	case result.Outcome == dedupe.Declined:
	case intent != nil && intent.Status != sdk.PaymentIntentStatusCanceled:
		result.Outcome = dedupe.Blocked
	case intent == nil && (result.Outcome != dedupe.Rejected || !problem.aboutRequest()):
		result.Outcome = dedupe.Blocked
		result.Detail = "a stored reply, which Stripe repeats for about a day: " + result.Detail
	}
	return result
}

func (r reply) blame(problem apiError, customer string, intent *intentJSON) senders.Result {
	result := r.refusal(problem)
	is := func(outcome dedupe.Outcome, code, summary string, run senders.Refusal) senders.Result {
		return senders.Result{Outcome: outcome, Code: code, Detail: problem.describe(summary), Refusal: run}
	}
	code, ofCustomer := cmp.Or(problem.reason(), codeInvalidRequest), senders.Refusal{Subject: customer, Limit: likeRefusals}
	switch {
	case result.Code == codeWrongMode:
		return otherModeResult(result)
	case result.Outcome == dedupe.Throttled, result.Outcome == dedupe.Blocked, r.status == http.StatusUnauthorized:
		return result
	case problem.aboutAccount() && (r.account != "" || namesConnected().MatchString(problem.Message)) && result.Outcome != dedupe.Held:
		run := senders.Refusal{Subject: cmp.Or(r.account, customer), Limit: likeRefusals}
		return is(dedupe.Blocked, cmp.Or(string(problem.Code), codeAccountRestricted), "the connected account may not charge", run)
	case problem.aboutAccount():
		run := senders.Refusal{Limit: 1}
		return is(dedupe.Held, cmp.Or(string(problem.Code), codeAccountRestricted), "check api_key and the Stripe account", run)
	case result.Outcome == dedupe.Held, result.Outcome == dedupe.Doubt && intent == nil:
		return result
	case problem.passes(), r.header.Get("Stripe-Should-Retry") == "true":
		return is(dedupe.Blocked, code, "Stripe cannot make the charge for now", ofCustomer)
	case problem.aboutPayer() && intent != nil:
		return countDecline(intent.result(), customer)
	case result.Outcome == dedupe.Declined:
		return countDecline(result, customer)
	case result.Outcome == dedupe.Rejected, intent != nil:
		return is(dedupe.Rejected, cmp.Or(string(problem.Code), codeInvalidRequest), "Stripe refused the request", ofCustomer)
	}
	return result
}

// otherModeResult lets one charge wait alone. One reply cannot tell a stray id from a wrong API key, but a run can.
func otherModeResult(result senders.Result) senders.Result {
	result.Outcome, result.Refusal = dedupe.Blocked, senders.Refusal{Limit: otherModeRefusals}
	return result
}

func countDecline(result senders.Result, customer string) senders.Result {
	if result.Outcome == dedupe.Declined && !slices.Contains(personalReasons, result.Code) {
		result.Refusal = senders.Refusal{Subject: customer, Limit: likeDeclines}
	}
	return result
}
