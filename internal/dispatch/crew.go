package dispatch

import (
	"slices"
	"time"
)

// crew is this process's workers for one configured destination or one endpoint.
type crew struct {
	name     string
	dest     *Destination
	endpoint bool

	// Engine.mu guards the rest.

	// tenant is an endpoint's, as of its latest claim.
	tenant int64
	// claimed counts tasks from their claim until their request ends. largeBytes
	// adds up the large payloads among them.
	claimed    int
	largeBytes int64
	// workers counts the goroutines that are running tasks.
	workers int
	// waiting has the tasks that were claimed ahead, the most urgent first.
	waiting []*task
	// alarms counts the unrecorded results that may stop or slow the destination.
	// Until the database has them, nothing more is claimed or started.
	alarms   int
	progress progress
	// spacedUntil is when crowdedGap next allows a claim for an endpoint.
	spacedUntil time.Time
}

func (c *crew) load() crewLoad {
	return crewLoad{
		name: c.name, settings: &c.dest.Settings, endpoint: c.endpoint, tenant: c.tenant,
		claimed: c.claimed, waiting: len(c.waiting), workers: c.workers, alarms: c.alarms,
		largeBytes: c.largeBytes, delivered: c.progress.delivered(), spacedUntil: c.spacedUntil,
	}
}

// stale reports whether the waiting tasks have waited too long to start. It tests
// both ends: the oldest is first, unless more urgent ones have pushed it to the back.
func (c *crew) stale(now time.Time) bool {
	n := len(c.waiting)
	return n > 0 && (now.After(c.waiting[0].startBy) || now.After(c.waiting[n-1].startBy))
}

// enqueue puts a task behind the waiting ones that are at least as urgent.
func (c *crew) enqueue(t *task) {
	at := len(c.waiting)
	for at > 0 && c.waiting[at-1].Priority > t.Priority {
		at--
	}
	c.waiting = slices.Insert(c.waiting, at, t)
}

// finish takes note of a finished task. It returns its worker's next task, or nil if
// the worker is to end, and any waiting tasks that an alarm has dropped.
func (c *crew) finish(done *task) (next *task, dropped []*task) {
	c.progress = c.progress.after(done.health)
	if done.alarm = done.raisesAlarm(c.progress.failures); done.alarm {
		c.alarms++
		dropped, c.waiting = c.waiting, nil
	}
	if len(c.waiting) > 0 {
		next, c.waiting[0], c.waiting = c.waiting[0], nil, c.waiting[1:]
	} else {
		c.workers--
	}
	return next, dropped
}

// count adds a task to the totals, or with a sign of -1 takes it out. The caller has locked e.mu.
func (e *Engine) count(t *task, sign int) {
	t.crew.claimed += sign
	if t.crew.endpoint {
		e.endpointTasks += sign
	}
	if t.large() {
		t.crew.largeBytes += int64(sign * t.Size)
		e.largeBytes += int64(sign * t.Size)
	}
}

// start gives each loaded task a new worker, or has it wait for one of its crew's.
func (e *Engine) start(p phases, tasks []*task) {
	var starting, refused []*task
	e.mu.Lock()
	for _, t := range tasks {
		switch c := t.crew; {
		case c.alarms > 0 || p.working.Err() != nil:
			refused = append(refused, t)
		case t.joinsOneOf(starting):
		case c.workers < c.dest.Settings.Concurrency:
			c.workers++
			starting = append(starting, t)
		default:
			c.enqueue(t)
		}
	}
	e.mu.Unlock()
	for _, t := range starting {
		go e.work(p, t)
	}
	e.release(refused)
}

// work is a worker. It runs one task, and then its crew's waiting ones.
func (e *Engine) work(p phases, t *task) {
	for c := t.crew; t != nil; {
		e.decide(p, t)
		e.startSiblings(p, t, nil)

		e.mu.Lock()
		e.count(t, -1)
		next, dropped := c.finish(t)
		low := runningLow(len(c.waiting), c.progress.delivered())
		e.mu.Unlock()

		if e.Drain && t.health != unused {
			e.lastRequest.Store(new(time.Now()))
		}
		e.submit(t)
		e.release(dropped)
		if low && !e.roomy.Load() {
			e.wake()
		}
		t = next
	}
}

// release gives tasks back unsent, in the places that they had.
func (e *Engine) release(tasks []*task) {
	for _, t := range tasks {
		t.giveBack()
	}
	e.dismiss(tasks)
}

// dismiss ends tasks that no worker has run.
func (e *Engine) dismiss(tasks []*task) {
	if len(tasks) == 0 {
		return
	}
	e.mu.Lock()
	for _, t := range tasks {
		e.count(t, -1)
	}
	e.mu.Unlock()
	for _, t := range tasks {
		e.submit(t)
	}
}

func (e *Engine) releaseWaiting() {
	var waiting []*task
	e.mu.Lock()
	for _, c := range e.crews {
		waiting, c.waiting = append(waiting, c.waiting...), nil
	}
	e.mu.Unlock()
	e.release(waiting)
}

// submit passes a finished task on to be recorded. It blocks while recording is far behind.
func (e *Engine) submit(t *task) {
	t.Body = nil // It no longer counts against largeBudget.
	e.results <- t
	e.active.Done()
}
