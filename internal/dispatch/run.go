package dispatch

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/duration"
)

// phases are the contexts that a task runs under.
type phases struct {
	// working ends when a shutdown begins: no task starts, and looks are dropped.
	working context.Context
	// sending ends later, when the requests in flight have had their time.
	sending context.Context
}

// Run delivers until the context ends or, with Drain, until the work does. Then it
// stops in this order, and leaves no goroutine behind:
//
//  1. The claimer stops. A claim under way has claimGrace to finish.
//  2. Tasks that have not started are given back.
//  3. Requests in flight finish. ShutdownTimeout, or closing hurry, cuts them short.
//  4. The last results are written, within recordGrace. Any that the database still
//     will not have are lost, as in a crash.
func (e *Engine) Run(ctx context.Context, hurry <-chan struct{}) error {
	working, stopWorking := context.WithCancel(ctx)
	claiming, stopClaiming := context.WithCancel(context.WithoutCancel(ctx))
	sending, stopSending := context.WithCancel(context.WithoutCancel(ctx))
	recording, stopRecording := context.WithCancel(context.WithoutCancel(ctx))

	var writers sync.WaitGroup
	writers.Go(func() { e.beginAttempts(sending) })
	writers.Go(func() { e.recordResults(recording) })

	// The deadlines have goroutines of their own, because a silent database can
	// block any of the steps below until its deadline passes.
	var deadlines sync.WaitGroup
	deadlines.Go(func() {
		<-working.Done()
		duration.Sleep(claiming, claimGrace)
		stopClaiming()
	})
	deadlines.Go(func() {
		<-working.Done()
		if ctx.Err() != nil {
			e.Log.Info("stopping: finishing the requests in flight", "timeout", e.ShutdownTimeout)
		}
		select {
		case <-sending.Done():
		case <-hurry:
		case <-time.After(e.ShutdownTimeout):
		}
		stopSending()
		duration.Sleep(recording, recordGrace)
		stopRecording()
	})

	err := e.claimLoop(claiming, phases{working, sending})
	stopWorking()
	stopClaiming()
	e.releaseWaiting()
	e.active.Wait()
	stopSending()
	close(e.attempts)
	close(e.results)
	writers.Wait()
	stopRecording()
	deadlines.Wait()

	if left := e.unrecorded.Load(); left > 0 {
		e.Log.Warn("stopped with results unrecorded; those messages are taken up again when their leases end", "messages", left)
		if e.Drain {
			err = errors.Join(err, errors.New("some results could not be recorded"))
		}
	}
	return err
}
