package fakestripe

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
)

// This file is what happens at Stripe with no request from us: the doings of customers, banks
// and people in Stripe's dashboard. Each causes the events that it would there. Replies that
// are stored under a key do not change.

// change edits an intent with the lock held.
func (s *Server) change(id string, edit func(*record) error) error {
	s.lock()
	defer s.mu.Unlock()
	r := s.intents[id]
	if r == nil {
		return fmt.Errorf("there is no intent %q", id)
	}
	return edit(r)
}

// PayByHand has the customer try a payment method on an open intent, and returns the status that
// it then has. A card that declines fails by hand. The customer passes any authentication.
func (s *Server) PayByHand(intentID, method string) (status string, err error) {
	err = s.change(intentID, func(r *record) error {
		if !r.open() {
			return fmt.Errorf("%s cannot be paid in the status %s", r.ID, r.Status)
		}
		s.try(r, Attempt{By: ByHand, Method: cmp.Or(method, MethodVisa)})
		status = r.Status
		return nil
	})
	return status, err
}

// CancelOutside cancels an unpaid intent.
func (s *Server) CancelOutside(intentID string) error {
	return s.change(intentID, func(r *record) error {
		if !r.cancelable() {
			return fmt.Errorf("%s cannot be canceled in the status %s", r.ID, r.Status)
		}
		s.markCanceled(r)
		return nil
	})
}

// Settle forces an intent into any status, as a bank ends one that is processing, and reports whether it exists.
func (s *Server) Settle(id, status string) bool {
	return nil == s.change(id, func(r *record) error {
		outcome := Attempt{By: ByHand, Method: r.PaymentMethod, Status: status}
		if status == StatusDeclined {
			outcome.DeclineCode = "insufficient_funds"
		}
		if latest := r.latest(); latest != nil && latest.movesMoney() {
			latest.Status, latest.DeclineCode = status, outcome.DeclineCode
		} else if outcome.movesMoney() || status == StatusDeclined {
			s.addAttempt(r, outcome)
		}
		r.Status, r.DeclineCode, r.refusal = status, outcome.DeclineCode, nil
		s.announceStatus(r)
		return nil
	})
}

// RefundOutside refunds the paid intent refund.IntentID, and returns the refund's id.
func (s *Server) RefundOutside(refund Refund) (id string, err error) {
	refund.Metadata = maps.Clone(refund.Metadata)
	err = s.change(refund.IntentID, func(r *record) error {
		if refusal := r.refusesRefund(refund.Amount); refusal != nil {
			return errors.New(refusal.Message)
		}
		id = s.refund(r, refund).ID
		return nil
	})
	return id, err
}

// SettleRefund moves a refund to RefundSucceeded or RefundFailed. One that has succeeded can still fail.
func (s *Server) SettleRefund(id, status string) error {
	s.lock()
	defer s.mu.Unlock()
	f := s.refunds[id]
	switch {
	case f == nil:
		return fmt.Errorf("there is no refund %q", id)
	case !f.movesMoney() || f.Status == status:
		return fmt.Errorf("%s already has the status %s", id, f.Status)
	}
	s.moveRefund(f, status)
	return nil
}

// Dispute has the customer dispute a paid intent, and returns the dispute's id.
func (s *Server) Dispute(intentID string) (id string, err error) {
	err = s.change(intentID, func(r *record) error {
		if r.Status != StatusSucceeded || r.dispute != nil {
			return fmt.Errorf("%s is not paid, or is already disputed", r.ID)
		}
		s.dispute(r, "fraudulent")
		id = r.dispute.ID
		return nil
	})
	return id, err
}

// CloseDispute ends an intent's dispute as DisputeWon or DisputeLost.
func (s *Server) CloseDispute(intentID, status string) error {
	return s.change(intentID, func(r *record) error {
		if r.dispute == nil || r.dispute.Status != DisputeOpen {
			return fmt.Errorf("%s has no open dispute", r.ID)
		}
		r.dispute.Status = status
		announce(s, r, "charge.dispute.closed", r.disputeJSON())
		return nil
	})
}
