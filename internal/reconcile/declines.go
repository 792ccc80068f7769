package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// declinesAtOnce is how many declined charges are taken, and read, together.
const declinesAtOnce = 8

// passDeclines reads every watched charge now, whatever its schedule, and adds those reads to a summary.
func (r *Reconciler) passDeclines(ctx context.Context, sum *Summary) error {
	if r.Settings.Money.WatchDeclined == 0 {
		return nil
	}
	if err := cmp.Or(r.Store.AdoptDeclines(ctx, r.Destination), r.Store.ReadDeclinesNow(ctx, r.Destination)); err != nil {
		return err
	}
	states := map[senders.PaymentStatus]dedupe.State{senders.PaymentPaid: dedupe.StateSent, senders.PaymentProcessing: dedupe.StateProcessing}
	var mu sync.Mutex
	err := r.WatchDeclined(ctx, func(look senders.LookResult) {
		mu.Lock()
		defer mu.Unlock()
		seen := cmp.Or(look.Result.Sighting, &senders.Sighting{})
		sum.add(outbox.Change{State: cmp.Or(states[seen.Status], dedupe.StateDeclined)}, look)
	})
	if errors.Is(err, errUnread) {
		return nil // The summary has it.
	}
	return err
}

var errUnread = errors.New("cannot read a declined charge")

// ErrOutage is a read that failed because the provider is down or busy, which passes by itself.
var ErrOutage = fmt.Errorf("%w for now", errUnread)

// WatchDeclined reads the declined charges that are due for it, and moves the row of each that
// its customer has paid since. It leaves half of the destination's rate for sending.
// It calls read for each look, from several goroutines.
func (r *Reconciler) WatchDeclined(ctx context.Context, read func(senders.LookResult)) error {
	payments, ok := r.Provider.(senders.Payments)
	if !ok {
		return nil
	}
	pace := r.Pacer()
	for {
		batch, err := r.Store.TakeDeclines(ctx, r.Destination, r.Interval, declinesAtOnce)
		if err != nil {
			return err
		}
		var reads errgroup.Group
		for _, d := range batch {
			reads.Go(func() error {
				req := senders.SightRequest{Payment: d.Payment, Timeout: r.Settings.Timeout, Pace: pace}
				look := payments.Sight(ctx, req)
				read(look)
				return r.follow(ctx, d, look)
			})
		}
		if err := reads.Wait(); err != nil || len(batch) < declinesAtOnce {
			return err
		}
	}
}

// follow records one read. Its error ends the round, so it is for a fault that other reads would meet too.
func (r *Reconciler) follow(ctx context.Context, d outbox.Decline, look senders.LookResult) (err error) {
	switch result := look.Result; {
	case result.Sighting != nil:
		err = r.Store.FollowPayment(ctx, d.ID, *result.Sighting)
	case look.Verdict == dedupe.Inconclusive && !aboutOneCharge(result):
		cause := errUnread
		if result.Status == 0 || result.Status == http.StatusTooManyRequests || result.Status >= http.StatusInternalServerError {
			cause = ErrOutage
		}
		err = fmt.Errorf("%w, %s: %s: %s", cause, d.Key, result.Code, result.Detail)
	}
	if err == nil {
		return nil
	}
	again := r.Store.ReadDeclineAgain(context.WithoutCancel(ctx), d.ID, max(r.Interval, look.Result.RetryAfter))
	if outbox.Locked(err) {
		return again
	}
	return errors.Join(err, again)
}

// aboutOneCharge reports whether a read failed because the provider does not know this charge's
// ids. Reading it again sooner would not help, and must not keep the others from their turns.
func aboutOneCharge(r senders.Result) bool {
	return r.Status == http.StatusNotFound || r.Status == http.StatusBadRequest
}
