//go:build unix

package main

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
)

// harm is a fault for a batch's first request, and the ingredient that it counts as.
type harm struct {
	ingredient ingredient
	fault      fakeresend.Fault
}

// harms strike in turn, since a run has too few batches to leave them to chance.
var harms = []harm{
	{lostBatchReplies, fakeresend.Fault{Kind: fakeresend.AcceptThenDrop}},
	{resumedBatches, fakeresend.Fault{Kind: fakeresend.AcceptPart, Resend: fakeresend.QueuesRest}},
	{throttledBatches, tooMany("rate_limit_exceeded")},
	{shortBatchReplies, fakeresend.Fault{Kind: fakeresend.AcceptWithFewIDs}},
	{replayedBatches, fakeresend.Fault{Kind: fakeresend.AcceptPart, Resend: fakeresend.ReplaysError}},
	{overQuotaBatches, tooMany("daily_quota_exceeded")},
	{lockedBatches, fakeresend.Fault{Kind: fakeresend.AcceptPart, Resend: fakeresend.StaysLocked}},
}

// harmEvery is how many new batches there are for each that is harmed.
const harmEvery = 4

func tooMany(name string) fakeresend.Fault {
	return fakeresend.Fault{Kind: fakeresend.Refuse, Status: http.StatusTooManyRequests, Name: name, Message: "Too many.", Header: retryAfter}
}

// mailroom is the Resend team of the bulk emails.
type mailroom struct {
	resend  *fakeresend.Server
	weather *weather
	// intercepted passes a new batch to intercept, if that is waiting.
	intercepted chan heldBatch

	mu sync.Mutex
	// candidates counts the batches that could have been harmed, and harmed has those that were, by key.
	candidates int
	harmed     map[string]harm
}

// heldBatch is kept in flight until done is closed.
type heldBatch struct {
	member string
	done   chan struct{}
}

func newMailroom(w *weather) *mailroom {
	m := &mailroom{resend: fakeresend.New(fakeresend.Options{KeyTTL: keyTTL}), weather: w, intercepted: make(chan heldBatch), harmed: map[string]harm{}}
	m.resend.SetFaults(m.fault)
	return m
}

func (m *mailroom) fault(call fakeresend.Call) fakeresend.Fault {
	f := emailFault(m.weather, call)
	if call.Batch < 2 || call.N > 1 || f.Kind != fakeresend.None || !m.weather.fair() {
		return f
	}
	batches := m.resend.Batches()
	members := batches[slices.IndexFunc(batches, func(b fakeresend.BatchRequest) bool { return b.Key == call.Key })].Subjects
	if slices.ContainsFunc(members, func(key string) bool { return strings.HasSuffix(key, badSuffix) }) {
		return f // It will be refused, so a harm would be wasted on it.
	}
	held := heldBatch{members[0], make(chan struct{})}
	select {
	case m.intercepted <- held:
		return fakeresend.Fault{Kind: fakeresend.AcceptThenDrop, Until: held.done}
	default:
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.candidates++; m.candidates%harmEvery != 0 {
		return f
	}
	m.harmed[call.Key] = harms[len(m.harmed)%len(harms)]
	return m.harmed[call.Key].fault
}

// intercept holds the next new batch while it calls during with the key of a member. It
// reports whether one came, and during succeeded before the sender would have given up.
func (m *mailroom) intercept(ctx context.Context, during func(member string) bool) bool {
	select {
	case held := <-m.intercepted:
		defer close(held.done)
		start := time.Now()
		return during(held.member) && time.Since(start) < timeout
	case <-time.After(lease):
	case <-ctx.Done():
	}
	return false
}

// record gathers what the judge needs, once everything has stopped.
func (m *mailroom) record(messages []message, ledger map[string]row, restores []span) mailRecord {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := mailRecord{
		messages: map[string]message{}, ledger: ledger, restores: restores, harmed: maps.Clone(m.harmed),
		batches: m.resend.Batches(), emails: m.resend.Emails(), alone: map[string][]fakeresend.Request{},
	}
	for _, e := range messages {
		if e.destination == bulk {
			r.messages[e.key], r.alone[e.key] = e, m.resend.Requests(e.key)
		}
	}
	return r
}
