package dispatch

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

const (
	maxBatch = 1000
	// maxUnrecorded is how far sending may run ahead of recording.
	maxUnrecorded = 4000
	// linger lets delivered webhooks share a commit. Nothing waits on those.
	linger = 25 * time.Millisecond
	// recordRetry is the pause before a failed write is tried again.
	recordRetry = 100 * time.Millisecond
)

func (e *Engine) recordError() error {
	if e.recordDown.Load() {
		return errors.New("waiting until earlier results are recorded")
	}
	return nil
}

func (e *Engine) recordResults(ctx context.Context) {
	// Batches that the database refuses are sorted out one at a time, aside, so
	// that they delay no others.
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

// pressing reports whether recording the job can make other work due, or stop it.
func (j *job) pressing() bool { return j.change != nil || j.Ordered || j.Probe > 0 || j.alarm }

// gather collects the results that are ready, and lingers for more unless
// something waits on one of them.
func (e *Engine) gather(first *job) []*job {
	batch, hurry := []*job{first}, first.pressing()
	timer := time.NewTimer(linger)
	defer timer.Stop()
	for len(batch) < maxBatch && (!hurry || len(e.results) > 0) {
		select {
		case j, open := <-e.results:
			if !open {
				return batch
			}
			batch, hurry = append(batch, j), hurry || j.pressing()
		case <-timer.C:
			hurry = true
		}
	}
	return batch
}

// record writes a batch, waiting for as long as the database is away. It returns
// an error only when the database refuses the batch.
func (e *Engine) record(ctx context.Context, batch []*job) error {
	results := outbox.Results{Changes: []outbox.Change{}, Reports: e.reports(batch)}
	for _, j := range batch {
		if j.change != nil {
			results.Changes = append(results.Changes, *j.change)
		} else {
			results.Deliveries = append(results.Deliveries,
				outbox.Delivery{Message: j.Message, Started: j.started, Duration: j.took, Status: j.result.Status})
		}
	}

	var trouble outage
	for ctx.Err() == nil {
		lost, err := e.Store.Record(ctx, results)
		away := outbox.Unreachable(err)
		e.recordDown.Store(away)
		if !away {
			trouble.note(e.Log, "record results", nil)
			if err == nil {
				e.recorded(ctx, batch, lost)
			}
			return err
		}
		trouble.note(e.Log, "record results", err)
		pause(ctx, min(max(trouble.lasted()/2, recordRetry), time.Second))
	}
	return nil
}

// isolate halves a refused batch until the results at fault stand alone, and
// tries those less and less often until their leases are over. A late result is
// evidence, so it too gets a second in which a brief lock can pass.
func (e *Engine) isolate(ctx context.Context, turn *sync.Mutex, batch []*job, err error) {
	began := time.Now()
	for refused := [][]*job{batch}; len(refused) > 0 && ctx.Err() == nil; {
		part := refused[0]
		refused = refused[1:]
		halves := [][]*job{part[:len(part)/2], part[len(part)/2:]}
		if len(part) == 1 {
			if senders.Passed(part[0].leaseEnd) && time.Since(began) > time.Second {
				e.Log.Error("cannot record a result; the message will be taken up again",
					"destination", part[0].Destination, "key", part[0].Key, "error", err)
				e.forget(part)
				continue
			}
			halves = halves[1:]
			pause(ctx, min(max(time.Since(began)/2, recordRetry), time.Second)/time.Duration(1+len(refused)))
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

func (e *Engine) recorded(ctx context.Context, batch []*job, lost []int64) {
	for _, j := range batch {
		state := dedupe.StateSent
		if j.change != nil {
			state = j.change.State
		}
		if slices.Contains(lost, j.ID) {
			if j.health != unused {
				e.Log.Warn("a result came after its lease had ended, and is kept only as evidence", "destination", j.Destination, "key", j.Key)
			}
			continue
		}
		if state != "" && state != j.State {
			e.Observer.Settled(j.lane.dest.Name, state, j.Now().Sub(j.FirstDue()))
		}
		e.logChange(ctx, j)
	}
	e.forget(batch)
}

func (e *Engine) logChange(ctx context.Context, j *job) {
	c := j.change
	if c == nil || c.ErrorCode == nil || *c.ErrorCode == "" {
		return
	}
	// Each failed attempt is in outbox.attempts. The log has those that begin a
	// run of them, and the changes that need a person.
	level := slog.LevelDebug
	switch {
	case c.State == dedupe.StateUnknown || c.State == dedupe.StateFailed || j.health == faulty:
		level = slog.LevelWarn
	case c.State != dedupe.StatePending || j.Waits == 0:
		level = slog.LevelInfo
	}
	e.Log.Log(ctx, level, "not delivered", "destination", j.Destination, "key", j.Key,
		"state", c.State, "error_code", *c.ErrorCode, "error", c.LastError)
}

// forget ends the engine's concern with jobs, and lets the claimer act on what they changed.
func (e *Engine) forget(jobs []*job) {
	changed := false
	e.mu.Lock()
	for _, j := range jobs {
		if j.alarm {
			j.lane.alarms--
		}
		changed = changed || j.pressing()
	}
	e.mu.Unlock()
	if left := e.unrecorded.Add(-int64(len(jobs))); changed || (left == 0 && e.Drain) {
		e.wake()
	}
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
