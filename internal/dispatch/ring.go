package dispatch

import (
	"context"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

// Listening says whether the caller calls Ring for nearly every new message. If so, the engine polls less.
func (e *Engine) Listening(listening bool) { e.listening.Store(listening) }

// Ring tells the engine that a producer has rung. If the claimer is asleep and a short claim
// will do, it makes that through the listener. Otherwise it wakes the claimer. An error is the listener's.
func (e *Engine) Ring(l *outbox.Listener) error {
	if !e.claimer.TryLock() {
		e.wake()
		return nil
	}
	defer e.claimer.Unlock()
	return e.claimShort(l)
}

// answerRing stands in for one turn of claimLoop, and so sets the timer for its next.
func (e *Engine) answerRing(ctx context.Context, p phases, l *outbox.Listener, timer *time.Timer) (err error) {
	last := poll{began: time.Now(), short: true, more: true}
	if !e.pace.allowsShort(last.began) || p.working.Err() != nil {
		e.wake()
		return nil
	}
	if w, plan, wanted, _ := e.findRoom(); wanted { // The full claim reports any error.
		last.claimed, last.more, err = l.ClaimNew(ctx, plan)
		e.roomy.Store(w.roomyAfter(last.claimed, e.MaxInFlight))
		e.start(p, e.admit(last.claimed))
	}
	var wait time.Duration
	last.more, last.rung = last.more || err != nil, e.roomy.Load()
	e.pace, wait = e.pace.after(last, time.Now())
	timer.Reset(wait)
	return err
}
