package stripe

import (
	"cmp"
	"encoding/json"
	"strings"
	"time"

	sdk "github.com/stripe/stripe-go/v85"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// Intent is the part of a PaymentIntent that an audit compares.
type Intent struct {
	ID string
	// BillingKey is a dedupe key in its wire form, or empty if the intent has none.
	BillingKey string
	Customer   string
	Amount     int64
	Currency   string
	Status     string
	Created    time.Time
}

// intentJSON is narrower than the SDK's type: it cannot hold a client secret,
// and a change to a field that we do not use cannot make it unreadable.
type intentJSON struct {
	ID       string `json:"id"`
	Amount   int64  `json:"amount"`
	Currency string `json:"currency"`
	Customer string `json:"customer"`
	Created  int64  `json:"created"`
	Metadata *struct {
		BillingKey string `json:"billing_key"`
	} `json:"metadata"`
	Status    sdk.PaymentIntentStatus `json:"status"`
	LastError *apiError               `json:"last_payment_error"`
	// LatestCharge changes with each attempt to pay, whoever makes it.
	LatestCharge reference `json:"latest_charge"`
}

// reference is the id of another object, which Stripe gives alone or with the whole object.
type reference string

// UnmarshalJSON takes any other shape for no id, so that it cannot make its owner unreadable.
func (r *reference) UnmarshalJSON(data []byte) error {
	var object struct {
		ID string `json:"id"`
	}
	if json.Unmarshal(data, &object.ID) == nil || json.Unmarshal(data, &object) == nil {
		*r = reference(object.ID)
	}
	return nil
}

var intentID = lazyRegexp(`^pi_[\w-]{1,252}$`)

func (i intentJSON) valid() bool { return intentID().MatchString(i.ID) && i.Status != "" }

func (i intentJSON) isFor(charge senders.Charge) bool {
	return i.Amount == charge.Amount && strings.EqualFold(i.Currency, charge.Currency)
}

func (i intentJSON) export() Intent {
	intent := Intent{
		ID: i.ID, Customer: i.Customer, Amount: i.Amount, Currency: i.Currency,
		Status: string(i.Status), Created: time.Unix(i.Created, 0).UTC(),
	}
	if i.Metadata != nil {
		intent.BillingKey = i.Metadata.BillingKey
	}
	return intent
}

// status is empty for one that this release does not know.
func (i intentJSON) status() senders.PaymentStatus {
	switch {
	case i.Status == sdk.PaymentIntentStatusSucceeded:
		return senders.PaymentPaid
	case i.Status == sdk.PaymentIntentStatusProcessing:
		return senders.PaymentProcessing
	case i.Status == sdk.PaymentIntentStatusCanceled:
		return senders.PaymentCanceled
	case strings.HasPrefix(string(i.Status), "requires_"):
		return senders.PaymentOpen
	}
	return ""
}

func (i intentJSON) result() senders.Result {
	result := senders.Result{ProviderID: i.ID}
	switch status := string(i.Status); i.status() {
	case senders.PaymentPaid:
		result.Outcome = dedupe.Sent
	case senders.PaymentProcessing:
		result.Outcome = dedupe.Processing
	case senders.PaymentCanceled, senders.PaymentOpen:
		problem := cmp.Or(i.LastError, &apiError{})
		result.Outcome = dedupe.Declined
		result.Code = cmp.Or(problem.reason(), status)
		result.Detail = problem.describe("not paid, status " + status)
	default:
		result.Code = codeUnexpectedStatus
		result.Detail = i.ID + " has a status that this release does not know: " + status
	}
	return result
}
