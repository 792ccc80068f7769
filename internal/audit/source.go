package audit

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/duration"
	"github.com/outbox-dispatcher/dispatcher/internal/reconcile"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/stripe"
)

const (
	// mostRepeats is how often one request is repeated before the audit ends.
	mostRepeats = 8
	// longestWait bounds the wait before a repeat, whatever Retry-After says.
	longestWait = time.Minute
)

// ErrNothingToAudit means that no destination moves money.
var ErrNothingToAudit = errors.New("there is nothing to audit")

// source reads Stripe through one destination, inside its rate.
type source struct {
	sender       *stripe.Sender
	timeout      time.Duration
	pace         func(context.Context) error
	backoff      func(waits int) time.Duration
	repeatWindow time.Duration
	// requests counts those that were begun, repeats too.
	requests int
}

// sourcesOf returns, by name, the destinations that move money. One that cannot
// be read is an error, because an audit that skipped it would look complete.
func sourcesOf(all []*reconcile.Reconciler) (map[string]*source, error) {
	sources := map[string]*source{}
	for _, r := range all {
		if !r.Settings.MovesMoney {
			continue
		}
		sender, isStripe := r.Provider.(*stripe.Sender)
		if !isStripe {
			return nil, errors.New(r.Destination + " is not a stripe destination, so it cannot be audited")
		}
		s, pace := &source{sender: sender, timeout: r.Settings.Timeout, backoff: r.Settings.Retry.Delay}, r.Pacer()
		s.repeatWindow = r.Settings.Money.RepeatWindow
		s.pace = func(ctx context.Context) error {
			s.requests++
			return pace(ctx)
		}
		sources[r.Destination] = s
	}
	if len(sources) == 0 {
		return nil, ErrNothingToAudit
	}
	return sources, nil
}

// passing reports whether a fault is of a kind that usually goes away.
func (s *source) passing(result senders.Result) bool {
	switch result.Code {
	case senders.CodeTimeout, senders.CodeConnectionLost, senders.CodeUnreadableReply:
		return true
	case senders.CodeConnectFailed:
		// If the very first request cannot connect, the address is more likely wrong.
		return s.requests > 1
	}
	return result.Outcome == dedupe.Throttled || result.Status/100 == 5 ||
		result.Status == http.StatusTooManyRequests || result.Status == http.StatusRequestTimeout
}

// retry waits out a passing fault, and reports whether to repeat the request.
func (s *source) retry(ctx context.Context, failed *stripe.ReadError, repeats int) bool {
	result := failed.Result
	return s.passing(result) && repeats < mostRepeats && duration.Sleep(ctx, min(max(result.RetryAfter, s.backoff(repeats)), longestWait))
}
