package dispatch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

var errLocked = errors.New("another transaction has locked the message's row or its table, and has not ended")

// keeper writes one destination's results apart from the others', for as long as some
// of them are locked, refused or slow. It gives up on none.
type keeper struct {
	*Engine
	destination string
	arrived     chan struct{}

	// kept.mu guards these. Fresh has the results that the keeper has not yet taken.
	// Awaited counts its destination's results in slow writes of shared batches.
	fresh   []*task
	awaited int
	backlog backlog

	// Only its own goroutine uses the rest.

	// A task's report is written apart from its result, so that a locked message cannot
	// keep a hold from starting or ending.
	unreported      []*task
	locked, refused []*task
	// reportErr and writeErr are the latest refusals of a report and of a result.
	reportErr, writeErr error
	// size is the most results to try in one write.
	size int
	// stuckSince is when the keeper last had nothing to try again.
	stuckSince time.Time
	// slowUntil keeps a destination apart for a while after a slow write of its own.
	slowUntil time.Time
}

// backlog counts a keeper's unwritten results, those of them that it has tried, and
// the tasks whose reports were refused.
type backlog struct{ results, stuck, reports int }

// full reports whether to claim nothing more for the destination, given how many
// results the whole process keeps.
func (b backlog) full(inAll int) bool {
	return b.results >= maxKept || b.results-b.stuck+b.reports >= maxBehind || (inAll >= maxKeptInAll && b.stuck > 0)
}

// keeperOf starts the destination's keeper if it has none. The caller has locked kept.mu.
func (e *Engine) keeperOf(ctx context.Context, destination string) *keeper {
	k := e.kept.keepers[destination]
	if k == nil {
		k = &keeper{Engine: e, destination: destination, arrived: make(chan struct{}, 1), size: maxBatch}
		e.kept.keepers[destination] = k
		e.kept.writers.Go(func() { k.run(ctx) })
	}
	return k
}

// handOver gives results to their destinations' keepers.
func (e *Engine) handOver(ctx context.Context, tasks []*task) {
	e.kept.add(tasks)
	e.kept.mu.Lock()
	defer e.kept.mu.Unlock()
	for _, t := range tasks {
		k := e.keeperOf(ctx, t.Destination)
		k.fresh = append(k.fresh, t)
		k.backlog.results++
		signal(k.arrived)
	}
}

// await gives the destinations of a slow write their keepers, until it is called
// again with a sign of -1.
func (e *Engine) await(ctx context.Context, batch []*task, sign int) {
	e.kept.mu.Lock()
	defer e.kept.mu.Unlock()
	for _, t := range batch {
		k := e.keeperOf(ctx, t.Destination)
		k.awaited += sign
		signal(k.arrived)
	}
}

// apart splits a batch by whether each result's destination has a keeper.
func (k *kept) apart(batch []*task) (apart, shared []*task) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(k.keepers) == 0 {
		return nil, batch
	}
	return split(batch, func(t *task) bool { return k.keepers[t.Destination] != nil })
}

func (k *keeper) run(ctx context.Context) {
	closing := k.kept.closing
	for retryAt := time.Now(); ctx.Err() == nil; {
		k.kept.mu.Lock()
		fresh := k.fresh
		k.fresh = nil
		k.kept.mu.Unlock()

		due := !time.Now().Before(retryAt)
		if k.unreported = append(k.unreported, fresh...); due || k.reportErr == nil {
			k.report(ctx)
		}
		if due {
			began := time.Now()
			k.tryAgain(ctx)
			retryAt = time.Now().Add(keptWait(k.stuckFor(), time.Since(began)))
		}
		k.tryFresh(ctx, fresh)
		k.note(ctx)
		if k.retire(closing == nil) {
			return
		}
		select {
		case <-ctx.Done():
		case <-k.arrived:
		case <-time.After(time.Until(retryAt)):
		case <-closing:
			closing, retryAt = nil, time.Now()
		}
	}
}

func (k *keeper) report(ctx context.Context) {
	if len(k.unreported) == 0 {
		return
	}
	k.reportErr = k.kept.aside(ctx, func() error {
		_, err := k.Store.Record(ctx, outbox.Results{Reports: k.reports(k.unreported)})
		return err
	})
	if k.reportErr == nil {
		k.reported(k.unreported)
		k.unreported = nil
	}
}

