package fakestripe

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// Refusal is an error that Stripe gives once a request has begun to run, and so stores under its key.
type Refusal struct {
	Code, Message string
	// WithIntent makes a create leave an unpaid intent behind, and puts that in the error.
	WithIntent bool
}

// Restricted is the refusal of an account that may not charge.
var Restricted = Refusal{Message: "Your account cannot currently make charges."}

// reply refuses a request. The intent is nil if there is none.
func (f Refusal) reply(intent *record) reply {
	problem := apiError{Type: typeInvalid, Code: f.Code, Message: f.Message}
	if intent != nil {
		intent.Status, intent.DeclineCode, intent.refusal = StatusDeclined, "", new(problem)
		problem.PaymentIntent = intent.json()
	}
	return failure(http.StatusBadRequest, problem)
}

var confirmParams = []string{"payment_method", "off_session", "mandate"}

// confirm tries an unpaid intent again.
func (s *Server) confirm(c call) reply {
	form, err := url.ParseQuery(c.body)
	if err != nil {
		return invalid("", "", "The body is not form-encoded.")
	}
	for param := range form {
		if !slices.Contains(confirmParams, param) && !strings.HasPrefix(param, "mandate_data[") {
			return invalid("parameter_unknown", param, "Received unknown parameter: "+param)
		}
	}
	return s.once(c, nil, func() reply {
		r := s.intents[c.ID]
		switch {
		case r == nil || r.scope() != c.scope:
			return noSuch(http.StatusNotFound, "payment_intent", "intent", c.ID, c, false)
		case !strings.HasPrefix(r.Status, "requires_"):
			return failure(http.StatusBadRequest, apiError{
				Type: typeInvalid, Code: "payment_intent_unexpected_state", PaymentIntent: r.json(),
				Message: "This PaymentIntent cannot be confirmed in the status " + r.Status + ".",
			})
		case c.fault.Kind == Error500:
			return internalError()
		case c.fault.Kind == Refuse:
			return c.fault.Refusal.reply(r)
		}
		r.PaymentMethod, r.refusal = form.Get("payment_method"), nil
		r.Status, r.DeclineCode = outcome(r.PaymentMethod, true)
		return r.tried()
	})
}
