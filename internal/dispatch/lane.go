package dispatch

import (
	"slices"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

const (
	// largeBudget bounds the large payloads that a process holds. No destination
	// may hold more of it than is left free.
	largeBudget = 48 << 20
	// maxAhead bounds the messages claimed for one destination beyond its
	// concurrency, and maxClaim those claimed for it at once.
	maxAhead = 1000
	maxClaim = 1000
	// maxEndpointClaim keeps a claim short, since other endpoints' rows wait for it.
	maxEndpointClaim = 32
	// crowdedPace spaces one endpoint's messages while others are getting work too.
	// Flat out, a backlog to a fast receiver would take the processors from them.
	crowdedPace = time.Millisecond
	// endpointShare is the part of the free slots that one endpoint may hold.
	// outbox.claim has the same figure.
	endpointShare = 8
)

// lane is this process's share of one destination.
type lane struct {
	name string
	dest *Destination
	// held counts jobs from their claim until their request ends; bytes is the
	// size of the large ones.
	held  int
	bytes int64
	// waiting jobs were claimed ahead, so that a free worker never waits for the database.
	waiting []*job
	workers int
	// alarms counts results that may hold the destination and are not yet
	// recorded. Nothing is claimed or started meanwhile.
	alarms int
	// failures counts failed requests since the last success.
	failures int
	// recent and earlier count deliveries in the window that began at windowStart, and the one before.
	recent, earlier int
	windowStart     time.Time
	// restUntil is when crowdedPace allows an endpoint its next claim.
	restUntil time.Time
}

// ahead is how many messages to claim beyond the concurrency: what the
// destination has just delivered in one short window. A slow one gets none.
func (l *lane) ahead(now time.Time, window time.Duration) int {
	if age := now.Sub(l.windowStart); age >= window {
		l.recent, l.earlier, l.windowStart = 0, l.recent, now
		if age >= 2*window {
			l.earlier = 0
		}
	}
	if !l.dest.Settings.MayRepeat || l.dest.Settings.Rate > 0 {
		return 0
	}
	return min(max(l.recent, l.earlier), maxAhead)
}

// plan says what there is room for, and whether there is any. It also gives back
// the waiting jobs that could no longer start well within their leases.
func (e *Engine) plan() (plan outbox.Plan, wanted bool) {
	var stale []*job
	defer func() { e.release(stale) }()
	e.mu.Lock()
	defer e.mu.Unlock()

	now := time.Now()
	// Slow claims, as under an old snapshot or over a long link, must be larger to keep up.
	window := min(max(120*time.Millisecond, 3*e.claimTook), e.LeaseMargin/8)
	free := max(e.MaxInFlight-e.endpointJobs, 0)
	plan = outbox.Plan{
		Bytes: largeBudget - e.largeBytes, Destinations: map[string]outbox.Want{}, BusyEndpoints: map[string]outbox.Want{},
		Endpoints: e.want(e.Endpoints, e.Endpoints.Settings.Concurrency),
	}
	plan.Endpoints.Free = free

	for name, l := range e.lanes {
		if n := len(l.waiting); n > 0 && (now.After(l.waiting[0].startBy) || now.After(l.waiting[n-1].startBy)) {
			stale, l.waiting = append(stale, l.waiting...), nil
		}
		ahead := l.ahead(now, window)
		room := min(l.dest.Settings.Concurrency+ahead-l.held, maxClaim)
		// While workers have jobs waiting, let the room grow into a batch.
		if l.alarms > 0 || room < 0 || (len(l.waiting) > 0 && room < ahead/2) {
			room = 0
		}
		switch {
		case l.dest != e.Endpoints:
			if room > 0 {
				want := e.want(l.dest, room)
				want.Bytes = l.bytes
				plan.Destinations[name] = want
			}
		case l.held == 0 && l.workers == 0 && l.alarms == 0 && ahead <= l.dest.Settings.Concurrency:
			delete(e.lanes, name)
		default:
			if now.Before(l.restUntil) {
				room = 0
			} else if l.held > 0 {
				room = min(room, max(free/endpointShare-l.held, 0))
			}
			plan.BusyEndpoints[name] = outbox.Want{Room: min(room, maxEndpointClaim), Claimed: l.held, Bytes: l.bytes}
		}
	}
	// With every destination full, a poll could find only endpoints' rows, and
	// those are looked for at the ordinary pace.
	return plan, len(plan.Destinations) > 0 || free > 0
}

func (e *Engine) want(d *Destination, room int) outbox.Want {
	return outbox.Want{Room: room, Rate: d.Settings.Rate, Lease: e.lease(d).Seconds()}
}

// admit counts claimed messages against their lanes.
func (e *Engine) admit(claimed []*outbox.Message) []*job {
	e.sending.Add(len(claimed))
	e.unrecorded.Add(int64(len(claimed)))
	e.mu.Lock()
	defer e.mu.Unlock()

	jobs := make([]*job, len(claimed))
	for i, m := range claimed {
		l := e.lanes[m.Destination]
		if l == nil {
			l = &lane{name: m.Destination, dest: e.Endpoints}
			e.lanes[m.Destination], e.crowdedUntil = l, m.Asked.Add(time.Second)
		}
		if m.Asked.Before(e.crowdedUntil) {
			l.restUntil = m.Asked.Add(max(l.restUntil.Sub(m.Asked), 0) + crowdedPace)
		}
		lease := e.lease(l.dest)
		// A tiny margin must still leave time to get going on a busy machine.
		wait := max(e.LeaseMargin/2, min(lease/2, time.Second))
		jobs[i] = &job{Message: m, lane: l, startBy: m.Asked.Add(wait), leaseEnd: m.Asked.Add(lease)}
		e.count(jobs[i], 1)
	}
	return jobs
}

func (e *Engine) count(j *job, sign int) {
	j.lane.held += sign
	if j.lane.dest == e.Endpoints {
		e.endpointJobs += sign
	}
	if j.Size > outbox.LargePayload {
		j.lane.bytes += int64(sign * j.Size)
		e.largeBytes += int64(sign * j.Size)
	}
}

// start hands loaded jobs to their lanes' workers, the more urgent first.
func (e *Engine) start(p phases, jobs []*job) {
	var refused []*job
	defer func() { e.release(refused) }()
	e.mu.Lock()
	defer e.mu.Unlock()

	for _, j := range jobs {
		l := j.lane
		switch {
		case l.alarms > 0 || p.working.Err() != nil:
			refused = append(refused, j)
		case l.workers < l.dest.Settings.Concurrency:
			l.workers++
			go e.work(p, j)
		default:
			at := len(l.waiting)
			for at > 0 && l.waiting[at-1].Priority > j.Priority {
				at--
			}
			l.waiting = slices.Insert(l.waiting, at, j)
		}
	}
}

// work runs one job, and then its lane's waiting ones.
func (e *Engine) work(p phases, j *job) {
	for j != nil {
		e.handle(p, j)
		done, l := j, j.lane
		var dropped []*job

		e.mu.Lock()
		e.count(done, -1)
		l.learn(done)
		if j = nil; done.alarm {
			dropped, l.waiting = l.waiting, nil
		}
		if len(l.waiting) > 0 {
			j, l.waiting[0], l.waiting = l.waiting[0], nil, l.waiting[1:]
		} else {
			l.workers--
		}
		hungry := len(l.waiting) == 0 || len(l.waiting) == max(l.recent, l.earlier)/2
		e.mu.Unlock()

		e.submit(done)
		e.release(dropped)
		if hungry {
			e.wake()
		}
	}
}

// learn updates the lane from a finished job, and raises the job's alarm if its
// result may hold the destination.
func (l *lane) learn(j *job) {
	switch j.health {
	case healthy:
		l.failures = 0
		l.recent++
	case failing, refusing:
		l.failures++
		l.recent, l.earlier = 0, 0
	case unused, undecided, unsure, faulty:
	}
	// After an endpoint's timeout, the next claim must already know that it is failing.
	hung := j.Endpoint != nil && j.result.Code == senders.CodeTimeout
	if j.health == faulty || j.result.Cooldown > 0 || (j.health == failing && (hung || l.failures >= failingRun)) {
		j.alarm = true
		l.alarms++
	}
}

// release gives jobs back unsent.
func (e *Engine) release(jobs []*job) {
	if len(jobs) == 0 {
		return
	}
	e.mu.Lock()
	for _, j := range jobs {
		e.count(j, -1)
	}
	e.mu.Unlock()
	for _, j := range jobs {
		j.giveBack()
		e.submit(j)
	}
}

func (e *Engine) releaseWaiting() {
	var waiting []*job
	e.mu.Lock()
	for _, l := range e.lanes {
		waiting, l.waiting = append(waiting, l.waiting...), nil
	}
	e.mu.Unlock()
	e.release(waiting)
}

func (e *Engine) submit(j *job) {
	j.Body = nil
	e.results <- j
	e.sending.Done()
}
