package senders

import (
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/duration"
)

// Settings says how one destination is served. A Type gives the defaults, and
// the configuration may change them.
type Settings struct {
	dedupe.Traits
	// Timeout bounds one request, whole.
	Timeout time.Duration
	// Concurrency is the most requests in flight per process.
	Concurrency int
	// Rate is requests per second across all processes; 0 is no limit.
	Rate  float64
	Retry Retry
	// KeyWindow is how long the provider can be trusted to remember a key. If it is
	// 0 and the trait WindowFromDoubt is absent, every message is looked up first.
	KeyWindow time.Duration
	// Settle is how long a request may take to show in the provider's lists.
	Settle time.Duration
	// LookFirst, unless 0, asks for a look before every message's first request.
	// That look reaches this far back from the message's creation.
	LookFirst time.Duration
	// Batch is the most messages in one request, for a Batcher. With 0 or 1, no new batch is made.
	Batch int
	// Money is set only for a type with the trait MovesMoney.
	Money Money
}

// Lease is how long a claim lasts before it must be renewed: one request, and the margin.
func (s Settings) Lease(margin time.Duration) time.Duration { return s.Timeout + margin }

// Money is what one process's configuration says about a destination's charges. What
// applies is worked out from all processes' settings, and is in outbox.money_rules.
// A zero field is a setting that is off.
type Money struct {
	// MaxAmount limits one charge, and MaxTotal those of any 24 hours.
	MaxAmount, MaxTotal Limit
	// RepeatWindow is how long a charge makes a like one, under another key, need approval.
	RepeatWindow time.Duration
	// RetryDeclined has the time from the first decline to each retry, in increasing order.
	RetryDeclined []time.Duration
	// WatchDeclined is how long a declined payment is still read.
	WatchDeclined time.Duration
}

// Limit has an amount, in the smallest unit, for each currency in lower case. A
// currency that it does not list is over it. A nil Limit allows everything.
type Limit map[string]int64

// Retry is an exponential backoff with jitter.
type Retry struct {
	Initial, Max, GiveUpAfter time.Duration
}

// DefaultRetry is the backoff of a type that has no reason for another.
var DefaultRetry = Retry{Initial: time.Second, Max: 10 * time.Minute, GiveUpAfter: 3 * duration.Day}

// Delay is the wait after a failure, given how many waits came before it.
func (r Retry) Delay(waits int) time.Duration {
	b := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(r.Initial),
		backoff.WithMaxInterval(r.Max),
		backoff.WithMultiplier(2),
		backoff.WithRandomizationFactor(0.2),
		// Otherwise it stops after 15 minutes.
		backoff.WithMaxElapsedTime(0),
	)
	// The position cannot be set, so it is walked to. 64 doublings pass any maximum.
	for range min(waits, 64) {
		b.NextBackOff()
	}
	return min(b.NextBackOff(), r.Max)
}

// Policy is the settings as the rule sees them.
func (s Settings) Policy() dedupe.Policy {
	return dedupe.Policy{
		Traits: s.Traits, KeyWindow: s.KeyWindow, Settle: s.Settle, GiveUpAfter: s.Retry.GiveUpAfter,
		LookFirst: s.LookFirst > 0,
	}
}
