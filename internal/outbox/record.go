package outbox

import (
	"cmp"
	"context"
	"slices"
	"time"
)

// Delivery is a message that may repeat, and that its receiver accepted. Most
// results are of this kind, so they are written as arrays and not as Changes.
type Delivery struct {
	Message  *Message
	Started  time.Time
	Duration time.Duration
	Status   int
}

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
