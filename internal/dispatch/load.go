package dispatch

import (
	"context"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

// load reads the tasks' rows and starts them, or else gives them back.
func (e *Engine) load(ctx context.Context, p phases, tasks []*task) {
	if len(tasks) == 0 {
		return
	}
	err := e.Store.Load(ctx, messagesOf(tasks))
	now := time.Now()
	switch {
	case err == nil:
		e.troubles.endFor(subject{step: stepRead}, noMessage, now)
		for _, t := range tasks {
			e.troubles.endFor(subject{stepRead, t.Destination}, t.ID, now)
		}
		e.start(p, tasks)
	case ctx.Err() != nil:
		e.release(tasks)
	case !aboutSomeRow(err):
		e.troubles.failFor(subject{step: stepRead}, noMessage, "", err, now)
		e.release(tasks)
	case len(tasks) > 1:
		// Halving finds the row that the database refuses, and lets the others go.
		e.load(ctx, p, tasks[:len(tasks)/2])
		e.load(ctx, p, tasks[len(tasks)/2:])
	default:
		t := tasks[0]
		t.giveBack()
		t.change.DueAt = t.Now().Add(e.troubles.failFor(subject{stepRead, t.Destination}, t.ID, t.Key, err, now))
		e.dismiss(tasks)
	}
}

func messagesOf(tasks []*task) []*outbox.Message {
	messages := make([]*outbox.Message, len(tasks))
	for i, t := range tasks {
		messages[i] = t.Message
	}
	return messages
}
