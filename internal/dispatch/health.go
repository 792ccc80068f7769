package dispatch

import (
	"net/http"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// health is what a job says about its destination, as opposed to its message.
type health uint8

const (
	unused    health = iota // no request was made
	undecided               // a look left it to the next send to tell
	unsure                  // the reply was about this message alone
	healthy                 // it works
	refusing                // a webhook receiver's 3xx or 4xx
	failing                 // a 5xx, or no reply
	faulty                  // it said that no request will succeed for now
)

const (
	// A hold starts when this many different messages fail with no success in
	// between, so a few that always fail cannot hold the rest.
	failingRun  = 10
	refusingRun = 100
	// The waits between probes: by the backoff, and at the destination's request.
	longestProbeWait = time.Minute
	longestAskedWait = time.Hour
)

func sendHealth(r senders.Result) health {
	switch r.Outcome {
	case dedupe.Sent, dedupe.Processing, dedupe.Declined:
		return healthy
	case dedupe.Throttled, dedupe.Held, dedupe.Gone:
		return faulty
	case dedupe.Rejected, dedupe.Blocked:
		return unsure
	case dedupe.Retry:
		if r.Status != 0 {
			return refusing
		}
	case dedupe.Doubt:
		if r.Caution == dedupe.StoredError || r.Caution == dedupe.KeyReused || r.Status == http.StatusConflict {
			return unsure
		}
	}
	return failing
}

func lookHealth(f senders.LookResult, permitted bool) health {
	switch {
	case permitted:
		return undecided
	case f.Verdict == dedupe.Unavailable:
		return unused
	case f.Verdict != dedupe.Inconclusive:
		return healthy
	case f.Result.Outcome == dedupe.Throttled || f.Result.Outcome == dedupe.Held:
		return faulty
	case f.Result.Status >= http.StatusInternalServerError:
		return failing
	case f.Result.Status != 0:
		return unsure
	}
	switch f.Result.Code {
	case senders.CodeConnectFailed, senders.CodeTimeout, senders.CodeConnectionLost:
		return failing
	}
	// The look gave up by itself, as on an email too old to search for.
	return undecided
}

// reports sums up a batch of jobs, in the order in which they ended, by destination.
func (e *Engine) reports(batch []*job) []outbox.Report {
	var all []outbox.Report
	index := map[string]int{}
	for _, j := range batch {
		i, seen := index[j.lane.name]
		if !seen {
			i, index[j.lane.name] = len(all), len(all)
			all = append(all, outbox.Report{Destination: j.lane.name})
		}
		e.report(&all[i], j)
	}
	return all
}

func (e *Engine) report(r *outbox.Report, j *job) {
	d := j.lane.dest
	r.CooldownFor = max(r.CooldownFor, j.result.Cooldown.Seconds())
	probe := outbox.ProbePassed

	switch j.health {
	case unused:
		probe = outbox.ProbeUnused
		if d.Settings.Rate > 0 {
			r.UnusedFor += 1 / d.Settings.Rate
		}
	case undecided:
		probe = outbox.ProbeUnused
	case unsure:
	case healthy:
		r.Succeeded = true
		if r.TripsAt != 0 {
			r.Failed, r.Code = nil, ""
		}
	case refusing, failing, faulty:
		probe = outbox.ProbeFailed
		r.Failed = append(r.Failed, j.ID)
		// What the destination said outright outweighs a failure after it.
		if r.Code == "" || r.TripsAt != 0 || j.health == faulty {
			e.reportFailure(r, j)
		}
	}
	if j.Probe > 0 {
		r.Probe = probe
	}
}

func (e *Engine) reportFailure(r *outbox.Report, j *job) {
	r.Code, r.Reason = j.result.Code, j.result.Detail
	if r.Code == "" {
		r.Code = "failing"
	}
	r.TripsAt = map[health]int{refusing: refusingRun, failing: failingRun, faulty: 0}[j.health]
	r.AskedFor = max(r.AskedFor, min(j.result.RetryAfter, longestAskedWait).Seconds())
	r.HoldFor = max(r.AskedFor, min(j.lane.dest.Settings.Retry.Delay(j.Probe), longestProbeWait).Seconds())
	if j.result.Outcome == dedupe.Throttled && r.AskedFor > 0 {
		r.HoldFor = r.AskedFor
	}
	if j.lane.dest == e.Endpoints && (r.DisableAfter == nil || *r.DisableAfter > 0) {
		r.DisableAfter = new(e.DisableAfter.Seconds())
		if j.result.Outcome == dedupe.Gone {
			*r.DisableAfter = 0
		}
	}
}
