package dispatch

import (
	"context"
	"slices"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

// intent is a worker's wait for its intent to be committed.
type intent struct {
	outbox.Attempt
	committed chan bool
	err       error
}

// intend reports whether the intent is known to be committed under the lease.
func (e *Engine) intend(in outbox.Attempt) (bool, error) {
	wait := &intent{Attempt: in, committed: make(chan bool, 1)}
	e.intents <- wait
	committed := <-wait.committed
	return committed, wait.err
}

// commitIntents lets the workers that are waiting share one commit.
func (e *Engine) commitIntents(ctx context.Context) {
	for first := range e.intents {
		batch, bytes := []*intent{first}, len(first.Request)
		for len(e.intents) > 0 && len(batch) < maxBatch && bytes < 1<<20 {
			next := <-e.intents
			batch, bytes = append(batch, next), bytes+len(next.Request)
		}
		e.commitIntentBatch(ctx, batch)
	}
}

func (e *Engine) commitIntentBatch(ctx context.Context, batch []*intent) {
	intents := make([]outbox.Attempt, len(batch))
	for i, in := range batch {
		intents[i] = in.Attempt
	}
	ids, err := e.Store.BeginAttempts(ctx, intents)
	if err != nil && len(batch) > 1 && !outbox.Unreachable(err) {
		// One row must not keep back the rest.
		e.commitIntentBatch(ctx, batch[:len(batch)/2])
		e.commitIntentBatch(ctx, batch[len(batch)/2:])
		return
	}
	if err != nil && ctx.Err() == nil {
		e.Log.Warn("cannot commit the intent to send, so nothing was sent", "messages", len(batch), "error", err)
	}
	for _, in := range batch {
		in.err = err
		in.committed <- err == nil && slices.Contains(ids, in.Message.ID)
	}
}
