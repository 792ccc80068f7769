package outbox

import (
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	// renewalsPerLease leaves time for a second try when a renewal fails.
	renewalsPerLease = 3
	// renewalGrace is how long a renewal may run on after its work has ended.
	// Cancelling a statement closes its connection, so that is a last resort.
	renewalGrace = time.Second
)

// KeepMessage renews a message's lease until stop is called, since a look may make any number
// of requests. The returned context ends if the lease is lost. Once stop has returned, no renewal is running.
func (s *Store) KeepMessage(ctx context.Context, m *Message, lease time.Duration) (_ context.Context, stop func()) {
	return renewing(ctx, lease, func(ctx context.Context) (bool, error) { return s.Extend(ctx, m, lease) })
}

// KeepHint is KeepMessage for a hint. The end of its lease shows whose that lease is.
func (s *Store) KeepHint(ctx context.Context, h Hint, lease time.Duration) (_ context.Context, stop func()) {
	return renewing(ctx, lease, func(ctx context.Context) (bool, error) {
		until, err := Query(ctx, s, pgx.RowTo[time.Time], `
			UPDATE outbox.hints SET due_at = now() + $4::interval, leased_until = now() + $4::interval
			WHERE destination = $1 AND event_id = $2 AND leased_until = $3 RETURNING leased_until`, h.Destination, h.ID, h.leasedUntil, lease)
		if err != nil || len(until) == 0 {
			return false, err
		}
		h.leasedUntil = until[0]
		return true, nil
	})
}

func renewing(ctx context.Context, lease time.Duration, renew func(context.Context) (owned bool, _ error)) (_ context.Context, stop func()) {
	leased, end := context.WithCancel(ctx)
	writing, abandon := context.WithCancel(context.WithoutCancel(ctx))
	var renewer sync.WaitGroup
	renewer.Go(func() {
		tick := time.NewTicker(max(lease/renewalsPerLease, time.Millisecond))
		defer tick.Stop()
		for leased.Err() == nil {
			select {
			case <-leased.Done():
			case <-tick.C:
				if owned, err := renew(writing); err == nil && !owned {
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
