package fakestripe

import (
	"fmt"
	"net/url"
	"strings"
	"time"
)

// Source is what caused an attempt.
type Source string

// The sources of an attempt.
const (
	ByCreate  Source = "create"
	ByConfirm Source = "confirm"
	// ByHand is anything but a request to the API: the customer, or Seed.
	ByHand Source = "hand"
)

// Attempt is one try to pay an intent, which Stripe calls a charge.
type Attempt struct {
	ChargeID string
	By       Source
	// Key is the request's idempotency key.
	Key             string
	Method, Mandate string
	OffSession      bool
	// Status is the status that the attempt has given its intent.
	Status                  string
	DeclineCode, AdviceCode string
	At                      time.Time
}

func (a Attempt) movesMoney() bool {
	return a.Status == StatusSucceeded || a.Status == StatusProcessing
}

func requested(by Source, c call, form url.Values) Attempt {
	return Attempt{
		By: by, Key: c.Key, Method: form.Get("payment_method"), Mandate: form.Get("mandate"), OffSession: form.Get("off_session") == "true",
	}
}

// try presents a payment method, and moves the intent to what comes of it.
func (s *Server) try(r *record, a Attempt) {
	card := s.present(a.Method)
	chosen, isChosen := strings.CutPrefix(a.Method, MethodStatusPrefix)
	needsCustomer := card.DeclineCode == codeAuthentication
	switch {
	case needsCustomer && a.By == ByHand:
		a.Status = StatusSucceeded
	case needsCustomer && !a.OffSession:
		a.Status = StatusRequiresAction
	case card.DeclineCode != "":
		a.Status, a.DeclineCode, a.AdviceCode = StatusDeclined, card.DeclineCode, card.AdviceCode
	case card.Processing:
		a.Status = StatusProcessing
	case isChosen:
		a.Status = chosen
	default:
		a.Status = StatusSucceeded
	}
	s.addAttempt(r, a)
	s.announceStatus(r)
	if card.Disputed && r.Status == StatusSucceeded {
		s.dispute(r, "fraudulent")
	}
}

func (s *Server) addAttempt(r *record, a Attempt) {
	a.ChargeID, a.At = s.newID("ch", s.charges), s.opts.Now()
	s.charges++
	r.attempts = append(r.attempts, a)
	r.PaymentMethod, r.Status, r.DeclineCode, r.refusal = a.Method, a.Status, a.DeclineCode, nil
}

// newID names the object that follows so many of its kind.
func (s *Server) newID(prefix string, before int) string {
	return fmt.Sprintf("%s_fake%010d", prefix, s.opts.IDsAfter+before+1)
}

// latest is nil until a payment method has been tried.
func (r *record) latest() *Attempt {
	if len(r.attempts) == 0 {
		return nil
	}
	return &r.attempts[len(r.attempts)-1]
}

// open reports whether the intent can still be confirmed.
func (r *record) open() bool {
	return strings.HasPrefix(r.Status, "requires_") && r.Status != statusRequiresCapture
}

// ownMethod is the intent's payment_method, which Stripe takes away after a failure.
func (r *record) ownMethod() string {
	if r.Status == StatusDeclined {
		return ""
	}
	return r.PaymentMethod
}
