package dispatch

import (
	"maps"
	"slices"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// workload is what a process has in hand at one moment.
type workload struct {
	at          time.Time
	leaseMargin time.Duration
	// endpoints are the settings that all endpoints share, and freeSlots is how many
	// more messages they may claim between them.
	endpoints *senders.Settings
	freeSlots int
	turns     turns
	// largeBytes adds up the large payloads that are claimed.
	largeBytes int64
	crews      []crewLoad
	// full names the destinations that have too many unwritten results to take more.
	full []string
}

// crewLoad is what one crew has in hand. The type crew explains the fields.
type crewLoad struct {
	name     string
	settings *senders.Settings
	endpoint bool
	tenant   int64

	claimed, waiting, workers, alarms int
	largeBytes                        int64
	// delivered is how many messages it delivers in a round.
	delivered   int
	spacedUntil time.Time
}

// planClaim says what the process has room for, and whether there is any room at all.
func planClaim(w workload, now time.Time) (plan outbox.Plan, wanted bool) {
	want := func(s *senders.Settings, room int) outbox.Want {
		return outbox.Want{Room: room, Rate: s.Rate, Lease: s.Lease(w.leaseMargin).Seconds()}
	}
	free := max(w.freeSlots, 0)
	plan = outbox.Plan{
		Bytes:        largeBudget - w.largeBytes,
		Destinations: map[string]outbox.Want{},
		Endpoints:    want(w.endpoints, w.endpoints.Concurrency),
	}
	plan.Endpoints.Free = free
	planEndpoints(&plan, w, now)

	for i := range w.crews {
		if c := &w.crews[i]; !c.endpoint && c.room() > 0 {
			mine := want(c.settings, c.room())
			mine.Bytes = c.largeBytes
			plan.Destinations[c.name] = mine
		}
	}
	for _, name := range w.full {
		if delete(plan.Destinations, name); outbox.IsEndpoint(name) {
			plan.BusyEndpoints[name] = outbox.Holding{}
		}
	}
	// Any endpoint may have work, so one free slot is reason enough to claim.
	return plan, len(plan.Destinations) > 0 || free > 0
}

// roomyAfter reports whether a claim was so far from every limit on room that it cannot have left a message for want of it.
func (w workload) roomyAfter(claimed []*outbox.Message, maxInFlight int) bool {
	if len(claimed) >= fewClaimed || w.largeBytes > 0 || len(w.full) > 0 {
		return false
	}
	taken, slots := map[string]int{}, maxInFlight-w.freeSlots
	for _, m := range claimed {
		taken[m.Destination]++
		endpoint := outbox.IsEndpoint(m.Destination)
		if m.Size > outbox.LargePayload || endpoint && taken[m.Destination] >= w.endpoints.Concurrency {
			return false
		} else if endpoint {
			slots++
		}
	}
	return slots*roomyShare <= maxInFlight && !slices.ContainsFunc(w.crews, func(c crewLoad) bool {
		return c.alarms > 0 || w.at.Before(c.spacedUntil) || c.claimed+taken[c.name] >= c.settings.Concurrency
	})
}

// planEndpoints adds the tenants and the busy endpoints to a plan. Each claim must write
// and parse their lists, so it leaves out the entries that would change little or nothing.
func planEndpoints(plan *outbox.Plan, w workload, now time.Time) {
	plan.Tenants = shareOut(w, now)
	plan.BusyEndpoints = map[string]outbox.Holding{}
	tenants := plan.Tenants.Busy

	singles := 0
	for i := range w.crews {
		c := &w.crews[i]
		// The claim visits no endpoint of a tenant that has its share.
		if !c.endpoint || tenants[c.tenant].Room == 0 {
			continue
		}
		h := outbox.Holding{Room: c.endpointRoom(plan.Endpoints.Free, tenants[c.tenant].Room, now), Claimed: c.claimed, Bytes: c.largeBytes}
		if plan.BusyEndpoints[c.name] = h; single(h) {
			singles++
		}
	}
	// Many single endpoints share the entry of the idle ones, which then leaves a place for their one message.
	if singles > mostSinglesListed && plan.Endpoints.Room > 1 {
		plan.Endpoints.Room--
		maps.DeleteFunc(plan.BusyEndpoints, func(_ string, h outbox.Holding) bool { return single(h) })
	}
	maps.DeleteFunc(tenants, func(_ int64, h outbox.Holding) bool { return single(h) })
}

// single reports whether an endpoint or a tenant has one small message, and room for more.
// A claim that takes it for an idle one exceeds its share by no more than that message.
func single(h outbox.Holding) bool { return h.Claimed == 1 && h.Bytes == 0 && h.Room > 0 }

// ahead is how many messages to claim beyond the concurrency: as many as the crew
// delivers in a round. So a slow destination gets none.
func (c *crewLoad) ahead() int {
	// A rate spaces the claims, so requests must start as soon as they are claimed.
	// A message that must not repeat waits for a commit anyway, and gains nothing.
	if !c.settings.MayRepeat || c.settings.Rate > 0 {
		return 0
	}
	return min(c.delivered, maxAhead)
}

// room is how many more messages the crew can take.
func (c *crewLoad) room() int {
	ahead := c.ahead()
	room := min(c.settings.Concurrency+ahead-c.claimed, maxClaim)
	if c.alarms > 0 || room < 0 || (c.waiting > 0 && room < ahead/refillShare) {
		return 0
	}
	return room
}

// endpointRoom is room, less what an endpoint must leave to the others.
func (c *crewLoad) endpointRoom(freeSlots, tenantRoom int, now time.Time) int {
	if now.Before(c.spacedUntil) {
		return 0
	}
	room := min(c.room(), maxEndpointClaim)
	// The SQL applies the share too, but always grants one message. That is right
	// for an endpoint that has none. One that has its share must ask for nothing.
	if c.claimed > 0 {
		room = min(room, endpointShareOf(freeSlots, tenantRoom, c.claimed))
	}
	return room
}

// idle reports whether an endpoint's crew can be forgotten. A fast one is kept between
// its batches, since a new crew would not know how far to claim ahead.
func (c *crewLoad) idle() bool {
	return c.endpoint && c.claimed == 0 && c.workers == 0 && c.alarms == 0 && c.ahead() <= c.settings.Concurrency
}

// runningLow reports whether a crew that has just finished a task should wake the
// claimer. It does when nothing waits, and once on the way there, when room opens.
func runningLow(waiting, delivered int) bool { return waiting == 0 || waiting == delivered/refillShare }

// progress is how a crew's latest requests went.
type progress struct {
	// recent counts the deliveries in the round that began at roundStart, and
	// earlier those in the round before.
	recent, earlier int
	roundStart      time.Time
	// failures counts the failed requests since the last success.
	failures int
}

// roundFor is the length of that round. Slow claims, as over a long link or
// under an old snapshot, must each bring more messages to keep the workers busy.
func roundFor(claimTook, leaseMargin time.Duration) time.Duration {
	return min(max(shortestRound, claimsPerRound*claimTook), leaseMargin/roundsPerMargin)
}

// at starts a new round if the current one is over.
func (p progress) at(now time.Time, round time.Duration) progress {
	switch age := now.Sub(p.roundStart); {
	case age >= 2*round:
		p.recent, p.earlier, p.roundStart = 0, 0, now
	case age >= round:
		p.recent, p.earlier, p.roundStart = 0, p.recent, now
	}
	return p
}

// after counts one finished task. A failure forgets the deliveries, so that nothing
// is claimed ahead for a destination that may be going down.
func (p progress) after(h health) progress {
	switch h {
	case healthy:
		p.recent, p.failures = p.recent+1, 0
	case failing, refusing:
		p.recent, p.earlier, p.failures = 0, 0, p.failures+1
	case unused, undecided, answered, unavailable:
	}
	return p
}

// delivered is the deliveries per round. The current round may have only just begun.
func (p progress) delivered() int { return max(p.recent, p.earlier) }

// spacedAfter is when an endpoint may next be claimed for, once it has got one more
// message from a claim made at the given time.
func spacedAfter(spacedUntil, crowdedUntil, claimed time.Time) time.Time {
	if !claimed.Before(crowdedUntil) {
		return spacedUntil
	}
	return claimed.Add(max(spacedUntil.Sub(claimed), 0) + crowdedGap)
}

// startWait is how long after its claim a task may still start. A later one is given
// back, since its request and its result might not fit in the rest of the lease.
func startWait(lease, margin time.Duration) time.Duration {
	return max(margin/startShare, min(lease/startShare, leastStartWait))
}
