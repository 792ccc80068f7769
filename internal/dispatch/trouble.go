package dispatch

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"
)

// Trouble is work on the database that keeps failing.
type Trouble struct {
	// Step says in a few words what fails, such as "record results".
	Step string
	// Destination is empty if the trouble is about no single one. Key is one of the
	// messages that it is about, if that is known, and Messages counts them.
	Destination, Key string
	Messages         int
	Since            time.Time
	// Err is the latest error.
	Err error
}

// The steps of a Trouble.
const (
	stepClaim  = "claim messages"
	stepRead   = "read messages"
	stepBegin  = "begin attempts"
	stepRecord = "record results"
	stepRenew  = "renew leases"
	stepCancel = "cancel messages"
)

// noMessage stands in for a message's id where a step fails for a destination as a whole.
const noMessage = -1 << 63

// Troubles returns what is failing now, oldest first, with one entry for each step
// and destination. Any goroutine may call it.
func (e *Engine) Troubles() []Trouble { return e.troubles.list(time.Now()) }

// troubles follows the work that is failing. It logs when a trouble starts, now and
// then while it lasts, and when it ends.
type troubles struct {
	log *slog.Logger

	mu   sync.Mutex
	open map[subject]*trouble
}

type subject struct{ step, destination string }

type trouble struct {
	Trouble
	logged time.Time
	// lapses says, for each message that failed, when to stop counting it unless it fails
	// again. Another process may succeed with it, or a person cancel it, unseen by this one.
	// It is nil for work that this process alone retries.
	lapses map[int64]time.Time
	// lastLapse is the latest time that was put in lapses.
	lastLapse time.Time
}

func (t *trouble) recount() {
	t.Messages = len(t.lapses)
	if _, ok := t.lapses[noMessage]; ok {
		t.Messages--
	}
}

// fail notes a failure of work that this process retries until it calls end. It returns
// how long the trouble has lasted.
func (ts *troubles) fail(latest Trouble, now time.Time) time.Duration {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t := ts.find(subject{latest.Step, latest.Destination}, now)
	t.Key, t.Messages, t.Err = latest.Key, latest.Messages, latest.Err
	ts.tell(t, now)
	return now.Sub(t.Since)
}

// end notes that the work has succeeded.
func (ts *troubles) end(about subject, now time.Time) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.close(about, now)
}

// failFor notes that a step failed for one message, which goes back in the queue.
// It returns how long that message is to wait there.
func (ts *troubles) failFor(about subject, id int64, key string, err error, now time.Time) time.Duration {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t := ts.find(about, now)
	if t.lapses == nil {
		t.lapses = map[int64]time.Time{}
	}
	wait := troubledWait(now.Sub(t.Since), len(t.lapses))
	t.lastLapse = now.Add(wait + troubleLapse)
	t.lapses[id] = t.lastLapse
	t.Key, t.Err = key, err
	t.recount()
	ts.tell(t, now)
	return wait
}

// endFor notes that a step succeeded for one message. The trouble ends with its last.
func (ts *troubles) endFor(about subject, id int64, now time.Time) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if t := ts.open[about]; t != nil && t.lapses != nil {
		delete(t.lapses, id)
		if t.recount(); len(t.lapses) == 0 {
			ts.close(about, now)
		}
	}
}

func (ts *troubles) list(now time.Time) []Trouble {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	var all []Trouble
	for about, t := range ts.open {
		if t.lapses != nil {
			maps.DeleteFunc(t.lapses, func(_ int64, at time.Time) bool { return now.After(at) })
			if t.recount(); len(t.lapses) == 0 {
				ts.close(about, now)
				continue
			}
		}
		all = append(all, t.Trouble)
	}
	slices.SortFunc(all, func(a, b Trouble) int {
		return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Step, b.Step), cmp.Compare(a.Destination, b.Destination))
	})
	return all
}

func (ts *troubles) find(about subject, now time.Time) *trouble {
	// Nobody may have listed the troubles since this one's messages were last seen.
	if t := ts.open[about]; t != nil && t.lapses != nil && now.After(t.lastLapse) {
		ts.close(about, now)
	}
	if ts.open[about] == nil {
		ts.open[about] = &trouble{Trouble: Trouble{Step: about.step, Destination: about.destination, Since: now}}
	}
	return ts.open[about]
}

func (ts *troubles) tell(t *trouble, now time.Time) {
	if now.Sub(t.logged) < troubleLogEvery {
		return
	}
	t.logged = now
	log := ts.log.With("task", t.Step)
	if t.Destination != "" {
		log = log.With("destination", t.Destination, "key", t.Key, "messages", t.Messages)
	}
	log.Error("a database call failed; trying again", "error", t.Err)
}

func (ts *troubles) close(about subject, now time.Time) {
	t := ts.open[about]
	if t == nil {
		return
	}
	delete(ts.open, about)
	log := ts.log.With("task", t.Step, "after", now.Sub(t.Since).Round(time.Millisecond))
	if t.Destination == "" {
		log.Info("the database is back")
	} else {
		log.Info("the database call has stopped failing", "destination", t.Destination, "error", t.Err)
	}
}

// troubledWait is how long a message waits after a step failed for it. The wait grows
// as the trouble lasts, and further if many messages share it, so that trying them
// all again leaves the database's time to others.
func troubledWait(lasted time.Duration, messages int) time.Duration {
	longest := min(max(time.Duration(messages)*troubledGap, longestRetry), longestTroubledWait)
	return growingSleep(lasted, shortestRecordRetry, longest)
}
