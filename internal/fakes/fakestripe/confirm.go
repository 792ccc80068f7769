package fakestripe

import (
	"cmp"
	"net/http"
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

// confirm tries an unpaid intent again.
func (s *Server) confirm(c call) reply {
	form, problem := c.form("payment_method", "off_session", "mandate", "mandate_data[", "expand[")
	return s.write(c, problem, func() reply {
		r := s.intents[c.ID]
		if r == nil || r.scope() != c.scope {
			return noSuch(http.StatusNotFound, "payment_intent", "intent", c.ID, c, false)
		}
		attempt := requested(ByConfirm, c, form)
		attempt.Method = cmp.Or(attempt.Method, r.ownMethod())
		switch {
		case !r.open():
			return r.unexpectedState("This PaymentIntent cannot be confirmed in the status " + r.Status + ".")
		case attempt.Method == "":
			return r.unexpectedState("This PaymentIntent cannot be confirmed, because it has no payment method.")
		case attempt.Method == MethodMissing:
			return noSuch(http.StatusBadRequest, "PaymentMethod", "payment_method", attempt.Method, c, false)
		case c.fault.Kind == Refuse:
			return c.fault.Refusal.reply(r)
		}
		s.try(r, attempt)
		return r.tried(c)
	})
}

// cancel ends an unpaid intent for good.
func (s *Server) cancel(c call) reply {
	_, problem := c.form("cancellation_reason", "expand[")
	return s.write(c, problem, func() reply {
		r := s.intents[c.ID]
		switch {
		case r == nil || r.scope() != c.scope:
			return noSuch(http.StatusNotFound, "payment_intent", "intent", c.ID, c, false)
		case !r.cancelable():
			return r.unexpectedState("This PaymentIntent cannot be canceled in the status " + r.Status + ".")
		case c.fault.Kind == Refuse:
			return c.fault.Refusal.reply(nil)
		}
		s.markCanceled(r)
		return encode(http.StatusOK, r.jsonFor(c))
	})
}

func (r *record) cancelable() bool { return r.open() || r.Status == statusRequiresCapture }

// markCanceled clears the last error, as any update of an intent does at Stripe.
func (s *Server) markCanceled(r *record) {
	r.Status, r.DeclineCode, r.refusal = StatusCanceled, "", nil
	s.announceStatus(r)
}

func (r *record) unexpectedState(message string) reply {
	return failure(http.StatusBadRequest, apiError{
		Type: typeInvalid, Code: "payment_intent_unexpected_state", Message: message, PaymentIntent: r.json(),
	})
}

// tried is the reply for an intent whose payment method has just been tried.
func (r *record) tried(c call) reply {
	if problem := r.cardError(); problem != nil {
		problem.PaymentIntent = r.json()
		return failure(http.StatusPaymentRequired, *problem)
	}
	return encode(http.StatusOK, r.jsonFor(c))
}
