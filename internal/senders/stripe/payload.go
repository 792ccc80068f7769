package stripe

import (
	"cmp"
	"errors"
	"fmt"
	"net/mail"
	"regexp"
	"strings"
	"unicode/utf8"

	sdk "github.com/stripe/stripe-go/v85"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
	"github.com/outbox-dispatcher/dispatcher/internal/strictjson"
)

const (
	// maxPayloadBytes refuses no real charge: with every field at Stripe's limit
	// and every character escaped, a payload is a third of this size.
	maxPayloadBytes = 1 << 20

	billingKeyName   = "billing_key"
	maxMetadataPairs = 50
	maxMetadataKey   = 40
	maxMetadataValue = 500
	maxDescription   = 1000
	maxMethodTypes   = 100
	maxEmail         = 254

	knownFields = "amount, currency, customer, payment_method, description, metadata, receipt_email, " +
		"statement_descriptor_suffix, mandate, mandate_data, payment_method_types, " +
		"stripe_account, application_fee_amount, on_behalf_of, transfer_data"
)

var currencyShape = regexp.MustCompile(`^[A-Za-z]{3}$`)

func parseJSON(payload []byte) (strictjson.Value, error) {
	if len(payload) > maxPayloadBytes {
		return strictjson.Value{}, errors.New("payload: a charge may be at most 1 MiB")
	}
	return strictjson.Parse(payload)
}

// parsePayload returns a charge's parameters, whose four required fields are set.
func parsePayload(key string, top strictjson.Value) (*sdk.PaymentIntentCreateParams, error) {
	params := &sdk.PaymentIntentCreateParams{
		Confirm:    sdk.Bool(true),
		OffSession: sdk.Bool(true),
		Metadata:   map[string]string{billingKeyName: dedupe.WireKey(key)},
	}
	if err := eachField(top, func(f field) error { return setField(params, key, f) }); err != nil {
		return nil, err
	}
	if params.Customer == nil {
		if err := top.Members(strictjson.Exact, refuseNullCharge); err != nil {
			return nil, err
		}
	}
	switch {
	case params.Amount == nil:
		return nil, errors.New("amount: is required, in minor units such as 1999 for 19.99")
	case params.Currency == nil:
		return nil, errors.New(`currency: is required, such as "usd"`)
	case params.Customer == nil:
		return nil, errors.New(`customer: is required, such as "cus_123"`)
	case params.PaymentMethod == nil:
		return nil, errors.New(`payment_method: is required, such as "pm_123"; Stripe does not use the customer's default`)
	}
	return params, nil
}

func setField(params *sdk.PaymentIntentCreateParams, key string, f field) (err error) {
	switch f.Name {
	case "amount":
		params.Amount, err = f.amount(1)
	case "currency":
		params.Currency, err = f.currency()
	case "customer":
		params.Customer, err = f.id("cus_123")
	case "payment_method":
		params.PaymentMethod, err = f.id("pm_123")
	case "description":
		params.Description, err = f.text(maxDescription)
	case "metadata":
		err = eachField(f.Value, func(pair field) error { return setMetadata(params.Metadata, key, pair) })
	case "receipt_email":
		params.ReceiptEmail, err = f.email()
	case suffixParam:
		params.StatementDescriptorSuffix, err = f.suffix()
	case "mandate":
		params.Mandate, err = f.id("mandate_123")
	case "mandate_data":
		params.MandateData, err = f.mandateData()
	case "payment_method_types":
		params.PaymentMethodTypes, err = f.methodTypes()
	case "stripe_account":
		params.StripeAccount, err = f.account()
	case "application_fee_amount":
		params.ApplicationFeeAmount, err = f.amount(0)
	case "on_behalf_of":
		params.OnBehalfOf, err = f.account()
	case "transfer_data":
		params.TransferData, err = f.transferData()
	case "customer_account":
		err = f.Errorf(`is not supported, because a charge in doubt is looked up by its customer; give a customer, such as "cus_123"`)
	case "stripe_context":
		err = f.Errorf("is not supported; add a destination with that account's own API key, or give stripe_account for a connected account")
	default:
		err = f.Errorf("unknown field; a charge takes %s", knownFields)
	}
	return err
}

func setMetadata(metadata map[string]string, key string, f field) error {
	value := f.Text()
	switch {
	case strings.TrimSpace(f.Name) == "" || utf8.RuneCountInString(f.Name) > maxMetadataKey || strings.ContainsAny(f.Name, "[]"):
		return f.Errorf("a key must have 1 to %d characters and no square brackets", maxMetadataKey)
	case f.Kind() == strictjson.Object || f.Kind() == strictjson.List:
		return f.Errorf("must be a string, a number or a boolean")
	case utf8.RuneCountInString(value) > maxMetadataValue:
		return f.tooLong(maxMetadataValue)
	case f.Name == billingKeyName:
		if value != key && value != metadata[billingKeyName] {
			return f.Errorf("is set from the dedupe key and may not differ from it; leave it out")
		}
	case value == "":
		// Stripe reads an empty value as "no such key".
	case len(metadata) == maxMetadataPairs:
		return fmt.Errorf("metadata: may have at most %d keys besides %s", maxMetadataPairs-1, billingKeyName)
	default:
		metadata[f.Name] = value
	}
	return nil
}

func (f field) currency() (*string, error) {
	code := strings.TrimSpace(f.Text())
	if f.Kind() != strictjson.String || !currencyShape.MatchString(code) {
		return nil, f.Errorf(`must be a three-letter code, such as "usd"`)
	}
	return new(strings.ToLower(code)), nil
}

func (f field) email() (*string, error) {
	text, err := f.text(maxEmail)
	if text == nil {
		return nil, err
	}
	address, err := mail.ParseAddress(*text)
	if err != nil {
		return nil, f.Errorf(`must be one address, such as "ana@example.com"`)
	}
	// Stripe judges a domain that does not convert. A receipt is no reason to stop a charge here.
	converted, _ := senders.ASCIIAddress(address.Address)
	return new(cmp.Or(converted, address.Address)), nil
}

// methodTypes returns nil for an empty list, which the SDK would send as an empty value.
func (f field) methodTypes() (types []*string, _ error) {
	items, err := f.Elements(maxMethodTypes)
	if err != nil {
		return nil, err
	}
	for _, item := range items {
		name := strings.TrimSpace(item.Text())
		if item.Kind() != strictjson.String || !codeShape.MatchString(name) {
			return nil, item.Errorf(`must be a type of payment method, such as "card" or "sepa_debit"`)
		}
		types = append(types, &name)
	}
	return types, nil
}

func (f field) transferData() (*sdk.PaymentIntentCreateTransferDataParams, error) {
	var transfer sdk.PaymentIntentCreateTransferDataParams
	err := eachField(f.Value, func(member field) (err error) {
		switch member.Name {
		case "destination":
			transfer.Destination, err = member.account()
		case "amount":
			transfer.Amount, err = member.amount(0)
		default:
			err = member.Errorf("unknown field; transfer_data takes destination, amount")
		}
		return err
	})
	if err == nil && transfer.Destination == nil {
		err = errors.New(`transfer_data.destination: is required, such as "acct_123"`)
	}
	return &transfer, err
}
