package reconcile

import (
	"context"
	"errors"
	"sync"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// Summary counts how the messages of a pass came out.
type Summary struct {
	Destination string `json:"destination"`
	Looked      int    `json:"looked"`
	Sent        int    `json:"sent"`
	Declined    int    `json:"declined"`
	Processing  int    `json:"processing"`
	Unknown     int    `json:"unknown"`
	Failed      int    `json:"failed"`
	// Permitted messages were not found, and a running dispatcher will send them.
	Permitted int `json:"permitted"`
	// Waiting messages were not found, too soon after their last request to be sure.
	Waiting int `json:"waiting"`
	// Errors counts the looks that proved nothing. LastError explains one.
	Errors    int    `json:"errors"`
	LastError string `json:"last_error,omitempty"`
}

// Pass looks at every overdue, processing and unknown message now, whatever its
// schedule, and calls progress after each batch. It stops early if the
// destination refuses its API key.
func (r *Reconciler) Pass(ctx context.Context, progress func(Summary)) (Summary, error) {
	sum := Summary{Destination: r.Destination}
	for after, held := int64(0), false; !held; {
		batch, err := r.Store.LeaseOverdue(ctx, r.Destination, r.Policy, r.Lease, after, r.Concurrency)
		if err != nil || len(batch) == 0 {
			return sum, err
		}
		after = batch[len(batch)-1].ID
		if err := r.Store.Load(ctx, batch); err != nil {
			return sum, err
		}

		var (
			mu    sync.Mutex
			group sync.WaitGroup
			errs  []error
		)
		for _, m := range batch {
			group.Go(func() {
				change, finding, looked := r.lookNow(ctx, m)
				_, err := r.Store.Record(context.WithoutCancel(ctx), outbox.Results{Changes: []outbox.Change{change}})
				mu.Lock()
				defer mu.Unlock()
				errs = append(errs, err)
				if looked {
					sum.add(change, finding)
					held = held || finding.Result.Outcome == dedupe.Held
				}
			})
		}
		group.Wait()
		if err := errors.Join(append(errs, ctx.Err())...); err != nil {
			return sum, err
		}
		progress(sum)
	}
	return sum, nil
}

// throttledTries is how often a pass asks again after a 429.
const throttledTries = 3

func (r *Reconciler) lookNow(ctx context.Context, m *outbox.Message) (_ outbox.Change, _ senders.Finding, looked bool) {
	if m.Key == "" || r.Policy.Decide(m.Row, m.Now()).Step != dedupe.Look {
		return m.Release(), senders.Finding{}, false
	}
	for try := 0; ; try++ {
		change, finding := r.Look(ctx, m, false)
		wait := max(finding.Result.RetryAfter, r.Backoff(try))
		if finding.Result.Outcome != dedupe.Throttled || try == throttledTries || wait > r.Lease/3 || sleep(ctx, wait) != nil {
			return change, finding, true
		}
	}
}

func (s *Summary) add(c outbox.Change, finding senders.Finding) {
	s.Looked++
	if finding.Verdict == dedupe.Inconclusive {
		s.Errors++
		s.LastError = finding.Result.Detail
	}
	switch c.State {
	case dedupe.StateSent:
		s.Sent++
	case dedupe.StateDeclined:
		s.Declined++
	case dedupe.StateProcessing:
		s.Processing++
	case dedupe.StateUnknown:
		s.Unknown++
	case dedupe.StateFailed, dedupe.StateCancelled:
		s.Failed++
	case dedupe.StatePending:
		if !c.PermitUntil.IsZero() {
			s.Permitted++
		} else if finding.Verdict == dedupe.NoMatch {
			s.Waiting++
		}
	}
}
