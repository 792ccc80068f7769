package stripe

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"

	sdk "github.com/stripe/stripe-go/v85"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/money"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// judgeRetry decides whether the charge's intent may be confirmed again. A retry never creates one.
func (f following) judgeRetry() senders.LookResult {
	if adopted, ok := f.adoptAttempt(); ok {
		return adopted
	}
	if f.intent.status() == senders.PaymentProcessing {
		return stillProcessing()
	}
	try := f.nextTry()
	code, why := f.refusalToRetry(try.Method)
	switch {
	case code != "" && f.charge.InDoubt:
		// Cancelling would promise that no attempt ran, which nothing shows.
		return senders.LookResult{Verdict: dedupe.Match, IfSettled: true, Result: senders.Result{
			Outcome: dedupe.Declined, Code: code, Detail: why, ProviderID: f.intent.ID,
		}}
	case code != "":
		return moot(code, why)
	case !f.intent.isFor(f.charge.Charge):
		return conflict(codeAmountMismatch, fmt.Sprintf("%s is now for %s, but the charge was for %s",
			f.intent.ID, money.Format(f.intent.Amount, f.intent.Currency), money.Format(f.charge.Amount, f.charge.Currency)))
	case try.Method == "":
		return rejected(codeInvalidPayload, "payment_method: is required, since nothing shows which one was last tried")
	}
	body := url.Values{"payment_method": {try.Method}, "off_session": {"true"}}
	if try.Mandate != "" {
		body.Set("mandate", try.Mandate)
	}
	return f.ready(body)
}

// adoptAttempt takes the intent's state as the result of a retry in doubt, if it has moved since.
func (f following) adoptAttempt() (senders.LookResult, bool) {
	adopted := senders.LookResult{Verdict: dedupe.Match, Result: f.intent.result()}
	switch {
	case !f.charge.InDoubt || f.intent.ID == "":
		return adopted, false
	case f.intent.status() != senders.PaymentOpen, f.processing:
		return adopted, true
	case f.Request == nil || f.Request.LatestCharge == f.intent.LatestCharge:
		return adopted, false
	}
	// If another method was declined, that was the customer's attempt, and ours may still be on its way.
	sent, _ := url.ParseQuery(f.Request.Body) // We encoded it.
	adopted.IfSettled = f.intent.LastError == nil || string(f.intent.LastError.Method) != sent.Get("payment_method")
	return adopted, true
}

// nextTry has the method and mandate to confirm with. The default is what the dispatcher last
// tried. A card that the customer typed in once is not ours to charge, so Stripe's last is only a fallback.
func (f following) nextTry() senders.Try {
	try := senders.Try{Method: f.Method, Mandate: f.Mandate}
	for _, earlier := range slices.Backward(f.charge.Tries) {
		try.Method = cmp.Or(try.Method, earlier.Method)
		if earlier.Method == try.Method {
			try.Mandate = cmp.Or(try.Mandate, earlier.Mandate)
		}
	}
	if problem := f.intent.LastError; try.Method == "" && problem != nil && idShape().MatchString(string(problem.Method)) {
		try.Method = string(problem.Method)
	}
	return try
}

// refusalToRetry says why there is to be no confirm with a method. The code is empty if there may be one.
func (f following) refusalToRetry(method string) (code, why string) {
	switch status := f.intent.status(); {
	case status == senders.PaymentPaid, f.charge.Paid:
		return codeAlreadyPaid, "the charge is paid already"
	case f.charge.Voided:
		return codeNothingToRetry, "the charge was voided"
	case f.charge.Abandoned:
		return codeNothingToRetry, "the charge is failed or cancelled, not declined; correct or retry the charge itself"
	case status == senders.PaymentCanceled:
		return codeNothingToRetry, "the charge's PaymentIntent was cancelled"
	case status == "":
		return codeNothingToRetry, "Stripe has no PaymentIntent for the charge"
	case f.intent.Status == sdk.PaymentIntentStatusRequiresAction:
		return codeDoNotRetry, "the customer has begun to pay, and must authenticate"
	case f.intent.Status == sdk.PaymentIntentStatusRequiresCapture:
		return codeDoNotRetry, "a payment is authorised already, and waits to be captured"
	}
	tries := f.charge.Tries
	if problem := f.intent.LastError; problem != nil {
		tries = append(slices.Clip(tries), senders.Try{Method: string(problem.Method), Code: problem.reason(), Advice: problem.AdviceCode})
	}
	for _, try := range tries {
		if reason := forbidsRetry(try); try.Method == method && reason != "" {
			return codeDoNotRetry, fmt.Sprintf("this payment method was declined with %s, so it is not tried again; give another payment_method", reason)
		}
	}
	return "", ""
}
