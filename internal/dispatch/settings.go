package dispatch

import (
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
)

// Settings says how one destination is served. Every field is filled in: the
// configuration loader applies the defaults.
type Settings struct {
	// Timeout bounds one request, whole.
	Timeout time.Duration
	// Concurrency is the most requests in flight per process.
	Concurrency int
	// Rate is requests per second across all processes; 0 is no limit.
	Rate  float64
	Retry Retry
	// KeyWindow and Settle apply to emails and charges.
	KeyWindow, Settle time.Duration
	// HoldOnNoMatch and LookFirst apply to charges.
	HoldOnNoMatch bool
	LookFirst     time.Duration
}

// Retry is an exponential backoff with jitter.
type Retry struct {
	Initial, Max, GiveUpAfter time.Duration
}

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
func (s Settings) Policy(kind dedupe.Kind) dedupe.Policy {
	return dedupe.Policy{
		Kind: kind, KeyWindow: s.KeyWindow, Settle: s.Settle, GiveUpAfter: s.Retry.GiveUpAfter,
		LookFirst: s.LookFirst > 0, HoldOnNoMatch: s.HoldOnNoMatch,
	}
}
