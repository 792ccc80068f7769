package outbox

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

// Attempt is a request that is about to be made for a message that must not repeat.
type Attempt struct {
	Message *Message
	// Request is the request to freeze, or nil if it is frozen already.
	Request []byte
	Charge  *Charge
}

// BeginAttempts counts each attempt, freezes its request and puts its message in
// doubt, so that a crash at any later moment leaves nothing to write. It returns
// the ids of the messages that may now be sent. The others have lost their
// leases, or an application has locked their rows.
func (s *Store) BeginAttempts(ctx context.Context, attempts []Attempt) ([]int64, error) {
	ids, tokens := make([]int64, len(attempts)), make([]int64, len(attempts))
	requests, charges := make([][]byte, len(attempts)), make([]any, len(attempts))
	var size int
	for i, a := range attempts {
		// The SQL takes an empty object, and not null, for "no charge".
		ids[i], tokens[i], requests[i], charges[i] = a.Message.ID, a.Message.token, a.Request, struct{}{}
		if a.Charge != nil {
			charges[i] = a.Charge
		}
		size += len(a.Request)
	}
	return queryWithin(ctx, s, timeoutFor(size), pgx.RowTo[int64], `SELECT outbox.intend($1, $2, $3, $4)`, ids, tokens, requests, charges)
}

// Delivery is a message that may repeat, and that its receiver accepted. Most
// results are of this kind, so they are written as arrays and not as Changes.
type Delivery struct {
	Message  *Message
	Started  time.Time
	Duration time.Duration
	Status   int
}

// Report is what a batch of results says about a destination. It is the SQL
// type outbox.report, with times in seconds.
type Report struct {
	Destination string `json:"destination"`
	// Succeeded means that some request worked, which ends the lane's run of failures.
	Succeeded bool  `json:"succeeded"`
	Probe     Probe `json:"probe,omitempty"`
	// Failed has the messages that failed after the last success.
	Failed []int64 `json:"failed,omitempty"`
	// TripsAt is how many different messages must fail in a row to start a hold.
	// With 0, this failure starts one.
	TripsAt int `json:"trips_at"`
	// Code and Reason describe the failure. An empty Code means that there was none.
	Code   string `json:"code,omitempty"`
	Reason string `json:"reason,omitempty"`
	// HoldFor is the wait before the next probe, if the destination is or becomes held.
	HoldFor float64 `json:"hold_for"`
	// AskedFor is the longest Retry-After. It can lengthen a hold that has begun.
	AskedFor float64 `json:"asked_for"`
	// CooldownFor keeps every request back for that long, with no hold.
	CooldownFor float64 `json:"pause_for,omitempty"`
	// UnusedFor gives back the slots of the rate that were claimed and not used.
	UnusedFor float64 `json:"unused_for,omitempty"`
	// DisableAfter is how long an endpoint may keep failing. It is nil for a
	// configured destination, which is never disabled.
	DisableAfter *float64 `json:"disable_after,omitempty"`
}

// Probe is how a held destination's probe ended.
type Probe string

// A probe is unused when its message needed no request.
const (
	ProbePassed Probe = "passed"
	ProbeFailed Probe = "failed"
	ProbeUnused Probe = "unused"
)

// Results are written together, in one statement.
type Results struct {
	Deliveries []Delivery
	Changes    []Change
	Reports    []Report
}

// Record writes results, each fenced by its lease, and returns the ids of the
// messages whose leases were lost. Writing the same results again is harmless.
func (s *Store) Record(ctx context.Context, r Results) (lost []int64, err error) {
	// The SQL finds each id by binary search. If a message was claimed twice, it
	// takes the last entry, which must be the one with the newer lease.
	slices.SortFunc(r.Deliveries, func(a, b Delivery) int {
		return cmp.Or(cmp.Compare(a.Message.ID, b.Message.ID), a.Message.Asked.Compare(b.Message.Asked))
	})
	n := len(r.Deliveries)
	ids, tokens, starts := make([]int64, n), make([]int64, n), make([]time.Time, n)
	tries, durations, statuses := make([]int32, n), make([]int32, n), make([]int16, n)
	for i, d := range r.Deliveries {
		ids[i], tokens[i], starts[i] = d.Message.ID, d.Message.token, d.Started
		tries[i], durations[i], statuses[i] = int32(d.Message.Attempts), int32(d.Duration.Milliseconds()), int16(d.Status)
	}
	return Value[[]int64](ctx, s, `SELECT outbox.record($1, $2, $3, $4, $5, $6, $7, $8)`,
		ids, tokens, tries, starts, durations, statuses, r.Changes, r.Reports)
}
