package reconcile

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// A person waits for a pass, so it repeats a throttled look only a few times,
// and not at all if that would take a long wait.
const (
	throttledRetries     = 3
	longestThrottledWait = time.Minute
)

var errThrottled = errors.New("the provider throttled the look")

// lookPatiently looks again while the provider answers 429, and returns the last look.
func (r *Reconciler) lookPatiently(ctx context.Context, m *outbox.Message) (change outbox.Change, look senders.LookResult) {
	// Each look renews the lease while it runs. This covers the waits between them.
	ctx, stopRenewing := r.Store.KeepMessage(ctx, m, r.lease())
	defer stopRenewing()

	waits := &throttledWaits{retry: r.Settings.Retry}
	// The error adds nothing: a look that stayed throttled says so in its result.
	_ = backoff.Retry(func() error {
		if change, look = r.Look(ctx, m, false); look.Result.Outcome != dedupe.Throttled {
			return nil
		}
		waits.retryAfter = look.Result.RetryAfter
		return errThrottled
	}, backoff.WithContext(backoff.WithMaxRetries(waits, throttledRetries), ctx))
	return change, look
}

// throttledWaits is the destination's backoff, or the last Retry-After if that is longer.
type throttledWaits struct {
	retry      senders.Retry
	retryAfter time.Duration
	taken      int
}

func (w *throttledWaits) Reset() { w.taken = 0 }

func (w *throttledWaits) NextBackOff() time.Duration {
	wait := max(w.retryAfter, w.retry.Delay(w.taken))
	if w.taken++; wait > longestThrottledWait {
		return backoff.Stop
	}
	return wait
}
