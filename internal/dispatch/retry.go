package dispatch

import (
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// failure is a request that did not settle its message.
type failure struct {
	// next is the message as the rule leaves it.
	next dedupe.Next
	// took is the length of the request, and retryAfter the wait that its reply asked for.
	took, retryAfter time.Duration
	// backoff is the destination's delay for this many failures, with its jitter.
	backoff time.Duration
}

// retryDelay is the backoff, shortened so that the message is next seen no later
// than any of its deadlines. Only the reply's Retry-After can take it past one.
func retryDelay(s *senders.Settings, f failure, now time.Time) time.Duration {
	wait := f.backoff
	if left := s.Retry.GiveUpAfter - f.next.TriedFor - f.took; left > 0 && f.next.Spent {
		wait = min(wait, left)
	}
	if !f.next.SendBefore.IsZero() {
		wait = min(wait, max(f.next.SendBefore.Sub(now), 0))
	}
	// A message in doubt is best settled by a retry while the provider knows its key.
	// Tries come closer together as the window ends, but no closer than the first backoff.
	if left := s.Policy().WindowEnd(f.next.Row).Sub(now); f.next.InDoubt() && left > 0 {
		wait = min(wait, max(left/windowShare, min(s.Retry.Initial, left)))
	}
	return max(wait, f.retryAfter)
}
