// Package reconcile finds out from a provider what became of a message, and
// adopts what it finds or permits one send. It never sends.
package reconcile

import (
	"context"
	"math"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// Provider is the reading half of senders.Provider.
type Provider interface {
	Prepare(key string, payload []byte) (senders.Prepared, error)
	Look(ctx context.Context, query senders.LookRequest) senders.LookResult
}

// Reconciler looks up the messages of one destination.
type Reconciler struct {
	Store       *outbox.Store
	Destination string
	Provider    Provider
	Policy      dedupe.Policy
	// LookBack is how far before a row's creation the list reaches.
	LookBack       time.Duration
	Rate           float64
	Concurrency    int
	Timeout, Lease time.Duration
	// Interval is the first wait between looks at a processing or unknown message.
	Interval time.Duration
	// Backoff is the wait after a failed look, given the waits so far.
	Backoff func(waits int) time.Duration
}

// CodeInvalidPayload is the error_code of a payload that breaks its type's rules.
const CodeInvalidPayload = "invalid_payload"

// Look asks the provider about a leased message, and returns what to record.
// Prepaid means that the claim took a rate slot for the first request.
func (r *Reconciler) Look(ctx context.Context, m *outbox.Message, prepaid bool) (outbox.Change, senders.LookResult) {
	prepared, err := r.Request(m)
	if err != nil {
		return Refuse(m, err), senders.LookResult{Verdict: dedupe.Unavailable}
	}
	started := m.Now()
	finding := r.ask(ctx, m, prepared.Frozen, prepaid)
	if ctx.Err() != nil && finding.Verdict == dedupe.Inconclusive {
		return m.Release(), finding
	}
	ended, result := m.Now(), finding.Result

	// Now errs late and Claimed errs early. An early Listed is the safe one.
	listed := m.Claimed.Add(min(0, ended.Sub(started)-finding.Age))
	next := r.Policy.AfterLook(m.Row, dedupe.LookResult{Verdict: finding.Verdict, Outcome: result.Outcome, Listed: listed, Ended: ended})
	wait := max(r.Backoff(m.Waits), result.RetryAfter)
	if next.When == dedupe.Watch {
		wait = r.WatchDelay(m, next)
	}

	c := m.Change(next, wait)
	c.Entry = &outbox.Entry{
		At: started, Kind: outbox.KindLook, Outcome: finding.Verdict.String(), DurationMS: int(ended.Sub(started).Milliseconds()),
		HTTPStatus: result.Status, ErrorCode: result.Code, Detail: result.Detail, ProviderID: result.ProviderID,
	}
	c.Thaw = next.State.Finished()
	if finding.Verdict == dedupe.Match {
		c.ProviderID = result.ProviderID
	}
	// A charge that was found without being sent from here has no frozen request yet.
	if !m.Frozen && prepared.Charge != nil && (finding.Verdict == dedupe.Match || next.InDoubt()) {
		c.Request, c.Charge = prepared.Frozen, (*outbox.Charge)(prepared.Charge)
	}
	// A look that changes nothing leaves the error that explains the row.
	if next.State != m.State || (next.State == dedupe.StatePending && finding.Verdict == dedupe.Inconclusive) {
		c.Explain(next.Cause, result.Code, result.Detail)
	}
	return c, finding
}

// Request is the message's frozen request, or else the one that its payload makes.
func (r *Reconciler) Request(m *outbox.Message) (senders.Prepared, error) {
	if m.Frozen {
		return senders.Prepared{Frozen: m.Body}, nil
	}
	return r.Provider.Prepare(m.Key, m.Body)
}

// Refuse is the change for a message whose payload makes no request.
func Refuse(m *outbox.Message, fault error) outbox.Change {
	c := m.Change(m.Refuse(), 0)
	c.Explain("", CodeInvalidPayload, senders.Clean(fault.Error(), 500))
	return c
}

// WatchDelay is the wait before the next look at a processing or unknown
// message. It grows, because providers budget reads.
func (r *Reconciler) WatchDelay(m *outbox.Message, next dedupe.Next) time.Duration {
	const growth, longest = 1.5, 360
	if next.State != m.State {
		return r.Interval
	}
	return time.Duration(float64(r.Interval) * min(math.Pow(growth, float64(m.Waits)), longest))
}

func (r *Reconciler) ask(ctx context.Context, m *outbox.Message, frozen []byte, prepaid bool) senders.LookResult {
	if r.Policy.FinalAtOnce && m.Caution == dedupe.LateReply && m.ProviderID != "" {
		// An email has no status to fetch: the id that was heard is the proof.
		return senders.LookResult{Verdict: dedupe.Match, Result: senders.Result{Outcome: dedupe.Sent, ProviderID: m.ProviderID}}
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go r.keepLease(ctx, m, stop)

	query := senders.LookRequest{Key: m.Key, Frozen: frozen, Since: m.DoubtSince, Timeout: r.Timeout, Pace: r.pacer(prepaid)}
	if !r.Policy.WindowFromDoubt || r.Policy.LookFirst {
		query.Since = m.CreatedAt.Add(-r.LookBack)
	}
	// Only a list can show that a key was paid twice, so an unknown is listed.
	if m.State == dedupe.StateProcessing {
		query.ProviderID = m.ProviderID
	}
	return r.Provider.Look(ctx, query)
}

// keepLease renews the lease for as long as a list takes.
func (r *Reconciler) keepLease(ctx context.Context, m *outbox.Message, lost func()) {
	tick := time.NewTicker(max(r.Lease/3, time.Millisecond))
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
			// Cancelling a query would cost its connection.
			if held, err := r.Store.Extend(context.WithoutCancel(ctx), m, r.Lease); err == nil && !held {
				lost()
			}
		}
	}
}
