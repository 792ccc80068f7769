package reconcile

import (
	"context"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

const (
	// oldestList bounds the age of a list that the looks at many messages share.
	oldestList = time.Hour
	// oldestEarlyList does so before settle has passed, when a list can only find a message or put its look off.
	oldestEarlyList = time.Minute
)

// allowForBatches fits a look to a message that went in a batch, or may have, and tells the message's Row what the rule needs of that.
func (r *Reconciler) allowForBatches(ctx context.Context, m *outbox.Message, req *senders.LookRequest) error {
	if _, batches := r.Provider.(senders.Batcher); !batches {
		return nil
	}
	batch, err := r.Store.BatchStanding(ctx, m, req.Credential.Fingerprint)
	if err != nil {
		return err
	}
	lastRequest := m.DoubtUntil
	switch {
	case !m.RestoredAt.IsZero():
		// As far back as the message's own key would have kept it from repeating.
		lastRequest, req.Since = m.RestoredAt, m.RestoredAt.Add(-r.Settings.KeyWindow)
	case batch.Key == "" && m.Caution != dedupe.BatchForgotten:
		return nil
	}
	// Any list that was begun once the last request had settled proves as much as a new one.
	req.MaxAge = oldestEarlyList
	if settledFor := m.Claimed.Sub(lastRequest.Add(r.Settings.Settle)); settledFor >= 0 {
		req.MaxAge = min(settledFor+time.Nanosecond, oldestList)
	}
	return nil
}
