// Package fakeresend is a stateful stand-in for Resend's email API, for tests
// and the dev command. It counts the emails that each idempotency key caused.
// Where Resend's behaviour is undocumented, Options has a switch.
package fakeresend

import (
	"cmp"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/fakes/eventlog"
)

const maxBodyBytes = 40 << 20

// Options configures a Server. The zero value accepts any API key and sender,
// and has no limits.
type Options struct {
	// APIKey has full access. If it is empty, so has every key not given to SetKey.
	APIKey string
	// KeyTTL is how long an idempotency key is remembered: 24 hours by default.
	KeyTTL time.Duration
	// Now is the clock for key expiry, limits and created_at. It must not go back.
	Now func() time.Time
	// Latency delays every request. A send holds its idempotency key meanwhile.
	Latency time.Duration
	// RateLimit is the team's requests per second.
	RateLimit int
	// DailyQuota and MonthlyQuota count recipients per UTC day and month.
	DailyQuota, MonthlyQuota int
	// Domains are the verified sender domains. Nil verifies all of them.
	Domains []string
	// Owner is the only address that a resend.dev sender may write to.
	Owner string
	// KeepBodies keeps each email's Content.
	KeepBodies bool

	// StoreErrors replays a refusal or a 500 under its key, as for a success.
	StoreErrors bool
	// NormalizeBodies ignores spacing and member order when comparing bodies.
	NormalizeBodies bool
	// ScopeByAPIKey gives each API key its own idempotency keys.
	ScopeByAPIKey bool
	// BadKeyStatus answers an unknown API key: 400, 401 (the default) or 403.
	BadKeyStatus int
	// QuotaRetryAfter, if set, is the retry-after of a quota's 429.
	QuotaRetryAfter time.Duration
	// ListLag is how long a new email stays out of the list.
	ListLag time.Duration
}

// Server is an http.Handler. Its methods are safe for concurrent use.
type Server struct {
	opts   Options
	events eventlog.Log

	mu       sync.Mutex
	faults   func(Call) Fault
	access   map[string]Access
	domains  map[string]bool
	second   usage
	day      usage
	month    usage
	slots    map[slotID]*slot
	emails   []Email // oldest first
	position map[string]int
	effects  map[string]int
	requests map[string][]Request
	calls    map[Op]int
	batches  []BatchRequest
	received map[string]int
}

// Request is a send that reached the server, whatever came of it.
type Request struct {
	At time.Time
	// BodyHash is the SHA-256 of the exact body.
	BodyHash [32]byte
}

// New returns a Server with no emails.
func New(opts Options) *Server {
	opts.KeyTTL = cmp.Or(opts.KeyTTL, 24*time.Hour)
	if opts.Now == nil {
		opts.Now = time.Now
	}
	s := &Server{
		opts:     opts,
		access:   map[string]Access{},
		domains:  map[string]bool{},
		slots:    map[slotID]*slot{},
		position: map[string]int{},
		effects:  map[string]int{},
		requests: map[string][]Request{},
		calls:    map[Op]int{},
		received: map[string]int{},
	}
	for _, domain := range opts.Domains {
		s.VerifyDomain(domain)
	}
	return s
}

// ServeHTTP serves POST /emails, POST /emails/batch, GET /emails and GET /emails/{id}.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	id, single := strings.CutPrefix(r.URL.Path, "/emails/")
	var op Op
	switch {
	case !single && r.URL.Path != "/emails":
		failure(http.StatusNotFound, "not_found", "No such endpoint.").write(w)
		return
	case r.Method == http.MethodPost && (!single || r.URL.Path == batchPath):
		op = OpSend
	case r.Method == http.MethodGet && !single:
		op = OpList
	case r.Method == http.MethodGet:
		op = OpRetrieve
	default:
		failure(http.StatusMethodNotAllowed, "method_not_allowed", "This path does not take that method.").write(w)
		return
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBodyBytes))
	if err != nil {
		failure(http.StatusRequestEntityTooLarge, "validation_error", "The body is cut short or over 40 MB.").write(w)
		return
	}
	in := newIncoming(op, r, body)
	fault := s.arrive(in)
	if fault.preempt(w, r) {
		return
	}
	if refusal, refused := s.admit(in, w.Header()); refused {
		refusal.write(w)
		return
	}
	var out reply
	switch op {
	case OpSend:
		out = s.send(in, fault, w.Header())
	case OpList:
		s.wait(fault)
		out = s.list(r.URL.Query())
	case OpRetrieve:
		s.wait(fault)
		out = s.retrieve(id)
	}
	fault.deliver(w, r, out)
}

// Effects is the number of emails sent under an idempotency key. A batch's key counts each of its emails.
func (s *Server) Effects(key string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.effects[key]
}

// Received is the number of emails that named an address in To, Cc or Bcc, whatever keys they came under.
func (s *Server) Received(address string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.received[bareAddress(address)]
}

// AllEffects is a snapshot of Effects for every key that caused an email.
func (s *Server) AllEffects() map[string]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.effects)
}

// Emails is a snapshot of the emails sent, oldest first.
func (s *Server) Emails() []Email {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.emails)
}

// Requests lists the sends seen under an idempotency key.
func (s *Server) Requests(key string) []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests[key])
}

// Calls is the number of requests seen for an operation.
func (s *Server) Calls(op Op) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls[op]
}
