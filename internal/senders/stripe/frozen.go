package stripe

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strconv"

	sdk "github.com/stripe/stripe-go/v85"
	"github.com/stripe/stripe-go/v85/form"

	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

const frozenFormat = 1

// frozen is the stored form of the request that creates a PaymentIntent.
// Stripe refuses a key that comes back with other parameters, so a retry must
// send these bytes and this API version, even after an upgrade of the SDK.
type frozen struct {
	Format     int    `json:"v"`
	APIVersion string `json:"api_version"`
	Account    string `json:"account,omitempty"`
	Body       string `json:"body"`
}

var errDamaged = errors.New("the stored request is damaged, or is not a Stripe charge")

// Prepare checks a payload and encodes its request.
func (*Sender) Prepare(key string, payload []byte) (senders.Prepared, error) {
	top, err := parseJSON(payload)
	if err != nil {
		return senders.Prepared{}, err
	}
	if kind := followUpKind(top); kind != "" {
		return prepareFollowUp(kind, top)
	}
	params, err := parsePayload(key, top)
	if err != nil {
		return senders.Prepared{}, err
	}
	var values form.Values
	form.AppendTo(&values, params)
	account := sdk.StringValue(params.StripeAccount)
	stored, err := json.Marshal(frozen{
		Format: frozenFormat, APIVersion: sdk.APIVersion, Account: account, Body: values.Encode(),
	})
	if err != nil {
		return senders.Prepared{}, fmt.Errorf("encode the request: %w", err)
	}
	return senders.Prepared{Frozen: stored, Charge: &senders.Charge{
		Customer: *params.Customer, Amount: *params.Amount, Currency: *params.Currency, Account: account,
	}}, nil
}

// ChargeOf reads the charge back from a Prepared.Frozen.
func ChargeOf(frozen []byte) (senders.Charge, error) {
	stored, err := thaw(frozen)
	if err != nil {
		return senders.Charge{}, err
	}
	values, err := url.ParseQuery(stored.Body)
	if err != nil {
		return senders.Charge{}, errDamaged
	}
	charge := senders.Charge{Customer: values.Get("customer"), Currency: values.Get("currency"), Account: stored.Account}
	charge.Amount, err = strconv.ParseInt(values.Get("amount"), 10, 64)
	if err != nil || charge.Customer == "" || charge.Currency == "" {
		return senders.Charge{}, errDamaged
	}
	return charge, nil
}

func thaw(data []byte) (frozen, error) {
	var stored frozen
	err := json.Unmarshal(data, &stored)
	switch {
	case stored.Format > frozenFormat:
		return frozen{}, errors.New("a newer release stored this request: upgrade this process")
	case err != nil, stored.Format != frozenFormat, stored.APIVersion == "", stored.Body == "":
		return frozen{}, errDamaged
	}
	return stored, nil
}
