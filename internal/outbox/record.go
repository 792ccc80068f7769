package outbox

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

// Intent is an email or a charge that is about to be sent.
type Intent struct {
	Message *Message
	// Request is the request to freeze, or nil if it is frozen already.
	Request []byte
	Charge  *Charge
}

// Intend commits the intents, and returns the ids of the messages that may now
// be sent. The others have lost their leases.
func (s *Store) Intend(ctx context.Context, intents []Intent) ([]int64, error) {
	ids, tokens := make([]int64, len(intents)), make([]int64, len(intents))
	requests := make([][]byte, len(intents))
	charges := make([]any, len(intents))
	var size int
	for i, in := range intents {
		ids[i], tokens[i], requests[i], charges[i] = in.Message.ID, in.Message.token, in.Request, struct{}{}
		if in.Charge != nil {
			charges[i] = in.Charge
		}
		size += len(in.Request)
	}
	return queryWithin(ctx, s, timeoutFor(size), pgx.RowTo[int64], `SELECT outbox.intend($1, $2, $3, $4)`, ids, tokens, requests, charges)
}

// Delivery is a webhook that its receiver accepted: the result that is common
// enough to have a lighter form than Change.
type Delivery struct {
	Message  *Message
	Started  time.Time
	Duration time.Duration
	Status   int
}

// Report is what a batch of results says about a destination. It is the SQL
// type outbox.report, with times in seconds.
type Report struct {
	Destination  string   `json:"destination"`
	Succeeded    bool     `json:"succeeded"`
	Probe        Probe    `json:"probe,omitempty"`
	Failed       []int64  `json:"failed,omitempty"`
	TripsAt      int      `json:"trips_at"`
	Code         string   `json:"code,omitempty"`
	Reason       string   `json:"reason,omitempty"`
	HoldFor      float64  `json:"hold_for"`
	AskedFor     float64  `json:"asked_for"`
	PauseFor     float64  `json:"pause_for,omitempty"`
	UnusedFor    float64  `json:"unused_for,omitempty"`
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
