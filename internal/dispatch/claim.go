package dispatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

var errResultsFirst = errors.New("waiting until earlier results are recorded")

// claimLoop polls for due messages until a shutdown, or the end of a drain.
func (e *Engine) claimLoop(ctx context.Context, p phases) error {
	e.pace = pace{lastWork: time.Now()}
	e.lastRequest.Store(new(time.Now()))
	timer := time.NewTimer(longestPoll)
	defer timer.Stop()
	e.claimShort = func(l *outbox.Listener) error { return e.answerRing(ctx, p, l, timer) }
	for p.working.Err() == nil {
		last := poll{began: time.Now()}
		mayEnd := e.Drain && (e.MoreComing == nil || !e.MoreComing())
		var err error
		last.claimed, last.more, err = e.claimOnce(ctx, p)
		if err == nil && mayEnd && !last.more && e.unrecorded.Load() == 0 {
			var busy bool
			if busy, err = e.Store.Busy(ctx, e.names(), !e.LeavesEndpoints); err == nil && !busy {
				return nil
			}
		}
		if p.working.Err() != nil {
			break
		}

		now := time.Now()
		if err == nil {
			e.troubles.end(subject{step: stepClaim}, now)
		} else {
			lasted := e.troubles.fail(Trouble{Step: stepClaim, Err: err}, now)
			if e.Drain && lasted > drainPatience {
				return err
			}
			// The wait grows with time and not with tries, since workers that wake the claimer cause many tries.
			last.retryIn = growingSleep(lasted, shortestClaimRetry, longestRetry)
		}
		if err := e.givingUp(now); err != nil {
			return err
		}
		var wait time.Duration
		last.mayRest, last.rung = e.mayRest(), e.listening.Load() && e.roomy.Load()
		e.pace, wait = e.pace.after(last, now)
		timer.Reset(wait)
		e.awaitPoll(p.working, timer, last.earliestNext())
	}
	return nil
}

// givingUp returns an error once all that a drain has left is work that keeps failing.
func (e *Engine) givingUp(now time.Time) error {
	if !e.Drain || now.Sub(*e.lastRequest.Load()) < drainPatience || e.unrecorded.Load() > int64(e.kept.count()) {
		return nil
	}
	if all := e.troubles.list(now); len(all) > 0 && now.Sub(all[0].Since) > drainPatience {
		return fmt.Errorf("cannot %s for %s: %w", all[0].Step, cmp.Or(all[0].Destination, "any destination"), all[0].Err)
	}
	return nil
}

// awaitPoll sleeps until the timer fires. A call of wake shortens that, but only to the earliest time.
// Meanwhile Ring may act as the claimer.
func (e *Engine) awaitPoll(ctx context.Context, timer *time.Timer, earliest time.Time) {
	e.claimer.Unlock()
	defer e.claimer.Lock()
	select {
	case <-ctx.Done():
	case <-timer.C:
	case <-e.woken:
		time.Sleep(time.Until(earliest))
	}
}

// wake makes the claimer poll soon.
func (e *Engine) wake() { signal(e.woken) }

// claimOnce leases as many due messages as there is room for, and starts them.
func (e *Engine) claimOnce(ctx context.Context, p phases) (claimed []*outbox.Message, more bool, err error) {
	e.roomy.Store(false)
	w, plan, wanted, err := e.findRoom()
	if !wanted {
		return nil, false, err
	}
	if claimed, more, err = e.claim(ctx, p, plan); err != nil {
		return nil, false, err
	}

	e.roomy.Store(w.roomyAfter(claimed, e.MaxInFlight))
	large, small := split(e.admit(claimed), (*task).large)
	// Large payloads can take seconds to read, and the next claim must not wait for them.
	if len(large) > 0 {
		e.active.Go(func() { e.load(p.working, p, large) })
	}
	e.load(ctx, p, small)
	return claimed, more, nil
}

