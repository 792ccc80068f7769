package reconcile

import (
	"cmp"
	"context"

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
	// Locked messages were skipped, because another transaction has locked their rows.
	Locked int `json:"locked"`
	// Errors counts the looks that proved nothing. LastError explains one.
	Errors    int    `json:"errors"`
	LastError string `json:"last_error,omitempty"`
}

// refillShare makes a pass lease in batches: it waits until one in this many of
// its looks has ended.
const refillShare = 4

// Pass looks at every overdue, processing, unknown and watched declined message now, whatever its
// schedule, and calls progress as looks end. It stops early if the destination
// refuses its API key.
//
// Messages are leased only for looks that start at once, and more as those end,
// so that a slow look neither delays the others nor leaves the rate unused.
func (r *Reconciler) Pass(ctx context.Context, progress func(Summary)) (Summary, error) {
	var (
		sum     = Summary{Destination: r.Destination}
		ended   = make(chan lookEnd)
		refill  = max(r.Settings.Concurrency/refillShare, 1)
		running int
		after   int64
		failure error
	)
	for more := true; more || running > 0; {
		if free := r.Settings.Concurrency - running; more && free >= refill {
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
		if end.recorded {
			sum.add(end.change, end.look)
			progress(sum)
		}
		failure = cmp.Or(failure, end.err, ctx.Err())
		more = more && failure == nil && end.look.Result.Outcome != dedupe.Held
	}
	if failure == nil {
		failure = r.passDeclines(ctx, &sum)
	}
	return sum, failure
}

func (r *Reconciler) leaseAfter(ctx context.Context, after int64, limit int) ([]*outbox.Message, error) {
	batch, err := r.Store.LeaseOverdue(ctx, r.Destination, r.Settings.Policy(), r.lease(), after, limit)
	if err != nil || len(batch) == 0 {
		return nil, err
	}
	// An interrupted pass loads them too, so that settle gives their leases back.
	if err := r.Store.Load(context.WithoutCancel(ctx), batch); err != nil {
		return nil, err
	}
	return batch, nil
}

// lookEnd is how one leased message came out.
type lookEnd struct {
	change outbox.Change
	look   senders.LookResult
	// recorded means that there was a look, and that its result was written.
	recorded bool
	locked   bool
	err      error
}

// settle looks at a leased message if the rule asks for a look, and ends its lease.
func (r *Reconciler) settle(ctx context.Context, m *outbox.Message) lookEnd {
	end := lookEnd{change: m.Release()}
	r.NoteFollowUp(m)
	if m.Key != "" && r.Settings.Policy().Decide(m.Row, m.Now()).Step == dedupe.Look {
		end.change, end.look = r.lookPatiently(ctx, m)
	}
	lost, err := r.Store.Record(context.WithoutCancel(ctx), outbox.Results{Changes: []outbox.Change{end.change}})
	if end.locked = outbox.Locked(err); end.locked {
		end.err = r.Store.DropLease(context.WithoutCancel(ctx), m)
		return end
	}
	end.recorded, end.err = end.change.State != "" && err == nil && len(lost) == 0, err
	return end
}

func (s *Summary) add(c outbox.Change, look senders.LookResult) {
	s.Looked++
	if look.Verdict == dedupe.Inconclusive {
		s.Errors++
		s.LastError = look.Result.Detail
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
		} else if look.Verdict == dedupe.NoMatch {
			s.Waiting++
		}
	}
}
