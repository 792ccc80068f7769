package reconcile

import (
	"context"
	"sync"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/duration"
)

// readSpacing is how many slots of the rate lie between one reader's requests,
// so that a long list leaves half of the rate for sending.
const readSpacing = 2

// Pacer returns a function for one reader of the provider, such as an audit, to
// call before each request. It waits for a slot of the destination's rate, which
// the reader shares with every process's sends.
func (r *Reconciler) Pacer() func(context.Context) error { return r.pacer(false) }

// pacer is Pacer, but if prepaid its first request has a slot already.
func (r *Reconciler) pacer(prepaid bool) func(context.Context) error {
	var (
		rate = r.Settings.Rate
		mu   sync.Mutex
		last time.Time
	)
	return func(ctx context.Context) error {
		mu.Lock()
		defer mu.Unlock()
		defer func() { last = time.Now() }()
		if prepaid || rate <= 0 {
			prepaid = false
			return ctx.Err()
		}
		if !duration.Sleep(ctx, time.Until(last.Add(time.Duration(readSpacing/rate*float64(time.Second))))) {
			return ctx.Err()
		}
		wait, err := r.Store.Reserve(ctx, r.Destination, rate)
		if err != nil {
			return err
		}
		duration.Sleep(ctx, wait)
		return ctx.Err()
	}
}
