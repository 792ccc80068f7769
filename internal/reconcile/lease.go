package reconcile

import (
	"context"
	"sync"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

const (
	// renewalsPerLease leaves time for a second try when a renewal fails.
	renewalsPerLease = 3
	// renewalGrace is how long a renewal may run on after its look has ended.
	// Cancelling a statement closes its connection, so that is a last resort.
	renewalGrace = time.Second
)

func (r *Reconciler) lease() time.Duration { return r.Settings.Timeout + r.LeaseMargin }

// keepLease renews a message's lease until stop is called, since a look may make
// any number of requests. The returned context ends if the lease is lost.
// Once stop has returned, no renewal is running.
func (r *Reconciler) keepLease(ctx context.Context, m *outbox.Message) (_ context.Context, stop func()) {
	leased, end := context.WithCancel(ctx)
	writing, abandon := context.WithCancel(context.WithoutCancel(ctx))
	var renewer sync.WaitGroup
	renewer.Go(func() {
		tick := time.NewTicker(max(r.lease()/renewalsPerLease, time.Millisecond))
		defer tick.Stop()
		for leased.Err() == nil {
			select {
			case <-leased.Done():
			case <-tick.C:
				if owned, err := r.Store.Extend(writing, m, r.lease()); err == nil && !owned {
					end()
				}
			}
		}
	})
	return leased, func() {
		end()
		defer time.AfterFunc(renewalGrace, abandon).Stop()
		renewer.Wait()
	}
}
