package jobs

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// lease keeps an attempt's claim alive. It counts from just before the request
// that last won or renewed the claim, so it never ends later here than in the
// database. From that moment:
//
//   - after 1/4 of its length, it is renewed;
//   - after 3/4 with no renewal, the command is told to stop;
//   - after 9/10, the command is killed, before another run can claim the period.
type lease struct {
	ledger  Ledger
	attempt Attempt
	length  time.Duration
	// stopping is set once the command has been told to stop. Renewals record it,
	// so that a waiting run stays to take over instead of leaving the period to us.
	stopping atomic.Bool

	mu      sync.Mutex
	renewed time.Time
	// takenAt is when a renewal found the period taken over or reopened.
	takenAt time.Time
	failure error
}

func (l *lease) renew(ctx context.Context) error {
	asked := time.Now()
	// A request that hangs on a dead connection must leave time to try another.
	ctx, cancel := context.WithTimeout(ctx, max(l.length/4, time.Second))
	defer cancel()
	err := l.ledger.Extend(ctx, l.attempt, l.length, l.stopping.Load())

	l.mu.Lock()
	defer l.mu.Unlock()
	switch l.failure = err; {
	case err == nil && asked.After(l.renewed):
		l.renewed = asked
	case errors.Is(err, ErrLost) && l.takenAt.IsZero():
		l.takenAt = asked
	}
	return err
}

// keep renews until the returned function is called.
func (l *lease) keep(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		for wait := l.length / 4; ; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(wait):
			}
			switch err := l.renew(ctx); {
			case errors.Is(err, ErrLost):
				return
			case err != nil:
				wait = min(l.length/20, time.Second)
			default:
				wait = l.length / 4
			}
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

// lost is why the command must stop, or nil.
func (l *lease) lost() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case !l.takenAt.IsZero():
		return exitError(ExitTempFail, "the lease was lost: %w", ErrLost)
	case !passed(l.renewed.Add(l.length / 4 * 3)):
		return nil
	case l.failure != nil:
		return exitError(ExitTempFail, "the lease could not be renewed: %w", l.failure)
	}
	return exitError(ExitTempFail, "the lease of %s was not renewed in time; if this machine is slow, lengthen --lease", l.length)
}

// deadline is when the command must be dead.
func (l *lease) deadline() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	end := l.renewed.Add(l.length / 10 * 9)
	// Once the period is taken, another attempt may be running, so allow only a second.
	if soon := l.takenAt.Add(time.Second); !l.takenAt.IsZero() && soon.Before(end) {
		return soon
	}
	return end
}
