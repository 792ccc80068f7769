package dispatch

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// recordResults writes finished tasks in batches, until results is closed.
func (e *Engine) recordResults(ctx context.Context) {
	// A batch that the database refuses gets a goroutine of its own, so that it delays
	// no other. Those goroutines take turns, so that they use one connection at most.
	var aside sync.WaitGroup
	var turn sync.Mutex
	defer aside.Wait()

	for first := range e.results {
		batch := e.gather(first)
		if err := e.record(ctx, batch); err != nil {
			aside.Go(func() { e.isolate(ctx, &turn, batch, err) })
		}
	}
}

// gather collects the results that are ready. It lingers for more, unless one of
// them is pressing.
func (e *Engine) gather(first *task) []*task {
	batch, hurry := []*task{first}, first.pressing()
	timer := time.NewTimer(linger)
	defer timer.Stop()
	for len(batch) < maxBatch && (!hurry || len(e.results) > 0) {
		select {
		case t, open := <-e.results:
			if !open {
				return batch
			}
			batch, hurry = append(batch, t), hurry || t.pressing()
		case <-timer.C:
			hurry = true
		}
	}
	return batch
}

// record writes a batch, waiting for as long as the database is away. It returns
// an error only when the database refuses the batch.
func (e *Engine) record(ctx context.Context, batch []*task) error {
	reports := reporter{disableAfter: e.DisableAfter, delay: senders.Retry.Delay}.reports(batch)
	results := outbox.Results{Changes: []outbox.Change{}, Reports: reports}
	for _, t := range batch {
		if t.change != nil {
			results.Changes = append(results.Changes, *t.change)
		} else {
			results.Deliveries = append(results.Deliveries,
				outbox.Delivery{Message: t.Message, Started: t.started, Duration: t.took, Status: t.result.Status})
		}
	}

	var lost []int64
	var refusal error
	for {
		lost, refusal = e.Store.Record(ctx, results)
		if ctx.Err() != nil && refusal != nil {
			return nil // The tasks stay unrecorded, and Run says so.
		}
		e.recordDown.Store(outbox.Unreachable(refusal))
		if !outbox.Unreachable(refusal) {
			e.troubles.end(subject{step: stepRecord}, time.Now())
			break
		}
		lasted := e.troubles.fail(Trouble{Step: stepRecord, Messages: len(batch), Err: refusal}, time.Now())
		sleep(ctx, growingSleep(lasted, shortestRecordRetry, longestRetry))
	}
	if refusal == nil {
		e.recorded(ctx, batch, lost)
	}
	return refusal
}

// isolate writes what it can of a refused batch. The usual cause is a row that an
// application has locked. It halves the batch until the results at fault stand alone,
// and tries those less and less often, until their leases are over.
func (e *Engine) isolate(ctx context.Context, turn *sync.Mutex, batch []*task, err error) {
	began := time.Now()
	for refused := [][]*task{batch}; len(refused) > 0 && ctx.Err() == nil; {
		part := refused[0]
		refused = refused[1:]
		halves := [][]*task{part[:len(part)/2], part[len(part)/2:]}
		if len(part) == 1 {
			if senders.Passed(part[0].leaseEnd) && time.Since(began) > leastRefusedTime {
				e.Log.Error("cannot record a result; the message will be taken up again",
					"destination", part[0].Destination, "key", part[0].Key, "error", err)
				e.forget(part)
				continue
			}
			halves = halves[1:]
			// The refused results share one sleep, so each is tried as often as if it were alone.
			sleep(ctx, growingSleep(time.Since(began), shortestRecordRetry, longestRetry)/time.Duration(1+len(refused)))
		}
		for _, half := range halves {
			turn.Lock()
			again := e.record(ctx, half)
			turn.Unlock()
			if again != nil {
				refused, err = append(refused, half), again
			}
		}
	}
}

// recorded tells the observer and the log about a batch that has been written.
func (e *Engine) recorded(ctx context.Context, batch []*task, lost []int64) {
	for _, t := range batch {
		state := dedupe.StateSent
		if t.change != nil {
			state = t.change.State
		}
		if slices.Contains(lost, t.ID) {
			if t.health != unused {
				e.Log.Warn("a result came after its lease had ended, and is kept only as evidence", "destination", t.Destination, "key", t.Key)
			}
			continue
		}
		if state != "" && state != t.State {
			e.Observer.Settled(t.crew.dest.Name, state, t.Now().Sub(t.FirstDue()))
		}
		e.logChange(ctx, t)
	}
	e.forget(batch)
}

func (e *Engine) logChange(ctx context.Context, t *task) {
	c := t.change
	if c == nil || c.ErrorCode == nil || *c.ErrorCode == "" {
		return
	}
	// Every failed attempt is in outbox.attempts, so the log can be quiet. It warns of
	// what needs a person, and notes a message's first failure and its last.
	level := slog.LevelDebug
	switch {
	case c.State == dedupe.StateUnknown || c.State == dedupe.StateFailed || t.health == unavailable:
		level = slog.LevelWarn
	case c.State != dedupe.StatePending || t.Waits == 0:
		level = slog.LevelInfo
	}
	e.Log.Log(ctx, level, "not delivered", "destination", t.Destination, "key", t.Key,
		"state", c.State, "error_code", *c.ErrorCode, "error", c.LastError)
}

// forget ends the engine's concern with tasks, and lets the claimer act on what they changed.
func (e *Engine) forget(tasks []*task) {
	changed := false
	e.mu.Lock()
	for _, t := range tasks {
		if t.alarm {
			t.crew.alarms--
		}
		changed = changed || t.pressing()
	}
	e.mu.Unlock()
	if left := e.unrecorded.Add(-int64(len(tasks))); changed || (left == 0 && e.Drain) {
		e.wake()
	}
}
