package fakestripe

import (
	"maps"
	"slices"
	"time"
)

// Request is a create as it arrived, whatever became of it.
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

// Requests returns the creates that carried an idempotency key, oldest first.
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
