package outbox

import (
	"cmp"
	"context"
	"net/url"
	"reflect"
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
//
// If the database refuses a lone result, Record tries it without its text. A batch
// is not treated so, since the other results would lose their texts too.
func (s *Store) Record(ctx context.Context, r Results) (lost []int64, err error) {
	lost, err = s.record(ctx, r)
	lone := len(r.Deliveries)+len(r.Changes) <= 1
	if err == nil || !lone || Unreachable(err) || Locked(err) {
		return lost, err
	}
	if bare := r.withoutText(); !reflect.DeepEqual(bare, r) {
		return s.record(ctx, bare)
	}
	return nil, err
}

// refusedText stands in for a text that could not be stored.
const refusedText = "the database refused to store this text"

// withoutText returns a copy with none of the prose that a provider or receiver wrote.
// Codes and ids stay, percent-encoded if they are not plain ASCII.
func (r Results) withoutText() Results {
	replace := func(text string) string {
		if text == "" {
			return ""
		}
		return refusedText
	}
	r.Changes, r.Reports = slices.Clone(r.Changes), slices.Clone(r.Reports)
	for i := range r.Changes {
		c := &r.Changes[i]
		c.LastError, c.ProviderID = replace(c.LastError), url.PathEscape(c.ProviderID)
		if c.ErrorCode != nil {
			c.ErrorCode = new(url.PathEscape(*c.ErrorCode))
		}
		if c.Entry != nil {
			e := *c.Entry
			e.Detail, e.Reply = replace(e.Detail), ""
			e.ErrorCode, e.ProviderID = url.PathEscape(e.ErrorCode), url.PathEscape(e.ProviderID)
			c.Entry = &e
		}
	}
	for i := range r.Reports {
		report := &r.Reports[i]
		report.Code, report.Reason = url.PathEscape(report.Code), replace(report.Reason)
		report.Refusals = slices.Clone(report.Refusals)
		for j := range report.Refusals {
			report.Refusals[j].Reason = replace(report.Refusals[j].Reason)
		}
	}
	return r
}

func (s *Store) record(ctx context.Context, r Results) (lost []int64, err error) {
	// The SQL finds each id by binary search. If a message was claimed twice, it
	// takes the last entry, which must be the one with the newer lease.
	slices.SortFunc(r.Deliveries, func(a, b Delivery) int {
		return cmp.Or(cmp.Compare(a.Message.ID, b.Message.ID), a.Message.Asked.Compare(b.Message.Asked))
	})
	n := len(r.Deliveries)
	ids, tokens, starts := make([]int64, n), make([]int64, n), make([]time.Time, n)
	tries, durations, statuses := make([]int32, n), make([]int32, n), make([]int16, n)
	keys := make([][]byte, n, n+len(r.Changes))
	for i, d := range r.Deliveries {
		keys[i] = []byte(d.Message.Key)
		ids[i], tokens[i], starts[i] = d.Message.ID, d.Message.token, d.Started
		tries[i], durations[i], statuses[i] = int32(d.Message.Attempts), int32(d.Duration.Milliseconds()), int16(d.Status)
	}
	for _, c := range r.Changes {
		keys = append(keys, []byte(c.key))
	}
	return Value[[]int64](ctx, s, `SELECT outbox.record_batch($1, $2, $3, $4, $5, $6, $7, $8, $9)`,
		ids, tokens, tries, starts, durations, statuses, proseJSON[Change](r.Changes), proseJSON[Report](r.Reports), keys)
}
