package jobs

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// lease keeps an attempt's claim alive. Its times run from just before the
// request that last won or renewed the claim, so they are never later than the
// database's. In parts of its length: renew at 1/4, give up at 3/4, and have
// the command dead at 9/10.
type lease struct {
	ledger  Ledger
	attempt Attempt
	length  time.Duration
	// stopping keeps a replacement from taking the renewals as a reason to leave.
	stopping atomic.Bool

	mu      sync.Mutex
	renewed time.Time
	// takenAt is when the period was found to be another's.
	takenAt time.Time
	failure error
}

func (l *lease) renew(ctx context.Context) error {
	asked := time.Now()
	// One request on a dead link must leave time for another.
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
	// Another attempt may be at work already.
	if soon := l.takenAt.Add(time.Second); !l.takenAt.IsZero() && soon.Before(end) {
		return soon
	}
	return end
}