// tryFresh writes what it can of the tasks, and keeps the rest as locked or refused. A
// refusal halves the size of the next write, until the result at fault stands alone.
func (k *keeper) tryFresh(ctx context.Context, tasks []*task) {
	if len(tasks) == 0 {
		return
	}
	var locked []*task
	err := k.kept.aside(ctx, func() (err error) {
		locked, tasks, err = k.sortByLock(ctx, tasks)
		return err
	})
	if outbox.Unreachable(err) {
		// Like locked ones, these are tried again together.
		k.locked, k.writeErr = append(k.locked, tasks...), err
		return
	}
	if k.locked = append(k.locked, locked...); len(k.refused) == 0 {
		k.writeErr = nil
	}
	for len(tasks) > 0 && ctx.Err() == nil {
		n := min(k.size, len(tasks))
		switch slow, err := k.write(ctx, tasks[:n]); {
		case err == nil && slow:
			k.size, tasks = max(n/2, 1), tasks[n:]
		case err == nil:
			k.size, tasks = min(2*k.size, maxBatch), tasks[n:]
		case n == 1:
			k.refused, k.writeErr, tasks = append(k.refused, tasks[0]), err, tasks[1:]
			k.note(ctx)
		case slow:
			k.size = 1
		default:
			k.size = n / 2
		}
	}
}

// tryAgain tries all the locked results, and as many of the refused as a short time allows.
func (k *keeper) tryAgain(ctx context.Context) {
	var wasted time.Duration
	for range len(k.refused) {
		if wasted > refusedTriesFor || ctx.Err() != nil {
			break
		}
		began, t := time.Now(), k.refused[0]
		k.refused = k.refused[1:]
		if _, err := k.write(ctx, []*task{t}); err != nil {
			k.refused, k.writeErr = append(k.refused, t), err
			wasted += time.Since(began)
		}
	}
	locked := k.locked
	k.locked = nil
	k.tryFresh(ctx, locked)
}

func (k *keeper) write(ctx context.Context, tasks []*task) (slow bool, err error) {
	var lost []int64
	err = k.kept.aside(ctx, func() (err error) {
		began := time.Now()
		lost, err = k.Store.Record(ctx, resultsOf(tasks))
		slow = time.Since(began) > slowWrite(k.LeaseMargin)
		return err
	})
	if slow {
		k.slowUntil = time.Now().Add(slowFor)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return slow, fmt.Errorf("the write timed out, perhaps in a slow trigger on the messages: %w", err)
	}
	if err == nil {
		k.recorded(ctx, tasks, lost)
		k.kept.mu.Lock()
		k.backlog.results -= len(tasks)
		k.kept.mu.Unlock()
	}
	return slow, err
}

func (k *keeper) stuckFor() time.Duration {
	if k.stuckSince.IsZero() {
		return 0
	}
	return time.Since(k.stuckSince)
}

// note tells the claimer and the list of troubles what is stuck.
func (k *keeper) note(ctx context.Context) {
	stuck := len(k.locked) + len(k.refused)
	k.kept.mu.Lock()
	k.backlog.stuck, k.backlog.reports = stuck, len(k.unreported)
	k.kept.mu.Unlock()

	if k.stuckSince.IsZero() {
		k.stuckSince = time.Now()
	}
	trouble := Trouble{Step: stepRecord, Destination: k.destination, Messages: max(stuck, len(k.unreported))}
	switch {
	case ctx.Err() != nil:
		return
	case len(k.refused) > 0:
		trouble.Key, trouble.Err = k.refused[0].Key, k.writeErr
	case len(k.unreported) > 0:
		trouble.Key, trouble.Err = k.unreported[0].Key, k.reportErr
	case len(k.locked) == 0:
		k.stuckSince = time.Time{}
		k.troubles.end(subject{stepRecord, k.destination}, time.Now())
		return
	case k.writeErr != nil:
		trouble.Key, trouble.Err = k.locked[0].Key, k.writeErr
	case k.stuckFor() > briefLock:
		trouble.Key, trouble.Err = k.locked[0].Key, errLocked
	default:
		return
	}
	k.troubles.fail(trouble, time.Now())
}

// retire ends the keeper if its destination can share writes again, and reports whether it did.
func (k *keeper) retire(closing bool) bool {
	k.kept.mu.Lock()
	defer k.kept.mu.Unlock()
	if k.backlog != (backlog{}) || k.awaited > 0 || (!closing && time.Now().Before(k.slowUntil)) {
		return false
	}
	delete(k.kept.keepers, k.destination)
	return true
}

// keptWait is the wait before kept results are tried again. It grows as they stay
// stuck, and with how long the last try took, so that trying takes little of the database's time.
func keptWait(stuckFor, took time.Duration) time.Duration {
	return max(growingSleep(stuckFor, shortestRecordRetry, longestRetry), min(took*keptRestShare, longestKeptWait))
}
