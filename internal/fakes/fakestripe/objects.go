package fakestripe

import (
	"cmp"
	"encoding/json"
	"maps"
)

type intentJSON struct {
	ID               string            `json:"id"`
	Object           string            `json:"object"`
	Amount           int64             `json:"amount"`
	AmountReceived   int64             `json:"amount_received"`
	Currency         string            `json:"currency"`
	Customer         string            `json:"customer,omitempty"`
	ClientSecret     string            `json:"client_secret"`
	Created          int64             `json:"created"`
	Livemode         bool              `json:"livemode"`
	Metadata         map[string]string `json:"metadata"`
	Status           string            `json:"status"`
	PaymentMethod    *string           `json:"payment_method"`
	LatestCharge     *chargeRef        `json:"latest_charge"`
	LastPaymentError *apiError         `json:"last_payment_error"`
}

// chargeRef is a charge's id, or the charge itself if the request expanded it.
type chargeRef struct {
	id       string
	expanded *chargeJSON
}

func (c chargeRef) MarshalJSON() ([]byte, error) {
	if c.expanded != nil {
		return json.Marshal(c.expanded)
	}
	return json.Marshal(c.id)
}

type methodJSON struct {
	ID     string `json:"id"`
	Object string `json:"object"`
}

type chargeJSON struct {
	ID             string            `json:"id"`
	Object         string            `json:"object"`
	Amount         int64             `json:"amount"`
	AmountRefunded int64             `json:"amount_refunded"`
	Currency       string            `json:"currency"`
	Customer       string            `json:"customer,omitempty"`
	Created        int64             `json:"created"`
	Livemode       bool              `json:"livemode"`
	Metadata       map[string]string `json:"metadata"`
	Status         string            `json:"status"`
	Paid           bool              `json:"paid"`
	Refunded       bool              `json:"refunded"`
	Disputed       bool              `json:"disputed"`
	FailureCode    *string           `json:"failure_code"`
	PaymentIntent  string            `json:"payment_intent"`
	PaymentMethod  *string           `json:"payment_method"`
}

func orNull(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

func metadataJSON(billingKey string, rest map[string]string) map[string]string {
	metadata := map[string]string{}
	maps.Copy(metadata, rest)
	if billingKey != "" {
		metadata["billing_key"] = billingKey
	}
	return metadata
}

func (r *record) json() *intentJSON {
	intent := &intentJSON{
		ID: r.ID, Object: "payment_intent", Amount: r.Amount, Currency: r.Currency, Customer: r.Customer,
		ClientSecret: r.ID + "_secret_fake", Created: r.Created.Unix(), Livemode: r.Live,
		Metadata: metadataJSON(r.BillingKey, r.Metadata), Status: r.Status, PaymentMethod: orNull(r.ownMethod()),
		LastPaymentError: cmp.Or(r.refusal, r.cardError()),
	}
	if latest := r.latest(); latest != nil {
		intent.LatestCharge = &chargeRef{id: latest.ChargeID}
	}
	if r.Status == StatusSucceeded {
		intent.AmountReceived = r.Amount
	}
	return intent
}

// jsonFor is the intent with what a request asks to have expanded.
func (r *record) jsonFor(c call) *intentJSON {
	intent := r.json()
	if intent.LatestCharge != nil && c.expands("latest_charge") {
		intent.LatestCharge.expanded = r.chargeJSON(*r.latest())
	}
	return intent
}

func (r *record) cardError() *apiError {
	if r.DeclineCode == "" {
		return nil
	}
	latest := r.latest()
	problem := declineError(r.DeclineCode, latest.AdviceCode)
	problem.Charge = latest.ChargeID
	if latest.Method != "" {
		problem.PaymentMethod = &methodJSON{ID: latest.Method, Object: "payment_method"}
	}
	return problem
}

func (r *record) chargeJSON(a Attempt) *chargeJSON {
	charge := &chargeJSON{
		ID: a.ChargeID, Object: "charge", Amount: r.Amount, Currency: r.Currency, Customer: r.Customer, Created: a.At.Unix(),
		Livemode: r.Live, Metadata: metadataJSON(r.BillingKey, r.Metadata), Status: "pending",
		PaymentIntent: r.ID, PaymentMethod: orNull(a.Method),
	}
	switch {
	case a.Status == StatusSucceeded:
		charge.Status, charge.Paid, charge.Disputed = "succeeded", true, r.dispute != nil
		charge.AmountRefunded = r.refunded()
		charge.Refunded = charge.AmountRefunded == r.Amount
	case a.DeclineCode != "":
		charge.Status, charge.FailureCode = "failed", &declineError(a.DeclineCode, "").Code
	}
	return charge
}
