package dispatch

import (
	"context"
	"time"
)

// cancelRemoved cancels a batch of the messages that a removed endpoint has left. Claims
// name the endpoint again while it has more. This is no part of the claim, because
// cancelling fires the application's triggers, which may be slow or raise.
func (e *Engine) cancelRemoved(ctx context.Context, endpoint string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.cancelling[endpoint] {
		return
	}
	e.cancelling[endpoint] = true
	e.active.Go(func() {
		var err error
		for most := maxBatch; most > 0; most /= cancelShrink {
			if err = e.kept.aside(ctx, func() error { return e.Store.CancelRemoved(ctx, endpoint, most) }); err == nil {
				break
			}
		}
		if about := (subject{stepCancel, endpoint}); err == nil {
			e.troubles.endFor(about, noMessage, time.Now())
		} else if ctx.Err() == nil {
			e.troubles.failFor(about, noMessage, "", err, time.Now())
		}
		e.mu.Lock()
		delete(e.cancelling, endpoint)
		e.mu.Unlock()
	})
}
