package dispatch

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// spareProbe keeps a probe from failing for a refusal that may be the very cause of the
// hold. If the message is at fault, it fails at a later attempt that is no probe.
func spareProbe(t *task, result senders.Result) senders.Result {
	if t.Probe > 0 && result.Outcome == dedupe.Rejected && result.Refusal.Limit > 0 {
		result.Outcome = dedupe.Blocked
	}
	return result
}

// refused reports whether the task's result counts towards a run of like refusals.
// A waiting message counts only once, or a few of them alone would make a run.
func (t *task) refused() bool {
	again := t.result.Outcome == dedupe.Blocked && t.Waits > 0 && t.Probe == 0
	return t.result.Refusal.Limit > 0 && !t.result.Replayed && !again
}

// accepted reports whether the provider has just taken the task's request, which ends any run of refusals.
func (t *task) accepted() bool { return t.health == healthy && !t.started.IsZero() }

func (rp reporter) refusal(t *task) outbox.Refusal {
	const subjectLength = 16
	result := t.result
	subject := cmp.Or(result.Refusal.Subject, strconv.FormatInt(t.ID, 10))
	r := outbox.Refusal{
		Kind: result.Code, Subject: dedupe.Hash(subject)[:subjectLength], TripsAt: result.Refusal.Limit,
		Declined: result.Outcome == dedupe.Declined, Probe: t.Probe > 0, Reason: result.Detail,
		HoldFor: min(rp.delay(t.settings().Retry, t.Probe), longestProbeWait).Seconds(),
	}
	if r.TripsAt > 1 {
		r.Reason = fmt.Sprintf("%d messages in a row were refused alike. If they are at fault themselves, cancel the others like them. The last: %s",
			r.TripsAt, result.Detail)
	}
	// A probe that is declined, or left in doubt, is used up. So such probes are few.
	if r.Declined || result.Outcome == dedupe.Doubt {
		r.HoldFor = longestAskedWait.Seconds()
	}
	return r
}
