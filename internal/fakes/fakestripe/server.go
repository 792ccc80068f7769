// Package fakestripe is a stateful stand-in for Stripe's payments, refunds and events. It
// forgets idempotency keys as Stripe does, fails on request, and counts how
// often money moved for each billing key.
//
// Any API key that starts with sk_ or rk_ and then test_ or live_ works until
// it is revoked. Each mode and each Stripe-Account has its own keys and intents.
package fakestripe

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/fakes/eventlog"
)

// Options configures a Server. The zero value is a prompt Stripe with no rate limit.
type Options struct {
	// IDsAfter numbers the objects from there on, so that two accounts share no id.
	IDsAfter int
	// KeyTTL is how long an idempotency key is kept after first use. Default 24h.
	KeyTTL time.Duration
	// Now is Stripe's clock. Default time.Now.
	Now func() time.Time
	// Latency is how long each accepted request runs, in real time.
	Latency time.Duration
	// Rate is the most requests per second of Now for each operation. 0 is no limit.
	Rate int
	// PageSize lowers the most items on a page, so that short lists span pages.
	PageSize int
	// KeyBeforeValidation looks the idempotency key up before checking
	// parameters. Stripe does not document the order.
	KeyBeforeValidation bool
	// AbsentCustomerList is what listing by a deleted, missing or other-mode
	// customer gives. Stripe does not document that either.
	AbsentCustomerList ListBehavior
	// AnyCustomer lets a customer exist though its id does not start with cus_.
	AnyCustomer bool
}

// Server is the fake. It is an http.Handler and is safe for concurrent use.
type Server struct {
	opts   Options
	events eventlog.Log

	mu        sync.Mutex
	faults    func(Call) Fault
	accounts  map[scope]*account
	intents   map[string]*record
	byBilling map[string][]*record
	charges   int // how many there have been
	refunds   map[string]*refundRecord
	disputes  map[string]*record
	cards     map[string]Card
	late      []lateEffect
	customers map[string]CustomerState
	keys      map[string]KeyState
	revoked   map[string]bool
	log       map[string][]Request
	counts    map[Op]int
	windows   map[Op]window
	requests  int
}

type window struct {
	second int64
	used   int
}

// New returns an empty Stripe.
func New(opts Options) *Server {
	if opts.KeyTTL <= 0 {
		opts.KeyTTL = 24 * time.Hour
	}
	if opts.Now == nil {
		opts.Now = time.Now
	}
	return &Server{
		opts:      opts,
		accounts:  map[scope]*account{},
		intents:   map[string]*record{},
		byBilling: map[string][]*record{},
		refunds:   map[string]*refundRecord{},
		disputes:  map[string]*record{},
		cards:     map[string]Card{},
		customers: map[string]CustomerState{},
		keys:      map[string]KeyState{},
		revoked:   map[string]bool{},
		log:       map[string][]Request{},
		counts:    map[Op]int{},
		windows:   map[Op]window{},
	}
}

// ServeHTTP implements http.Handler. As at Stripe, a request that has begun
// runs to its end even if the client leaves.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
	if err != nil {
		invalid("", "", "The request body could not be read.").write(w)
		return
	}
	c, ok := route(r, string(body))
	if !ok {
		message := fmt.Sprintf("Unrecognized request URL (%s: %s).", r.Method, r.URL.Path)
		failure(http.StatusNotFound, apiError{Type: typeInvalid, Message: message}).write(w)
		return
	}
	requestID, hook := s.arrive(&c, r)
	if hook != nil {
		c.fault = hook(c.Call)
	}

	answer, refused := c.fault.refusal(c.Op)
	if !refused {
		answer = s.serve(c)
	}
	if c.fault.Kind == BadGatewayAfter {
		answer = badGateway()
	}
	dropped := c.fault.Kind == DropBefore || c.fault.Kind == DropAfter
	if !dropped {
		s.answered(c, answer)
	}

	w.Header().Set("Request-Id", requestID)
	if c.Key != "" {
		w.Header().Set("Idempotency-Key", c.Key)
	}
	switch {
	case dropped:
		panic(http.ErrAbortHandler)
	case c.fault.Kind == Truncate:
		w.Header().Set("Content-Length", fmt.Sprint(len(answer.body)))
		answer.body = answer.body[:len(answer.body)/2]
		answer.write(w)
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	case c.fault.Kind == EmptyObject:
		reply{status: http.StatusOK, body: []byte("{}")}.write(w)
	default:
		answer.write(w)
	}
}

// arrive numbers and logs a request.
func (s *Server) arrive(c *call, r *http.Request) (requestID string, hook func(Call) Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests++
	s.counts[c.Op]++
	c.N = s.counts[c.Op]
	if c.Op.Writes() {
		s.log[c.Key] = append(s.log[c.Key], Request{
			At: s.opts.Now(), Account: c.Account, Version: r.Header.Get("Stripe-Version"), Body: c.body,
		})
		c.N = len(s.log[c.Key])
	}
	return fmt.Sprintf("req_%d", s.requests), s.faults
}

func (s *Server) answered(c call, answer reply) {
	if !c.Op.Writes() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	logged := &s.log[c.Key][c.N-1]
	logged.Status, logged.Replayed = answer.status, answer.replayed
}

// run spends the time that a request takes.
func (s *Server) run(c call) {
	time.Sleep(s.opts.Latency + c.fault.Delay)
	if c.fault.During != nil {
		c.fault.During()
	}
}

// admit authenticates and applies the rate limit. Its refusals come before the
// idempotency key is looked at, so they are never stored and hide any replay.
func (s *Server) admit(c call) (answer reply, refused bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	wellFormed := c.scope.live || strings.HasPrefix(c.apiKey, "sk_test_") || strings.HasPrefix(c.apiKey, "rk_test_")
	state := s.keys[c.apiKey]
	switch {
	case !wellFormed || state == KeyRevoked:
		// Stripe masks the key. The fake repeats it, so that a leak shows.
		return unauthorized("Invalid API Key provided: " + c.apiKey), true
	case s.revoked[c.Account]:
		return failure(http.StatusForbidden, apiError{
			Type: typeInvalid, Code: "account_invalid",
			Message: fmt.Sprintf("The provided key does not have access to account '%s'.", c.Account),
		}), true
	case state == KeyWriteOnly && !c.Op.Writes(), state == KeyNoCustomers && c.Op == OpCustomer:
		return failure(http.StatusForbidden, apiError{
			Type: typeInvalid, Message: "The provided key does not have the required permissions for this endpoint.",
		}), true
	}
	if s.opts.Rate > 0 {
		current := s.windows[c.Op]
		if second := s.opts.Now().Unix(); second != current.second {
			current = window{second: second}
		}
		current.used++
		s.windows[c.Op] = current
		if current.used > s.opts.Rate {
			return rateLimited(), true
		}
	}
	return reply{}, false
}
