package dispatch

import (
	"slices"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

// longestRest is the sleep of an idle engine that another process polls for. It is woken when work waits.
const longestRest = time.Hour

// pace is what the claimer remembers from one poll to the next.
type pace struct {
	// lastWork is when a claim last brought messages, and claimTook how long that took.
	lastWork  time.Time
	claimTook time.Duration
	// nextSlot is the soonest that a destination's rate allows another request.
	nextSlot time.Time
	// emptyPolls counts the polls in a row that saw due rows and got none.
	emptyPolls int
	// plain means that the last messages were all of the kind that a short claim takes.
	plain bool
	// shortUntil is when a full claim is next needed, to find what has come due.
	shortUntil time.Time
}

// poll is how one claim went.
type poll struct {
	began time.Time
	// short means that it looked for new messages alone.
	short   bool
	claimed []*outbox.Message
	// more means that another claim at once may find work.
	more bool
	// retryIn, unless 0, means that the claim failed, and is the outage's backoff.
	retryIn time.Duration
	// mayRest means that the engine has nothing in hand, and another process polls for it.
	mayRest bool
	// rung means that the claim had room to spare, and that new messages wake the engine.
	rung bool
}

// earliestNext is how soon a wake may bring on the next claim.
func (last poll) earliestNext() time.Time {
	if last.rung {
		return last.began
	}
	return last.began.Add(shortestPoll)
}

// allowsShort reports whether a ring may be answered with a short claim.
func (p pace) allowsShort(now time.Time) bool { return p.plain && now.Before(p.shortUntil) }

// nextFull is the new shortUntil. Short claims follow only a full one that left nothing behind.
func (p pace) nextFull(last poll) time.Time {
	switch {
	case !last.rung || last.retryIn > 0 || last.more && (last.short || len(last.claimed) == 0):
		return time.Time{}
	case last.short:
		return p.shortUntil
	case p.nextSlot.After(last.began):
		return last.began.Add(min(longestPoll, p.nextSlot.Sub(last.began)))
	}
	return last.began.Add(longestPoll)
}

// after takes a poll into account, and says how long to sleep before the next.
func (p pace) after(last poll, now time.Time) (_ pace, sleep time.Duration) {
	for _, m := range last.claimed {
		if slot := last.began.Add(m.NextSlotIn); m.NextSlotIn > 0 && (p.nextSlot.Before(last.began) || slot.Before(p.nextSlot)) {
			p.nextSlot = slot
		}
	}
	shortest := shortestPoll
	if last.rung {
		shortest = shortestPollWhenRung
	}
	sleep = growingSleep(now.Sub(p.lastWork), shortest, longestPoll)
	switch {
	case last.retryIn > 0:
		sleep = last.retryIn
	case len(last.claimed) > 0:
		p.lastWork, p.claimTook, p.emptyPolls = now, now.Sub(last.began), 0
		p.plain = !slices.ContainsFunc(last.claimed, func(m *outbox.Message) bool { return !m.Plain })
		sleep = shortest
	case last.more:
		// The claim spent its turn parking rows behind their ordering keys, or found
		// them locked. The first soon ends, but a lock can last, so slow down in time.
		p.emptyPolls++
		sleep = min(sleep, shortestPoll*time.Duration(1+p.emptyPolls/emptyPollsPerStep))
	default:
		if p.emptyPolls = 0; last.mayRest && sleep == longestPoll {
			sleep = longestRest
		}
	}
	if until := p.nextSlot.Sub(now); until > 0 {
		sleep = min(sleep, until+slotSlack)
	}
	if p.shortUntil = p.nextFull(last); last.short {
		sleep = min(sleep, max(p.shortUntil.Sub(now), 0))
	}
	return p, sleep
}

// growingSleep is the sleep before the next try, when tries have brought nothing for so long.
func growingSleep(lasted, shortest, longest time.Duration) time.Duration {
	return min(max(lasted/sleepShare, shortest), longest)
}
