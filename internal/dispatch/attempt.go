package dispatch

import (
	"context"
	"slices"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

// beginAndSend sends a message that must not repeat. The attempt is committed before
// the request is made, so whoever takes the message after a crash finds it in doubt.
func (e *Engine) beginAndSend(p phases, t *task, notAfter time.Time) {
	prepared, err := t.Request(t.crew.dest.Provider)
	if err != nil {
		t.skip(t.RefusePayload(err))
		return
	}
	t.Body = nil // The request replaces it, and either can be 10 MiB.
	a := outbox.Attempt{Message: t.Message, Charge: (*outbox.Charge)(prepared.Charge)}
	if !t.Frozen {
		a.Request = prepared.Frozen
	}
	started := t.Now()
	switch begun, err := e.beginAttempt(a); {
	case begun:
		t.Attempts++
		e.send(p, t, started, prepared.Frozen, notAfter)
	case outbox.Unreachable(err):
		// The commit may have happened, with only its answer lost.
		t.withdraw()
	default:
		// Nothing was written. An application may have locked the row, so wait a little.
		t.giveBack()
		t.change.DueAt = t.Now().Add(min(t.settings().Retry.Initial, longestLockedWait))
	}
}

// attempt is a worker's wait for the commit that begins its attempt.
type attempt struct {
	outbox.Attempt
	begun chan bool
	err   error
}

// beginAttempt reports whether the attempt is known to be committed under the lease.
func (e *Engine) beginAttempt(a outbox.Attempt) (bool, error) {
	wait := &attempt{Attempt: a, begun: make(chan bool, 1)}
	e.attempts <- wait
	begun := <-wait.begun
	return begun, wait.err
}

// commitAttempts lets all the workers that are waiting share one commit.
func (e *Engine) commitAttempts(ctx context.Context) {
	for first := range e.attempts {
		batch, bytes := []*attempt{first}, len(first.Request)
		for len(e.attempts) > 0 && len(batch) < maxBatch && bytes < maxAttemptBytes {
			next := <-e.attempts
			batch, bytes = append(batch, next), bytes+len(next.Request)
		}
		e.commitAttemptBatch(ctx, batch)
	}
}

func (e *Engine) commitAttemptBatch(ctx context.Context, batch []*attempt) {
	attempts := make([]outbox.Attempt, len(batch))
	for i, a := range batch {
		attempts[i] = a.Attempt
	}
	ids, err := e.Store.BeginAttempts(ctx, attempts)
	if err != nil && len(batch) > 1 && !outbox.Unreachable(err) {
		// The database refused some row. Halving finds it, and lets the others go.
		e.commitAttemptBatch(ctx, batch[:len(batch)/2])
		e.commitAttemptBatch(ctx, batch[len(batch)/2:])
		return
	}
	if err != nil && ctx.Err() == nil {
		e.Log.Warn("cannot begin the attempt, so nothing was sent", "messages", len(batch), "error", err)
	}
	for _, a := range batch {
		a.err = err
		a.begun <- err == nil && slices.Contains(ids, a.Message.ID)
	}
}
