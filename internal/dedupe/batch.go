package dedupe

import "time"

// BatchStep is what a worker does with a batch in doubt, once it has leased every member.
type BatchStep uint8

const (
	// Strand gives the batch up: each member is looked up, and none is sent again. As the zero value it is the safe one.
	Strand BatchStep = iota
	// AwaitLooks sends nothing yet. Some member needs a look, which may permit the request.
	AwaitLooks
	// Resend makes the same request again, under the same key.
	Resend
)

// DecideBatch is Decide for a whole batch in doubt. Its request is one for all
// the members, so it is made only if the rule allows it for each of them.
func (p Policy) DecideBatch(members []Row, now time.Time) (_ BatchStep, notAfter time.Time) {
	step, cautioned := Resend, 0
	for _, r := range members {
		if !p.mayResendBatch(r, now) || now.Before(r.SendAfter) {
			return Strand, time.Time{}
		}
		if r.Caution == BatchError {
			cautioned++
		}
		d := p.Decide(r, now)
		if d.Step != Send {
			step = AwaitLooks
		}
		notAfter = earliest(notAfter, d.NotAfter)
	}
	// The error was the whole batch's, even if a crash kept it from some members' rows.
	if cautioned > 0 && cautioned < len(members) {
		step = AwaitLooks
	}
	return step, notAfter
}

// mayResendBatch reports whether a member leaves its batch a chance of being sent again.
func (p Policy) mayResendBatch(r Row, now time.Time) bool {
	return r.State == StatePending && r.InDoubt() && !r.Stranded && p.RetriedInDoubt && now.Before(p.WindowEnd(r)) &&
		!r.Caution.forbidsSend() && !r.expired(now) && !p.spent(r)
}

// AfterBatchSend is AfterSend for one member of a batch. A batch that is Rejected does not
// say which member is at fault. So no member fails for it, and split asks for smaller batches.
// A batch in doubt is never split: its members' only protection is its key.
func (p Policy) AfterBatchSend(r Row, reply SendResult) (_ Next, split bool) {
	if reply.Outcome == Rejected && !r.InDoubt() {
		return Next{Row: r, When: Again}, true
	}
	next := p.AfterSend(r, reply)
	switch {
	case reply.Caution == BatchOverQuota:
		if next.Caution = BatchOverQuota; r.InDoubt() {
			next.Caution = BatchError // The refusal says nothing of the earlier request.
		}
		next.DoubtSince, next.DoubtUntil = earliest(r.DoubtSince, reply.Started), reply.Ended
	case reply.Outcome != Doubt || next.Caution != BatchError:
		return next, false
	}
	// No sooner look could show that the member was not queued.
	next.When, next.Time = At, next.DoubtUntil.Add(p.Settle)
	return next, false
}
