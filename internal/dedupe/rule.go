package dedupe

import "time"

// State is a value of outbox.messages.state.
type State string

// The states of a message.
const (
	StatePending    State = "pending"
	StateProcessing State = "processing"
	StateSent       State = "sent"
	StateDeclined   State = "declined"
	StateFailed     State = "failed"
	StateUnknown    State = "unknown"
	StateCancelled  State = "cancelled"
)

// States lists every State.
func States() []State {
	return []State{StatePending, StateProcessing, StateSent, StateDeclined, StateFailed, StateUnknown, StateCancelled}
}

// Finished reports whether the dispatcher has no more to do for such a message.
func (s State) Finished() bool { return s != StatePending && s != StateProcessing && s != StateUnknown }

// Policy is the part of a destination's settings that the rule needs.
type Policy struct {
	Traits
	KeyWindow, Settle, GiveUpAfter time.Duration
	// LookFirst asks for a look before every message's first request.
	LookFirst bool
}

// Row is what the database knows of a message. A zero time means none.
type Row struct {
	State                            State
	CreatedAt, SendAfter, SendBefore time.Time
	// DueSince is when it first became due, if an edit has moved that later.
	DueSince time.Time
	// DoubtSince and DoubtUntil bracket the requests that may have had their effect.
	DoubtSince, DoubtUntil time.Time
	// PermitUntil is set by a look that found nothing, and allows one send.
	PermitUntil time.Time
	Caution     Caution
	// TriedFor is the time since the first claim, less any time paused or held.
	TriedFor time.Duration
	// LostLeases counts attempts in a row whose results were never recorded.
	LostLeases int
	// Unanswered means that an earlier attempt got no answer. It matters only with
	// the trait MayRepeat, since such a message is never put in doubt.
	Unanswered bool
	// Credential is the fingerprint of the credential that made the last request, if that was stored.
	Credential string
	// OtherCredential means that the message is in doubt, and that the credential in hand is
	// not known to be that one. Another account would not know the idempotency key.
	OtherCredential bool
	// FollowUp means that the message acts on an object which others can change too, as a
	// refund does on a payment. Each of its requests needs a look of its own first.
	FollowUp bool
	// Remembered means that its last request met its own stored refusal. See KeyRemembered.
	Remembered bool
	// Superseding means that it was corrected after a refusal which left an object at the provider.
	Superseding bool
	// Stranded means that it is in a batch which can never be sent again, as when another member has left it.
	Stranded bool
	// RestoredAt is a recent restore that may have lost the message after it went in a batch. Its first request needs a look.
	RestoredAt time.Time
}

// InDoubt reports whether a message that must not repeat may have had its effect.
func (r Row) InDoubt() bool { return !r.DoubtSince.IsZero() }

// FirstDue is the first moment at which a request could have been made.
func (r Row) FirstDue() time.Time {
	if r.SendAfter.After(r.CreatedAt) {
		return earliest(r.SendAfter, r.DueSince)
	}
	return earliest(r.CreatedAt, r.DueSince)
}

// Step is what a worker does with a row that it has leased.
type Step uint8

const (
	// Look asks the provider and sends nothing. As the zero value it is the safe one.
	Look Step = iota
	// Send makes one request, no later than Decision.NotAfter.
	Send
	// Skip makes no request, and records Decision.Next.
	Skip
)

// Decision is the rule's answer.
type Decision struct {
	Step     Step
	NotAfter time.Time
	Next     Next
}

// lostLeaseLimit bounds the sends of a message whose results cannot be
// recorded. It is high enough that deploys alone do not reach it.
const lostLeaseLimit = 5

