package fakestripe

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

var createParams = []string{
	"amount", "currency", "customer", "payment_method", "confirm", "off_session", "description",
	"receipt_email", "statement_descriptor_suffix", "mandate", "application_fee_amount", "on_behalf_of",
	"transfer_data[destination]", "transfer_data[amount]", "metadata[", "payment_method_types[", "expand[",
	"mandate_data[customer_acceptance][type]", "mandate_data[customer_acceptance][accepted_at]",
	"mandate_data[customer_acceptance][online][ip_address]", "mandate_data[customer_acceptance][online][user_agent]",
}

func (s *Server) create(c call) reply {
	form, problem := c.form(createParams...)
	var intent Intent
	if problem == nil {
		intent, problem = parseCreate(c, form)
	}
	return s.once(c, problem, func() reply { return s.execute(c, intent, form) })
}

func (s *Server) execute(c call, intent Intent, form url.Values) reply {
	if c.fault.Kind == Error500 {
		return internalError()
	}
	if state := s.customerState(intent.Customer); intent.Customer != "" && state != CustomerExists {
		return noSuch(http.StatusBadRequest, "customer", "customer", intent.Customer, c, state == CustomerOtherMode)
	}
	if intent.PaymentMethod == MethodMissing {
		return noSuch(http.StatusBadRequest, "PaymentMethod", "payment_method", intent.PaymentMethod, c, false)
	}
	intent.Created = s.opts.Now()
	effect := func() reply {
		created := s.add(intent)
		if intent.PaymentMethod != "" && form.Get("confirm") == "true" {
			s.try(created, requested(ByCreate, c, form))
		}
		return created.tried(c)
	}
	switch {
	case c.fault.Kind == Error500Late:
		s.late = append(s.late, lateEffect{intent.Created.Add(c.fault.AppearAfter), func() { effect() }})
		return internalError()
	case c.fault.Kind == Error500Charged:
		effect()
		return internalError()
	case c.fault.Kind == Refuse && c.fault.Refusal.WithIntent:
		return c.fault.Refusal.reply(s.add(intent))
	case c.fault.Kind == Refuse:
		return c.fault.Refusal.reply(nil)
	}
	return effect()
}

// parseCreate gives the intent that a request would make, before any attempt, or the validation error.
func parseCreate(c call, form url.Values) (Intent, *reply) {
	refuse := func(code, param, message string) (Intent, *reply) {
		return Intent{}, new(invalid(code, param, message))
	}
	billingKey, metadata, problem := parseMetadata(form)
	amount, err := strconv.ParseInt(form.Get("amount"), 10, 64)
	switch {
	case problem != nil:
		return Intent{}, problem
	case err != nil || amount < 1:
		return refuse("parameter_invalid_integer", "amount", "The amount must be a positive integer.")
	case amount < 50:
		return refuse("amount_too_small", "amount", "The amount must be at least 50.")
	case amount > 99_999_999:
		return refuse("amount_too_large", "amount", "The amount must be at most 99999999.")
	case len(form.Get("currency")) != 3:
		return refuse("", "currency", "Invalid currency.")
	case form.Has("off_session") && form.Get("confirm") != "true":
		return refuse("", "off_session", "off_session needs confirm=true.")
	}

	intent := Intent{
		Account: c.Account, Live: c.scope.live, BillingKey: billingKey, Metadata: metadata, Amount: amount,
		Currency: strings.ToLower(form.Get("currency")), Customer: form.Get("customer"),
		PaymentMethod: form.Get("payment_method"), Status: "requires_confirmation",
	}
	if intent.PaymentMethod == "" {
		intent.Status = StatusDeclined
	}
	return intent, nil
}
