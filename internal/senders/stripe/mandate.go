package stripe

import (
	"errors"
	"net/netip"
	"strconv"
	"strings"

	sdk "github.com/stripe/stripe-go/v85"
)

const maxUserAgent = 5000

// The SDK's names for the parts of mandate_data.
type (
	acceptance       = sdk.PaymentIntentCreateMandateDataCustomerAcceptanceParams
	onlineAcceptance = sdk.PaymentIntentCreateMandateDataCustomerAcceptanceOnlineParams
)

// mandateData reads how a customer agreed to a debit, in Stripe's own form.
func (f field) mandateData() (*sdk.PaymentIntentCreateMandateDataParams, error) {
	var data sdk.PaymentIntentCreateMandateDataParams
	err := eachField(f.Value, func(member field) (err error) {
		if member.Name != "customer_acceptance" {
			return member.Errorf("unknown field; mandate_data takes customer_acceptance")
		}
		data.CustomerAcceptance, err = member.acceptance()
		return err
	})
	if err == nil && data.CustomerAcceptance == nil {
		err = errors.New(`mandate_data.customer_acceptance: is required, such as {"type": "offline"}`)
	}
	return &data, err
}

func (f field) acceptance() (*acceptance, error) {
	var a acceptance
	err := eachField(f.Value, func(member field) (err error) {
		switch member.Name {
		case "type":
			a.Type = new(strings.TrimSpace(member.Text()))
		case "accepted_at":
			a.AcceptedAt, err = member.unixTime()
		case "online":
			a.Online, err = member.onlineAcceptance()
		case "offline":
			err = eachField(member.Value, func(extra field) error { return extra.Errorf("unknown field; offline takes none") })
		default:
			err = member.Errorf("unknown field; customer_acceptance takes type, accepted_at, online, offline")
		}
		return err
	})
	switch kind := sdk.StringValue(a.Type); {
	case err != nil:
		return nil, err
	case kind != "online" && kind != "offline":
		return nil, f.Absent("type").Errorf(`must be "online" or "offline"`)
	case (kind == "online") != (a.Online != nil):
		return nil, f.Absent("online").Errorf(`must be given if, and only if, the type is "online"`)
	}
	return &a, nil
}

func (f field) onlineAcceptance() (*onlineAcceptance, error) {
	var online onlineAcceptance
	err := eachField(f.Value, func(member field) (err error) {
		switch member.Name {
		case "ip_address":
			online.IPAddress = new(strings.TrimSpace(member.Text()))
			if _, err := netip.ParseAddr(*online.IPAddress); err != nil {
				return member.Errorf("must be one IPv4 or IPv6 address")
			}
		case "user_agent":
			online.UserAgent, err = member.text(maxUserAgent)
		default:
			err = member.Errorf("unknown field; online takes ip_address, user_agent")
		}
		return err
	})
	if err == nil && (online.IPAddress == nil || online.UserAgent == nil) {
		err = f.Errorf("needs both ip_address and user_agent")
	}
	return &online, err
}

func (f field) unixTime() (*int64, error) {
	// 33 bits reach the year 2242, and refuse a time in milliseconds.
	seconds, err := strconv.ParseUint(strings.TrimSpace(f.Text()), 10, 33)
	if err != nil {
		return nil, f.Errorf("must be a Unix time in whole seconds")
	}
	return new(int64(seconds)), nil
}