// Decide is the one rule that gates every send: inside the key's window, send
// with the same key; outside it, look first.
func (p Policy) Decide(r Row, now time.Time) Decision {
	r = p.withoutNeedlessDoubt(r)
	expired, spent := r.expired(now), p.spent(r)

	end := p.WindowEnd(r)
	overdue := !end.IsZero() && !now.Before(end)
	permitted := now.Before(r.PermitUntil) && (r.Caution == "" || p.mayResendFollowUp(r, now) || (r.Caution == BatchError && !overdue))

	switch {
	case r.State.Finished():
		return Decision{Step: Skip, Next: Next{Row: r}}
	case r.State != StatePending:
		return Decision{Step: Look}
	case r.InDoubt() && (expired || spent || r.Caution.forbidsSend() || r.OtherCredential || r.Stranded):
		return Decision{Step: Look}
	case expired && overdue && !permitted && r.FirstDue().Before(r.SendBefore):
		// Cancelling would promise that it had no effect, but a restored backup
		// may have forgotten an attempt. Only a look can tell.
		return Decision{Step: Look}
	case expired && r.Unanswered && p.MayRepeat:
		return Decision{Step: Skip, Next: r.end(StateFailed, CauseExpired)}
	case expired:
		return Decision{Step: Skip, Next: r.end(StateCancelled, CauseExpired)}
	case spent:
		return Decision{Step: Skip, Next: r.end(StateFailed, CauseGaveUp)}
	case now.Before(r.SendAfter):
		return Decision{Step: Skip, Next: Next{Row: r, When: At, Time: r.SendAfter}}
	case permitted:
		return Decision{Step: Send, NotAfter: earliest(r.PermitUntil, r.SendBefore)}
	case overdue, r.FollowUp, r.InDoubt() && !p.RetriedInDoubt, !r.InDoubt() && (p.LookFirst || r.Remembered || r.Superseding):
		return Decision{Step: Look}
	case r.Caution == BatchError, !r.RestoredAt.IsZero():
		return Decision{Step: Look}
	}
	return Decision{Step: Send, NotAfter: earliest(end, r.SendBefore)}
}

// mayResendFollowUp reports whether a follow-up is one that the key alone keeps from repeating.
// Any other message would be sent again with no look, so its look need not wait for the list to settle.
func (p Policy) mayResendFollowUp(r Row, now time.Time) bool {
	return r.FollowUp && r.InDoubt() && p.RetriedInDoubt && now.Before(p.WindowEnd(r)) &&
		!r.Caution.forbidsSend() && !r.OtherCredential && !r.expired(now) && !p.spent(r)
}

func (r Row) expired(now time.Time) bool { return !r.SendBefore.IsZero() && !now.Before(r.SendBefore) }

func (p Policy) spent(r Row) bool {
	return r.LostLeases >= lostLeaseLimit && r.TriedFor >= p.GiveUpAfter
}

// withoutNeedlessDoubt ends the doubt of a message that may repeat. Such a message
// can be imported in doubt, or put there before its destination's type is known.
func (p Policy) withoutNeedlessDoubt(r Row) Row {
	if p.MayRepeat && r.State == StatePending && r.InDoubt() {
		r.DoubtSince, r.Unanswered = time.Time{}, true
	}
	return r
}

// WindowEnd is when the provider may have forgotten the key, or zero if that
// does not matter yet. See Traits.WindowFromDoubt for when the window starts.
func (p Policy) WindowEnd(r Row) time.Time {
	start := r.DoubtSince
	if !p.WindowFromDoubt {
		start = earliest(start, r.FirstDue())
	}
	if p.MayRepeat || start.IsZero() {
		return time.Time{}
	}
	return start.Add(p.KeyWindow)
}

// DoubtLimit is how long a message may stay pending in doubt while no look
// succeeds. After that it is unknown.
func (p Policy) DoubtLimit() time.Duration {
	if p.FinalAtOnce {
		return p.KeyWindow + p.Settle
	}
	return max(p.KeyWindow+p.Settle, p.GiveUpAfter)
}

// DoubtGrace is the least time after the last request in doubt, or a restore,
// that looks are given to succeed.
func (p Policy) DoubtGrace() time.Duration {
	if p.FinalAtOnce {
		return p.Settle
	}
	return p.KeyWindow
}

// earliest ignores a zero time.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}
