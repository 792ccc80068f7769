package reconcile

import (
	"cmp"
	"context"
	"time"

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
	// Locked messages were skipped, because another transaction holds their rows.
	Locked int `json:"locked"`
	// Errors counts the looks that proved nothing. LastError explains one.
	Errors    int    `json:"errors"`
	LastError string `json:"last_error,omitempty"`
}

// Pass looks at every overdue, processing and unknown message now, whatever its
// schedule, and calls progress as looks end. It stops early if the destination
// refuses its API key.
//
// Messages are leased only for looks that start at once, and more as those end,
// so that a slow look neither holds up the others nor leaves the rate unused.
func (r *Reconciler) Pass(ctx context.Context, progress func(Summary)) (Summary, error) {
	var (
		sum     = Summary{Destination: r.Destination}
		ended   = make(chan lookEnd)
		refill  = max(r.Concurrency/4, 1)
		running int
		after   int64
		failure error
	)
	for more := true; more || running > 0; {
		if free := r.Concurrency - running; more && free >= refill {
			var batch []*outbox.Message
			batch, failure = r.leaseAfter(ctx, after, free)
			more = len(batch) > 0
			for _, m := range batch {
				running, after = running+1, m.ID
				go func() { ended <- r.settle(ctx, m) }()
			}
			continue
		}
		end := <-ended
		running--
		if end.locked {
			sum.Locked++
		}
		if end.counts {
			sum.add(end.change, end.finding)
			progress(sum)
		}
		failure = cmp.Or(failure, end.err, ctx.Err())
		more = more && failure == nil && end.finding.Result.Outcome != dedupe.Held
	}
	return sum, failure
}

func (r *Reconciler) leaseAfter(ctx context.Context, after int64, limit int) ([]*outbox.Message, error) {
	batch, err := r.Store.LeaseOverdue(ctx, r.Destination, r.Policy, r.Lease, after, limit)
	if err != nil || len(batch) == 0 {
		return nil, err
	}
	// The leases are given back even if the pass is being interrupted.
	if err := r.Store.Load(context.WithoutCancel(ctx), batch); err != nil {
		return nil, err
	}
	return batch, nil
}

// lookEnd is how one leased message came out.
type lookEnd struct {
	change  outbox.Change
	finding senders.LookResult
	// counts means that there was a look, and that its result was recorded.
	counts bool
	locked bool
	err    error
}

func (r *Reconciler) settle(ctx context.Context, m *outbox.Message) lookEnd {
	end := lookEnd{change: m.Release()}
	if m.Key != "" && r.Policy.Decide(m.Row, m.Now()).Step == dedupe.Look {
		end.change, end.finding = r.lookNow(ctx, m)
	}
	lost, err := r.Store.Record(context.WithoutCancel(ctx), outbox.Results{Changes: []outbox.Change{end.change}})
	if end.locked = outbox.Locked(err); end.locked {
		end.err = r.Store.DropLease(context.WithoutCancel(ctx), m)
		return end
	}
	end.counts, end.err = end.change.State != "" && err == nil && len(lost) == 0, err
	return end
}

// throttledTries is how often a pass asks again after a 429.
const throttledTries = 3

func (r *Reconciler) lookNow(ctx context.Context, m *outbox.Message) (outbox.Change, senders.LookResult) {
	// A look renews its own lease, but not across the waits between looks.
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go r.keepLease(ctx, m, stop)

	for try := 0; ; try++ {
		change, finding := r.Look(ctx, m, false)
		wait := max(finding.Result.RetryAfter, r.Backoff(try))
		if finding.Result.Outcome != dedupe.Throttled || try == throttledTries || wait > time.Minute || sleep(ctx, wait) != nil {
			return change, finding
		}
	}
}

func (s *Summary) add(c outbox.Change, finding senders.LookResult) {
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
