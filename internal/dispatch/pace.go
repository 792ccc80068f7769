package dispatch

import (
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
}

// poll is how one claim went.
type poll struct {
	began   time.Time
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
	return p, sleep
}

// growingSleep is the sleep before the next try, when tries have brought nothing for so long.
func growingSleep(lasted, shortest, longest time.Duration) time.Duration {
	return min(max(lasted/sleepShare, shortest), longest)
}
