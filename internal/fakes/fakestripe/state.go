package fakestripe

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"
)

// The statuses that the fake gives by itself.
const (
	StatusSucceeded      = "succeeded"
	StatusProcessing     = "processing"
	StatusDeclined       = "requires_payment_method"
	StatusRequiresAction = "requires_action"
	StatusCanceled       = "canceled"

	statusRequiresCapture = "requires_capture"
)

// Intent is a PaymentIntent.
type Intent struct {
	ID string
	// Account is the connected account, or empty.
	Account string
	Live    bool
	// BillingKey is metadata[billing_key], and Metadata is the rest.
	BillingKey string
	Metadata   map[string]string
	Customer   string
	// PaymentMethod is the one last tried.
	PaymentMethod string
	Amount        int64
	Currency      string
	Status        string
	DeclineCode   string
	Created       time.Time
}

type record struct {
	Intent
	seq int
	// refusal is the last error, if that was no decline.
	refusal  *apiError
	attempts []Attempt
	refunds  []*refundRecord
	dispute  *Dispute
}

func (r *record) scope() scope { return scope{r.Account, r.Live} }

// lateEffect is the work of a request that was answered with a 500, and is done later.
type lateEffect struct {
	due time.Time
	do  func()
}

type scope struct {
	account string
	live    bool
}

type account struct {
	keys       map[string]*storedKey
	all        index
	byCustomer map[string]*index
	// refunds are oldest first.
	refunds []*refundRecord
}

func (s *Server) account(of scope) *account {
	if s.accounts[of] == nil {
		s.accounts[of] = &account{keys: map[string]*storedKey{}, byCustomer: map[string]*index{}}
	}
	return s.accounts[of]
}

// lock takes the mutex and does the late work whose time has come.
func (s *Server) lock() {
	s.mu.Lock()
	now := s.opts.Now()
	s.late = slices.DeleteFunc(s.late, func(l lateEffect) bool {
		due := !now.Before(l.due)
		if due {
			l.do()
		}
		return due
	})
}

func (s *Server) add(intent Intent) *record {
	r := &record{Intent: intent, seq: len(s.intents) + 1}
	if r.ID == "" {
		r.ID = s.newID("pi", len(s.intents))
	}
	s.intents[r.ID] = r
	s.byBilling[r.BillingKey] = append(s.byBilling[r.BillingKey], r)
	owner := s.account(r.scope())
	owner.all.add(r)
	if owner.byCustomer[r.Customer] == nil {
		owner.byCustomer[r.Customer] = &index{}
	}
	owner.byCustomer[r.Customer].add(r)
	return r
}

// Seed adds an intent that something else created, and returns its id. Left
// out, the id is generated, Status is succeeded, Currency is usd and Created is now. It causes no event.
func (s *Server) Seed(intent Intent) string {
	s.lock()
	defer s.mu.Unlock()
	intent.Status = cmp.Or(intent.Status, StatusSucceeded)
	intent.Currency = cmp.Or(intent.Currency, "usd")
	intent.Metadata = maps.Clone(intent.Metadata)
	if intent.Created.IsZero() {
		intent.Created = s.opts.Now()
	}
	r := s.add(intent)
	attempt := Attempt{By: ByHand, Method: intent.PaymentMethod, Status: intent.Status, DeclineCode: intent.DeclineCode}
	if attempt.movesMoney() || attempt.DeclineCode != "" {
		s.addAttempt(r, attempt)
	}
	return r.ID
}

// ExpireKeys forgets every finished idempotency key, as if KeyTTL had passed.
func (s *Server) ExpireKeys() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, owner := range s.accounts {
		maps.DeleteFunc(owner.keys, func(_ string, key *storedKey) bool { return !key.running })
	}
}

// CustomerState is what an API key finds under a customer's id.
type CustomerState uint8

// Every id that starts with cus_ exists until SetCustomer says otherwise.
const (
	CustomerExists CustomerState = iota
	CustomerDeleted
	CustomerMissing
	CustomerOtherMode
)

// SetCustomer sets a customer's state in every account.
func (s *Server) SetCustomer(id string, state CustomerState) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.customers[id] = state
}

func (s *Server) customerState(id string) CustomerState {
	if !s.opts.AnyCustomer && !strings.HasPrefix(id, "cus_") {
		return CustomerMissing
	}
	return s.customers[id]
}

// KeyState is what an API key may do.
type KeyState uint8

const (
	// KeyValid may do everything.
	KeyValid KeyState = iota
	// KeyRevoked gets 401.
	KeyRevoked
	// KeyWriteOnly gets 403 on every read.
	KeyWriteOnly
	// KeyNoCustomers gets 403 when it reads a customer.
	KeyNoCustomers
)

// SetAPIKey revokes, restricts or restores an API key.
func (s *Server) SetAPIKey(key string, state KeyState) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.keys[key] = state
}

// SetAccountRevoked takes away or restores access to a connected account.
func (s *Server) SetAccountRevoked(id string, revoked bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.revoked[id] = revoked
}
