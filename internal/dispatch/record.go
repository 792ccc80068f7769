package dispatch

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/duration"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// recordResults writes finished tasks in batches, until results is closed. All destinations
// share a batch. One whose results fail it or slow it is given a keeper, and writes apart.
func (e *Engine) recordResults(ctx context.Context) {
	renewing, stopRenewing := context.WithCancel(ctx)
	var renewer sync.WaitGroup
	renewer.Go(func() { e.renewLeases(renewing) })

	for first := range e.results {
		apart, shared := e.kept.apart(e.gather(first))
		if len(apart) > 0 {
			e.handOver(ctx, apart)
		}
		if !e.tryShared(ctx, shared) {
			e.sortOut(ctx, shared)
		}
	}
	close(e.kept.closing)
	e.kept.writers.Wait()
	stopRenewing()
	renewer.Wait()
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

// tryShared writes a batch with its reports, and returns false if that failed. A slow
// write is left to finish by itself, so that later batches need not wait for it.
func (e *Engine) tryShared(ctx context.Context, batch []*task) bool {
	if len(batch) == 0 {
		return true
	}
	results := resultsOf(batch)
	results.Reports = e.reports(batch)
	var lost []int64
	done := make(chan error, 1)
	go func() {
		var err error
		lost, err = e.Store.Record(ctx, results)
		done <- err
	}()
	written := func(err error) bool {
		if err == nil {
			e.reported(batch)
			e.recorded(ctx, batch, lost)
		}
		return err == nil
	}

	select {
	case err := <-done:
		return written(err)
	case <-time.After(slowWrite(e.LeaseMargin)):
		e.kept.add(batch)
	}
	select {
	case err := <-done:
		return written(err)
	case e.kept.slots <- struct{}{}:
	}
	e.await(ctx, batch, 1)
	e.kept.writers.Go(func() {
		err := <-done
		<-e.kept.slots
		if !written(err) {
			e.handOver(ctx, batch)
		}
		e.await(ctx, batch, -1)
	})
	return true
}

// sortOut deals with a shared batch that failed. It waits for as long as the database is
// away. Then it writes the results whose rows are not locked, and keepers get the rest.
func (e *Engine) sortOut(ctx context.Context, batch []*task) {
	e.kept.add(batch)
	defer e.recordDown.Store(false)
	for ctx.Err() == nil { // If it ends, the tasks stay unrecorded, and Run says so.
		locked, free, err := e.sortByLock(ctx, batch)
		if !outbox.Unreachable(err) {
			e.troubles.end(subject{step: stepRecord}, time.Now())
			if e.handOver(ctx, locked); !e.tryShared(ctx, free) {
				e.handOver(ctx, free)
			}
			return
		}
		e.recordDown.Store(true)
		lasted := e.troubles.fail(Trouble{Step: stepRecord, Messages: len(batch), Err: err}, time.Now())
		duration.Sleep(ctx, growingSleep(lasted, shortestRecordRetry, longestRetry))
	}
}

// sortByLock splits tasks by whether another transaction has locked their rows. On an error, all are free.
func (e *Engine) sortByLock(ctx context.Context, tasks []*task) (locked, free []*task, err error) {
	ids, err := e.Store.LockedAmong(ctx, resultsOf(tasks))
	locked, free = split(tasks, func(t *task) bool { return ids[t.ID] })
	return locked, free, err
}

func split(tasks []*task, test func(*task) bool) (yes, no []*task) {
	for _, t := range tasks {
		if test(t) {
			yes = append(yes, t)
		} else {
			no = append(no, t)
		}
	}
	return yes, no
}

func resultsOf(tasks []*task) (results outbox.Results) {
	for _, t := range tasks {
		if t.change != nil {
			results.Changes = append(results.Changes, *t.change)
		} else {
			results.Deliveries = append(results.Deliveries,
				outbox.Delivery{Message: t.Message, Started: t.started, Duration: t.took, Status: t.result.Status})
		}
	}
	return results
}

func (e *Engine) reports(tasks []*task) []outbox.Report {
	return reporter{disableAfter: e.DisableAfter, delay: senders.Retry.Delay}.reports(tasks)
}

// slowWrite is how long a write may take before other results stop waiting for it. Their
// leases run meanwhile.
func slowWrite(leaseMargin time.Duration) time.Duration {
	return min(max(leaseMargin/slowShare, shortestSlowWrite), longestSlowWrite)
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

// reported lets the claimer act on what the tasks' reports have changed.
func (e *Engine) reported(tasks []*task) {
	changed := false
	e.mu.Lock()
	for _, t := range tasks {
		if t.alarm {
			t.crew.alarms--
			changed = true
		}
	}
	e.mu.Unlock()
	if changed {
		e.wake()
	}
}

// forget ends the engine's concern with results, and lets the claimer act on what they changed.
func (e *Engine) forget(tasks []*task) {
	e.kept.remove(tasks)
	if left := e.unrecorded.Add(-int64(len(tasks))); (left == 0 && e.Drain) || slices.ContainsFunc(tasks, (*task).pressing) {
		e.wake()
	}
}
