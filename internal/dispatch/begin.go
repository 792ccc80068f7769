package dispatch

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

// errNotBegun stands in for the database's error, since beginning an attempt skips a locked row silently.
var errNotBegun = errors.New("another transaction has locked the message's row, or its lease ran out first")

// errTurnedBack means that the database has ended the lease itself, as it does for a charge over a limit.
var errTurnedBack = errors.New("the message may not be sent now")

// beginAttempts commits the attempts that workers wait for, until attempts is closed. Each
// destination has its own commits, so that a slow trigger on its rows delays no other's.
func (e *Engine) beginAttempts(ctx context.Context) {
	var committers sync.WaitGroup
	lines := map[string]chan *attempt{}
	for _, d := range e.Destinations {
		if !d.Settings.MayRepeat {
			// Each worker waits for one attempt at most, so a send on this channel never blocks.
			line := make(chan *attempt, d.Settings.Concurrency)
			lines[d.Name] = line
			committers.Go(func() { e.beginInBatches(ctx, line) })
		}
	}
	for a := range e.attempts {
		lines[a.Message.Destination] <- a
	}
	for _, line := range lines {
		close(line)
	}
	committers.Wait()
}

// beginInBatches lets all of a destination's workers that are waiting share one commit.
func (e *Engine) beginInBatches(ctx context.Context, line <-chan *attempt) {
	for first := range line {
		batch, bytes := []*attempt{first}, len(first.Request)
		for len(line) > 0 && len(batch) < maxBatch && bytes < maxAttemptBytes {
			next := <-line
			batch, bytes = append(batch, next), bytes+len(next.Request)
		}
		e.beginBatch(ctx, batch)
	}
}

func (e *Engine) beginBatch(ctx context.Context, batch []*attempt) {
	attempts := make([]outbox.Attempt, len(batch))
	for i, a := range batch {
		attempts[i] = a.Attempt
	}
	ids, err := e.Store.BeginAttempts(ctx, attempts)
	if err != nil && len(batch) > 1 && !outbox.Unreachable(err) {
		// The database refused some row. Halving finds it, and lets the others go.
		e.beginBatch(ctx, batch[:len(batch)/2])
		e.beginBatch(ctx, batch[len(batch)/2:])
		return
	}
	var left []*attempt
	for _, a := range batch {
		a.err = err
		if err == nil && slices.Contains(ids, a.Message.ID) {
			e.endWait(a, true)
		} else {
			left = append(left, a)
		}
	}
	if err == nil && len(left) > 0 {
		e.markTurnedBack(ctx, left)
	}
	for _, a := range left {
		e.endWait(a, false)
	}
}

func (e *Engine) endWait(a *attempt, begun bool) {
	if begun || errors.Is(a.err, errTurnedBack) {
		e.troubles.endFor(subject{stepBegin, a.Message.Destination}, a.Message.ID, time.Now())
	}
	a.begun <- begun
}

// markTurnedBack tells the attempts that a rule has stopped from those that met a fault.
func (e *Engine) markTurnedBack(ctx context.Context, left []*attempt) {
	messages := make([]*outbox.Message, len(left))
	for i, a := range left {
		messages[i] = a.Message
	}
	// After an error they all count as faults, which costs only a line in the log.
	turned, _ := e.Store.TurnedBack(ctx, messages)
	for _, t := range turned {
		a := left[slices.IndexFunc(messages, func(m *outbox.Message) bool { return m.ID == t.ID })]
		a.err = errTurnedBack
		if t.Reason != "" {
			e.Log.Warn("a charge needs approval", "destination", a.Message.Destination, "key", a.Message.Key, "reason", t.Reason)
		}
	}
}

// notBegun ends a task whose attempt is not known to have begun, and so made no request.
func (e *Engine) notBegun(t *task, err error) {
	if outbox.Unreachable(err) {
		// The commit may have happened, with only its answer lost.
		t.withdraw()
	} else {
		t.giveBack()
	}
	if err == nil {
		err = errNotBegun
	}
	if !errors.Is(err, context.Canceled) && !errors.Is(err, errTurnedBack) {
		t.change.DueAt = t.Now().Add(e.troubles.failFor(subject{stepBegin, t.Destination}, t.ID, t.Key, err, time.Now()))
	}
}
