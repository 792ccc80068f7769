package fakestripe

import (
	"maps"
	"slices"
	"time"
)

// Request is a write as it arrived, whatever became of it.
type Request struct {
	At      time.Time
	Account string
	// Version is the Stripe-Version header.
	Version string
	Body    string
	// Status is 0 while the request runs and when the connection was dropped.
	Status   int
	Replayed bool
}

// Requests returns the writes that carried an idempotency key, oldest first.
func (s *Server) Requests(key string) []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.log[key])
}

// Count returns how many requests for an operation have arrived.
func (s *Server) Count(op Op) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.counts[op]
}

// Effects counts the intents with a billing key that moved or are moving
// money, in all accounts. More than one is a double charge.
func (s *Server) Effects(billingKey string) int {
	s.lock()
	defer s.mu.Unlock()
	return effects(s.byBilling[billingKey])
}

// AllEffects returns Effects for every billing key that has any.
func (s *Server) AllEffects() map[string]int {
	s.lock()
	defer s.mu.Unlock()
	all := make(map[string]int, len(s.byBilling))
	for key, records := range s.byBilling {
		if n := effects(records); n > 0 {
			all[key] = n
		}
	}
	return all
}

func effects(records []*record) int {
	n := 0
	for _, r := range records {
		if r.Status == StatusSucceeded || r.Status == StatusProcessing {
			n++
		}
	}
	return n
}

// Intents returns the intents with a billing key, paid or not, in the order they appeared.
func (s *Server) Intents(billingKey string) []Intent {
	s.lock()
	defer s.mu.Unlock()
	return snapshot(s.byBilling[billingKey])
}

// Intent returns the intent with an id.
func (s *Server) Intent(id string) (_ Intent, found bool) {
	s.lock()
	defer s.mu.Unlock()
	if r := s.intents[id]; r != nil {
		return snapshot([]*record{r})[0], true
	}
	return Intent{}, false
}

// AllIntents returns every intent, in the order they appeared.
func (s *Server) AllIntents() []Intent {
	s.lock()
	defer s.mu.Unlock()
	return snapshot(slices.SortedFunc(maps.Values(s.intents), func(a, b *record) int { return a.seq - b.seq }))
}

func snapshot(records []*record) []Intent {
	intents := make([]Intent, len(records))
	for i, r := range records {
		intents[i] = r.Intent
		intents[i].Metadata = maps.Clone(r.Metadata)
	}
	return intents
}

// Attempts returns every try to pay an intent, oldest first. A replayed or refused request is none.
func (s *Server) Attempts(intentID string) []Attempt {
	s.lock()
	defer s.mu.Unlock()
	if r := s.intents[intentID]; r != nil {
		return slices.Clone(r.attempts)
	}
	return nil
}

// Payments counts an intent's attempts that moved or are moving money.
func (s *Server) Payments(intentID string) int {
	return len(slices.DeleteFunc(s.Attempts(intentID), func(a Attempt) bool { return !a.movesMoney() }))
}

// Disputed reports whether an intent has a dispute.
func (s *Server) Disputed(intentID string) bool {
	s.lock()
	defer s.mu.Unlock()
	return s.intents[intentID] != nil && s.intents[intentID].dispute != nil
}

// AllRefunds returns every refund, failed or not, oldest first.
func (s *Server) AllRefunds() []Refund {
	s.lock()
	defer s.mu.Unlock()
	refunds := make([]Refund, len(s.refunds))
	for i := range refunds {
		refunds[i] = s.refunds[s.newID("re", i)].Refund
		refunds[i].Metadata = maps.Clone(refunds[i].Metadata)
	}
	return refunds
}

// Refunds returns the refunds with a billing key, failed or not, oldest first. More than one is a double refund.
func (s *Server) Refunds(billingKey string) []Refund {
	return slices.DeleteFunc(s.AllRefunds(), func(f Refund) bool { return f.BillingKey != billingKey })
}

// Money is one customer's total in one currency.
type Money struct {
	// Paid leaves out what is still processing. Refunded counts pending refunds, but not failed ones.
	Paid, Refunded, Disputed int64
}

// Net is what was paid and not refunded. Disputes take nothing away.
func (m Money) Net() int64 { return m.Paid - m.Refunded }

// Books returns the money of every customer who has paid in a currency, in all accounts.
func (s *Server) Books(currency string) map[string]Money {
	s.lock()
	defer s.mu.Unlock()
	books := map[string]Money{}
	for _, r := range s.intents {
		if r.Status != StatusSucceeded || r.Currency != currency {
			continue
		}
		money := books[r.Customer]
		money.Paid += r.Amount
		money.Refunded += r.refunded()
		if r.dispute != nil {
			money.Disputed += r.Amount
		}
		books[r.Customer] = money
	}
	return books
}

// Refunded is the amount of an intent's refunds, pending ones too, that have not failed.
func (s *Server) Refunded(intentID string) int64 {
	s.lock()
	defer s.mu.Unlock()
	if r := s.intents[intentID]; r != nil {
		return r.refunded()
	}
	return 0
}