// findRoom plans a claim, and says whether to make it.
func (e *Engine) findRoom() (w workload, plan outbox.Plan, wanted bool, _ error) {
	now := time.Now()
	w, stale := e.survey(now)
	e.release(stale)
	// While results are stuck, their leases run out. A claim could then take those
	// very messages, and send again what has been delivered.
	if e.recordDown.Load() {
		return w, plan, false, errResultsFirst
	}
	if e.kept.lapsed() {
		return w, plan, false, nil
	}
	// Kept results count against their own destinations alone.
	w.full = e.kept.full()
	plan, wanted = planClaim(w, now)
	return w, plan, wanted && e.unrecorded.Load() <= int64(maxUnrecorded+e.capacity()+e.kept.count()), nil
}

// claim makes one claim, and acts on its news. If the database refuses it, the next
// ones are careful, so that a destination at fault fails alone.
func (e *Engine) claim(ctx context.Context, p phases, plan outbox.Plan) (claimed []*outbox.Message, more bool, err error) {
	plan.Careful = time.Now().Before(e.carefulUntil)
	claimed, news, err := e.Store.Claim(ctx, plan)
	now := time.Now()
	if err == nil {
		e.turns = e.turns.after(claimed, news, now)
	}
	if len(news.Refused) > 0 || aboutSomeRow(err) {
		e.carefulUntil = now.Add(troubleLapse)
	}
	for destination, refusal := range news.Refused {
		e.troubles.failFor(subject{stepClaim, destination}, noMessage, "", refusal, now)
	}
	if plan.Careful {
		for _, m := range claimed {
			e.troubles.endFor(subject{stepClaim, m.Destination}, noMessage, now)
		}
	}
	for _, endpoint := range news.Removed {
		e.cancelRemoved(p.sending, endpoint)
	}
	return claimed, news.More, err
}

// aboutSomeRow reports whether a statement that failed might succeed with fewer rows.
func aboutSomeRow(err error) bool {
	return err != nil && !outbox.Unreachable(err) && !outbox.Locked(err)
}

// survey gathers what planClaim needs. On the way it forgets idle crews, and takes
// out the waiting tasks that are too late to start, for the caller to give back.
func (e *Engine) survey(now time.Time) (_ workload, stale []*task) {
	round := roundFor(e.pace.claimTook, e.LeaseMargin)
	e.mu.Lock()
	defer e.mu.Unlock()

	e.loads = e.loads[:0]
	for name, c := range e.crews {
		if c.stale(now) {
			stale, c.waiting = append(stale, c.waiting...), nil
		}
		c.progress = c.progress.at(now, round)
		if load := c.load(); load.idle() {
			delete(e.crews, name)
		} else {
			e.loads = append(e.loads, load)
		}
	}
	return workload{
		at: now, leaseMargin: e.LeaseMargin, endpoints: &e.Endpoints.Settings, freeSlots: e.MaxInFlight - e.endpointTasks,
		turns: e.turns, largeBytes: e.largeBytes, crews: e.loads,
	}, stale
}

// admit makes a task of each claimed message, and counts it against its crew.
func (e *Engine) admit(claimed []*outbox.Message) []*task {
	e.active.Add(len(claimed))
	e.unrecorded.Add(int64(len(claimed)))
	e.mu.Lock()
	defer e.mu.Unlock()

	tasks := make([]*task, len(claimed))
	for i, m := range claimed {
		c := e.crews[m.Destination]
		if c == nil {
			// A configured destination always has a crew, so this is an endpoint that was idle.
			c = &crew{name: m.Destination, dest: e.Endpoints, endpoint: true}
			e.crews[m.Destination], e.crowdedUntil = c, m.Asked.Add(crowdedFor)
		}
		c.tenant, c.spacedUntil = m.Tenant, spacedAfter(c.spacedUntil, e.crowdedUntil, m.Asked)
		lease := c.dest.Settings.Lease(e.LeaseMargin)
		tasks[i] = &task{Message: m, crew: c, startBy: m.Asked.Add(startWait(lease, e.LeaseMargin)), leaseEnd: m.Asked.Add(lease)}
		e.count(tasks[i], 1)
	}
	return tasks
}

func (e *Engine) names() []string {
	names := make([]string, len(e.Destinations))
	for i, d := range e.Destinations {
		names[i] = d.Name
	}
	return names
}

// capacity is the most requests that the process has in flight.
func (e *Engine) capacity() int {
	total := e.MaxInFlight
	for _, d := range e.Destinations {
		total += d.Settings.Concurrency
	}
	return total
}
