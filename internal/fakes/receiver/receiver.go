// Package receiver is a webhook receiver that verifies signatures, counts what
// it accepts and misbehaves on request. Tests, benchmarks and `dev` share it.
package receiver

import (
	"bytes"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

// MaxBodyBytes is the longest body taken; a longer one gets a 413.
const MaxBodyBytes = 64 << 20

// Call is one request with a good signature.
type Call struct {
	// ID is the webhook-id, in its wire form.
	ID string
	// Attempt counts the verified requests with this ID, from 1, accepted or not.
	Attempt int
	Path    string
	Header  http.Header
	Body    []byte
}

// Stats are a Receiver's counts.
type Stats struct {
	// Requests counts everything that arrived.
	Requests int
	// Total counts accepted deliveries, and Distinct their ids.
	Total, Distinct int
	BadSignatures   int
	// InFlight counts the requests being handled, and PeakInFlight the most at once.
	InFlight, PeakInFlight int
}

// Receiver is an http.Handler. All its methods are safe for concurrent use.
type Receiver struct {
	verifiers atomic.Pointer[[]*standardwebhooks.Webhook]

	mu     sync.Mutex
	faults func(Call) Fault
	stats  Stats
	byID   map[string]tally
	keep   bool
	kept   []Call
}

type tally struct{ attempts, accepted int }

// New returns a Receiver that accepts a signature by any of the secrets.
func New(secrets ...string) (*Receiver, error) {
	r := &Receiver{byID: make(map[string]tally)}
	if err := r.SetSecrets(secrets...); err != nil {
		return nil, err
	}
	return r, nil
}

// SetSecrets replaces the secrets.
func (r *Receiver) SetSecrets(secrets ...string) error {
	verifiers := make([]*standardwebhooks.Webhook, len(secrets))
	for i, secret := range secrets {
		verifier, err := standardwebhooks.NewWebhook(secret)
		if err != nil {
			return fmt.Errorf("receiver secret %d: %w", i+1, err)
		}
		verifiers[i] = verifier
	}
	r.verifiers.Store(&verifiers)
	return nil
}

// SetFaults sets the function that decides each verified request's fate, or with
// nil removes it. It runs concurrently and may use the Receiver's methods.
func (r *Receiver) SetFaults(faults func(Call) Fault) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.faults = faults
}

// Keep makes the Receiver store the deliveries that it accepts from now on.
func (r *Receiver) Keep() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.keep = true
}

// Deliveries returns what Keep stored, in order of acceptance.
func (r *Receiver) Deliveries() []Call {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.kept)
}

// Count returns how often a webhook-id was accepted.
func (r *Receiver) Count(id string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.byID[id].accepted
}

// Counts returns Count for every id that was accepted.
func (r *Receiver) Counts() map[string]int {
	r.mu.Lock()
	defer r.mu.Unlock()
	counts := make(map[string]int, r.stats.Distinct)
	for id, t := range r.byID {
		counts[id] = t.accepted
	}
	maps.DeleteFunc(counts, func(_ string, accepted int) bool { return accepted == 0 })
	return counts
}

// Stats returns the counts so far.
func (r *Receiver) Stats() Stats {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.stats
}

// ServeHTTP answers 204 to a good signature and 401 to a bad one.
func (r *Receiver) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	r.update(func(s *Stats) {
		s.Requests++
		s.InFlight++
		s.PeakInFlight = max(s.PeakInFlight, s.InFlight)
	})
	defer r.update(func(s *Stats) { s.InFlight-- })

	if req.Method != http.MethodPost {
		http.Error(w, "webhooks are POSTed", http.StatusMethodNotAllowed)
		return
	}
	var body bytes.Buffer
	body.Grow(int(min(req.ContentLength, 1<<20)) + bytes.MinRead)
	if _, err := body.ReadFrom(http.MaxBytesReader(w, req.Body, MaxBodyBytes)); err != nil {
		http.Error(w, "the body is too long or cut short", http.StatusRequestEntityTooLarge)
		return
	}
	if !r.verify(body.Bytes(), req.Header) {
		r.update(func(s *Stats) { s.BadSignatures++ })
		http.Error(w, "bad signature", http.StatusUnauthorized)
		return
	}

	call := Call{ID: req.Header.Get("Webhook-Id"), Path: req.URL.Path, Header: req.Header, Body: body.Bytes()}
	var fault Fault
	if faults := r.arrive(&call); faults != nil {
		fault = faults(call)
	}
	fault.play(req.Context(), w, func() { r.accept(call) })
}

func (r *Receiver) verify(body []byte, header http.Header) bool {
	return slices.ContainsFunc(*r.verifiers.Load(), func(v *standardwebhooks.Webhook) bool {
		return v.Verify(body, header) == nil
	})
}

func (r *Receiver) update(change func(*Stats)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.stats)
}

// arrive numbers the call, and returns the fault hook to run outside the lock.
func (r *Receiver) arrive(call *Call) func(Call) Fault {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := r.byID[call.ID]
	t.attempts++
	r.byID[call.ID] = t
	call.Attempt = t.attempts
	return r.faults
}

func (r *Receiver) accept(call Call) {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := r.byID[call.ID]
	t.accepted++
	r.byID[call.ID] = t
	r.stats.Total++
	if t.accepted == 1 {
		r.stats.Distinct++
	}
	if r.keep {
		r.kept = append(r.kept, call)
	}
}
