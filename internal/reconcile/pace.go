package reconcile

import (
	"context"
	"sync"
	"time"
)

// pacer keeps one look inside the destination's rate, which it shares with
// every process's sends. A long list takes at most half of that rate.
func (r *Reconciler) pacer(prepaid bool) func(context.Context) error {
	var (
		mu   sync.Mutex
		last time.Time
	)
	return func(ctx context.Context) error {
		mu.Lock()
		defer mu.Unlock()
		defer func() { last = time.Now() }()
		if prepaid || r.Rate <= 0 {
			prepaid = false
			return ctx.Err()
		}
		if err := sleep(ctx, time.Until(last.Add(time.Duration(2/r.Rate*float64(time.Second))))); err != nil {
			return err
		}
		wait, err := r.Store.Reserve(ctx, r.Destination, r.Rate)
		if err != nil {
			return err
		}
		return sleep(ctx, wait)
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
