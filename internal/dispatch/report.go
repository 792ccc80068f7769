package dispatch

import (
	"cmp"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// reporter sums up finished tasks by destination. The database applies its reports
// to the lanes, and so starts and ends holds for all processes.
type reporter struct {
	// disableAfter is how long an endpoint may keep failing.
	disableAfter time.Duration
	// delay is senders.Retry.Delay, which has random jitter.
	delay func(r senders.Retry, waits int) time.Duration
}

// reports takes the tasks in the order in which they ended.
func (rp reporter) reports(batch []*task) []outbox.Report {
	var all []outbox.Report
	// An endpoint whose URL or headers have changed gets a report for each version.
	type target struct{ name, url, headers string }
	index := map[target]int{}
	for _, t := range batch {
		if t.follower {
			continue // Its leader speaks for the one request.
		}
		to := target{name: t.crew.name}
		if t.Endpoint != nil {
			to.url, to.headers = t.Endpoint.URL, t.Endpoint.Headers
		}
		i, seen := index[to]
		if !seen {
			i, index[to] = len(all), len(all)
			all = append(all, outbox.Report{Destination: t.crew.name})
		}
		rp.add(&all[i], t)
		if t.Endpoint != nil && t.health != healthy && t.health != unused {
			all[i].URLHash, all[i].Retried = t.Endpoint.Fingerprint(), append(all[i].Retried, t.ID)
		}
	}
	return all
}

func (rp reporter) add(r *outbox.Report, t *task) {
	r.CooldownFor = max(r.CooldownFor, t.result.Cooldown.Seconds())
	// A destination that has said outright that it is unavailable is believed,
	// whatever other requests in flight at the time go on to show.
	outright := r.Code != "" && r.TripsAt == 0
	probe := outbox.ProbePassed

	health := t.health
	switch {
	case t.accepted():
		r.Accepted, r.Refusals = true, nil
	case t.refused():
		r.Refusals = append(r.Refusals, rp.refusal(t))
	}
	// Like refusals make a run of their own. For the run of failures, they are answers.
	if health == refusing && t.result.Refusal.Limit > 0 {
		health = answered
		if t.result.Outcome == dedupe.Declined {
			health = healthy
		}
	}

	switch health {
	case unused:
		probe = outbox.ProbeUnused
		if rate := t.settings().Rate; rate > 0 {
			r.UnusedFor += 1 / rate
		}
	case undecided:
		probe = outbox.ProbeUnused
	case answered:
	case healthy:
		r.Succeeded = true
		if !outright {
			r.Failed, r.Code = nil, ""
		}
	case refusing, failing, unavailable:
		probe = outbox.ProbeFailed
		r.Failed = append(r.Failed, t.ID)
		if !outright || t.health == unavailable {
			rp.addFailure(r, t)
		}
	}
	if t.Probe > 0 {
		r.Probe = probe
	}
}

func (rp reporter) addFailure(r *outbox.Report, t *task) {
	r.Code, r.Reason, r.TripsAt = cmp.Or(t.result.Code, "failing"), t.result.Detail, runToHold(t.health)
	r.AskedFor = max(r.AskedFor, min(t.result.RetryAfter, longestAskedWait).Seconds())
	r.HoldFor = max(r.AskedFor, min(rp.delay(t.settings().Retry, t.Probe), longestProbeWait).Seconds())
	// A 429 that says when to come back knows better than the backoff, even if that is sooner.
	if t.result.Outcome == dedupe.Throttled && r.AskedFor > 0 {
		r.HoldFor = r.AskedFor
	}
	switch {
	case !t.crew.endpoint:
	case t.result.Outcome == dedupe.Held: // Only the operator's proxy gives an endpoint this outcome.
	case t.result.ProxyIdleFor > rp.disableAfter/2: // The proxy reaches nobody, so it may be what is down.
	case t.result.Outcome == dedupe.Gone:
		r.DisableAfter = new(0.0)
	case r.DisableAfter == nil:
		r.DisableAfter = new(rp.disableAfter.Seconds())
	}
}

// runToHold is how many different messages must fail like this to hold their destination.
func runToHold(h health) int {
	switch h {
	case refusing:
		return refusingRun
	case failing:
		return failingRun
	default:
		return 0
	}
}
