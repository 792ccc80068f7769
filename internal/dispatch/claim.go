package dispatch

import (
	"context"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

// Polling alone finds the work, so producers pay for no NOTIFY. The pause
// between polls is a share of the time since there last was any.
const (
	shortestPoll = 3 * time.Millisecond
	longestPoll  = 220 * time.Millisecond
	// claimGrace lets a claim under way at shutdown finish, so that its rows
	// are given back rather than left to their leases.
	claimGrace = time.Second
	// drainPatience is how long a drain waits for a database that is away.
	drainPatience = 30 * time.Second
)

func (e *Engine) claimLoop(p phases) error {
	ctx, cancel := context.WithCancel(context.WithoutCancel(p.working))
	defer cancel()
	defer context.AfterFunc(p.working, func() { time.AfterFunc(claimGrace, cancel) })()

	var (
		lastWork = time.Now()
		nextSlot time.Time
		trouble  outage
		stirred  int
	)
	for p.working.Err() == nil {
		began := time.Now()
		claimed, more, err := e.claimOnce(ctx, p)
		if err == nil && e.Drain && !more && e.unrecorded.Load() == 0 {
			var busy bool
			if busy, err = e.Store.Busy(ctx, e.names()); err == nil && !busy {
				return nil
			}
		}
		if p.working.Err() != nil {
			break
		}
		trouble.note(e.Log, "claim messages", err)
		if e.Drain && trouble.lasted() > drainPatience {
			return err
		}

		for _, m := range claimed {
			if slot := began.Add(m.NextSlotIn); m.NextSlotIn > 0 && (nextSlot.Before(began) || slot.Before(nextSlot)) {
				nextSlot = slot
			}
		}
		pause := min(max(time.Since(lastWork)/2, shortestPoll), longestPoll)
		switch {
		case err != nil:
			pause = min(max(trouble.lasted()/2, 50*time.Millisecond), time.Second)
		case len(claimed) > 0:
			lastWork, pause, stirred = time.Now(), shortestPoll, 0
			e.claimTook = lastWork.Sub(began)
		case more:
			// Rows are being sorted out, or are locked: back off if that lasts.
			stirred++
			pause = min(pause, shortestPoll*time.Duration(1+stirred/50))
		default:
			stirred = 0
		}
		if until := time.Until(nextSlot); until > 0 {
			pause = min(pause, until+time.Millisecond)
		}
		e.rest(p.working, began.Add(shortestPoll), pause)
	}
	return nil
}

// rest waits for the pause or a nudge, and in any case until the earliest time.
func (e *Engine) rest(ctx context.Context, earliest time.Time, pause time.Duration) {
	timer := time.NewTimer(pause)
	defer timer.Stop()
	select {
	case <-ctx.Done():
	case <-timer.C:
	case <-e.nudge:
		time.Sleep(time.Until(earliest))
	}
}

func (e *Engine) claimOnce(ctx context.Context, p phases) (claimed []*outbox.Message, more bool, err error) {
	plan, wanted := e.plan()
	// Results go first: claiming past them could take back our own expired
	// leases, and send what has been delivered.
	if !wanted || e.recordDown.Load() || e.unrecorded.Load() > int64(maxUnrecorded+e.capacity()) {
		return nil, false, e.recordError()
	}
	if claimed, more, err = e.Store.Claim(ctx, plan); err != nil {
		return nil, false, err
	}
	var small, large []*job
	for _, j := range e.admit(claimed) {
		if j.Size > outbox.LargePayload {
			large = append(large, j)
		} else {
			small = append(small, j)
		}
	}
	if len(large) > 0 {
		go func() {
			if err := e.load(p.working, p, large); err != nil && p.working.Err() == nil {
				e.Log.Warn("cannot read large payloads; they stay queued", "error", err)
			}
		}()
	}
	return claimed, more, e.load(ctx, p, small)
}

// load reads the jobs' rows and starts them, or else gives them back.
func (e *Engine) load(ctx context.Context, p phases, jobs []*job) error {
	if len(jobs) == 0 {
		return nil
	}
	messages := make([]*outbox.Message, len(jobs))
	for i, j := range jobs {
		messages[i] = j.Message
	}
	if err := e.Store.Load(ctx, messages); err != nil {
		e.release(jobs)
		return err
	}
	e.start(p, jobs)
	return nil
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
