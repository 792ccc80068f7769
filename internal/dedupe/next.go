package dedupe

import "time"

// When says when an unfinished row is next due.
type When uint8

const (
	// Backoff is after the destination's next retry delay.
	Backoff When = iota
	// Again is at once, in the place that it had.
	Again
	// At is at Next.Time.
	At
	// Watch is at the next look at a processing or unknown message.
	// Those looks come less and less often.
	Watch
	// Never is until a person acts.
	Never
)

// Cause is an error_code that the rule gives, where no reply explains a state.
type Cause string

// The causes. A Caution can be one too.
const (
	CauseExpired  Cause = "expired"
	CauseGaveUp   Cause = "gave_up"
	CauseNotFound Cause = "not_found"
	// CauseOtherAccount means that the look may have read another account than the request went to.
	CauseOtherAccount Cause = "other_account"
)

// Next is a row as it should be recorded.
type Next struct {
	Row
	When When
	Time time.Time
	// Cause, if set, replaces the reply's error code.
	Cause Cause
	// Spent means that the request counts as an attempt.
	Spent bool
	// Vouched means that the credential in hand takes the place of Row.Credential.
	Vouched bool
}

// SendResult is what a request showed.
type SendResult struct {
	Outcome Outcome
	Caution Caution
	// Started and Ended bracket the request, from the moment its attempt was begun in the database.
	Started, Ended time.Time
	// Excused is for a probe of a held destination, or a request cut short by
	// a shutdown. Neither is the message's fault, so neither ends its retries.
	Excused bool
}

// AfterSend applies a reply to the row as it was before the request.
// Doubt is sticky: only an answer about the object itself ends it.
func (p Policy) AfterSend(r Row, reply SendResult) Next {
	r = p.withoutNeedlessDoubt(r)
	r.PermitUntil = time.Time{}
	switch reply.Outcome {
	case Sent, Processing, Declined:
		next := r.adopt(reply.Outcome, reply.Started)
		next.Spent = true
		return next
	case Blocked, Throttled, Held, Gone:
		return Next{Row: r}
	case Rejected:
		if !r.InDoubt() {
			next := r.end(StateFailed, "")
			next.Spent = true
			return next
		}
	case Doubt:
		if !p.MayRepeat {
			r.DoubtSince = earliest(r.DoubtSince, reply.Started)
			r.DoubtUntil = reply.Ended
			if reply.Caution != "" {
				r.Caution = reply.Caution
			}
			if reply.Caution == AwaitsApproval {
				next := r.unknown("", reply.Started)
				next.Spent = true
				return next
			}
		}
	case Retry:
	}

	next := Next{Row: r, Spent: true}
	if !reply.Excused && r.TriedFor+reply.Ended.Sub(reply.Started) >= p.GiveUpAfter && !r.Caution.forbidsSend() {
		if r.InDoubt() {
			next.Caution = GaveUp
		} else {
			next.State, next.Cause = StateFailed, CauseGaveUp
		}
	}
	if next.Caution.forbidsSend() {
		next.When = Again
	}
	return next
}

// Refuse is for a payload from which no request can be built.
func (r Row) Refuse() Next {
	if r.InDoubt() {
		r.State = StateUnknown
		return Next{Row: r, When: Never}
	}
	return r.end(StateFailed, "")
}

// LookResult is what a look showed.
type LookResult struct {
	Verdict Verdict
	// Outcome is a match's real status. Otherwise Throttled or Held mean that
	// the destination is at fault.
	Outcome Outcome
	// Listed is a time at or before which the provider's list was begun.
	Listed, Ended time.Time
	// SameAccount means that the look's credential could read an object made by Row.Credential.
	SameAccount bool
	// IfSettled means that a request in doubt could still overturn this Match or Moot.
	IfSettled bool
}

// NeedsSameAccount reports whether a look's result counts only if it read the account that the
// request went to. An empty list and an unpaid object both say nothing of another account.
func (r Row) NeedsSameAccount(verdict Verdict, status Outcome) bool {
	unpaid := verdict == Match && status == Declined && r.Credential != "" && r.State != StateProcessing
	return r.OtherCredential && (unpaid || (verdict == NoMatch && r.State == StatePending))
}

// permitLife is short so that a permit in a restored backup has lapsed.
const permitLife = 5 * time.Minute

// listLife is how old a list may be and still permit a send. A send that a
// restore forgot may be too new to be listed, and then only its key prevents a
// repeat. A worker that was suspended during its look could outlast that key.
const listLife = 12 * time.Hour

// AfterLook applies a look to a row. Only a complete list, begun after the last
// request in doubt has settled, can permit a send.
func (p Policy) AfterLook(r Row, s LookResult) Next {
	r.PermitUntil = time.Time{}
	settledAt := r.DoubtUntil.Add(p.Settle)
	settled := !r.InDoubt() || !s.Listed.Before(settledAt)
	if !r.InDoubt() && !r.RestoredAt.IsZero() {
		settledAt = r.RestoredAt.Add(p.Settle)
		settled = !s.Listed.Before(settledAt)
	}

	switch {
	case s.Verdict == Match && r.NeedsSameAccount(s.Verdict, s.Outcome) && !s.SameAccount:
		return r.unknown(CauseOtherAccount, s.Ended)
	case s.IfSettled && r.InDoubt() && (!settled || r.Caution.mayStillComplete()):
		return r.awaitProof(s, settled, settledAt)
	case s.Verdict == Moot:
		return r.endMoot(s.Outcome)
	case s.Verdict == Match:
		return r.adopt(s.Outcome, s.Ended)
	case s.Verdict == Conflict:
		return r.unknown("", s.Ended)
	case r.State == StateUnknown && p.FinalAtOnce && (s.Verdict == Unavailable || (s.Verdict == NoMatch && settled)):
		return Next{Row: r, When: Never}
	case r.State != StatePending:
		return Next{Row: r, When: Watch}
	case s.Verdict == Unavailable:
		return r.unknown(Cause(r.Caution), s.Ended)
	case s.Verdict == Inconclusive:
		return p.afterFailedLook(r, s)
	case p.mayResendFollowUp(r, s.Ended) && s.Ended.Sub(s.Listed) < listLife:
		r.PermitUntil = earliest(s.Ended.Add(permitLife), p.WindowEnd(r))
		return Next{Row: r, When: Again}
	case !settled && r.Caution != KeyReused:
		return Next{Row: r, When: At, Time: settledAt}
	case r.Caution == BatchOverQuota && (!r.OtherCredential || s.SameAccount) && s.Ended.Before(r.DoubtSince.Add(p.DoubtLimit())):
		// Its only request was refused, and the list agrees.
		r.DoubtSince, r.DoubtUntil, r.Caution = time.Time{}, time.Time{}, ""
		return Next{Row: r, When: Again}
	case r.Caution == BatchError && p.mayResendBatch(r, s.Ended) && (!r.OtherCredential || s.SameAccount):
		// This permit must last until every member has one. The batch's next attempt uses them all up.
		r.PermitUntil = p.WindowEnd(r)
		return Next{Row: r, When: Again, Vouched: r.OtherCredential}
	case r.Caution != "":
		return r.unknown(Cause(r.Caution), s.Ended)
	case r.Stranded && (!r.OtherCredential || s.SameAccount):
		return r.unknown(CauseNotFound, s.Ended)
	case !r.InDoubt():
		// No request is on record and none was found: permit the first.
	case r.OtherCredential && !s.SameAccount:
		return r.unknown(CauseOtherAccount, s.Ended)
	case r.OtherCredential && p.RetriedInDoubt && s.Ended.Before(p.WindowEnd(r)):
		// Retries go on under the key. The empty list is needed too, because no provider
		// promises that an account's credentials share their idempotency keys.
		return Next{Row: r, When: Again, Vouched: true}
	case !p.ResentIfNotFound:
		return r.unknown(CauseNotFound, s.Ended)
	case r.expired(s.Ended):
		return r.unknown(CauseExpired, s.Ended)
	case p.spent(r):
		return r.unknown(CauseGaveUp, s.Ended)
	}
	if s.Ended.Sub(s.Listed) >= listLife {
		return Next{Row: r, When: Again}
	}
	life := permitLife
	if p.RetriedInDoubt {
		// A restore could bring this permit back after it was used. If it lapses before
		// the provider forgets the key, a second request is a harmless replay.
		life = min(life, p.KeyWindow)
	}
	r.PermitUntil = s.Ended.Add(life)
	return Next{Row: r, When: Again, Vouched: r.OtherCredential}
}

// awaitProof is for a look whose verdict a request in doubt could still overturn.
func (r Row) awaitProof(s LookResult, settled bool, settledAt time.Time) Next {
	switch {
	case r.State != StatePending:
		return Next{Row: r, When: Watch}
	case !settled:
		return Next{Row: r, When: At, Time: settledAt}
	}
	return r.unknown(Cause(r.Caution), s.Ended)
}

// endMoot ends a follow-up whose object shows that it had no effect, and can have none.
func (r Row) endMoot(outcome Outcome) Next {
	r.DoubtSince = time.Time{}
	if outcome == Rejected {
		return r.end(StateFailed, "")
	}
	return r.end(StateCancelled, "")
}

// afterFailedLook never fails a row: it was looked at because it may have had
// its effect, on record or not.
func (p Policy) afterFailedLook(r Row, s LookResult) Next {
	outOfTime := r.TriedFor >= p.GiveUpAfter && s.Outcome != Throttled && s.Outcome != Held
	if r.InDoubt() {
		outOfTime = !s.Ended.Before(r.DoubtSince.Add(p.DoubtLimit())) && !s.Ended.Before(r.DoubtUntil.Add(p.DoubtGrace()))
	}
	if outOfTime {
		return r.unknown(Cause(r.Caution), s.Ended)
	}
	return Next{Row: r}
}

// adopt takes the provider's word on the object.
func (r Row) adopt(status Outcome, now time.Time) Next {
	switch status { //nolint:exhaustive // Any other outcome is no status of an object.
	case Sent:
		return r.end(StateSent, "")
	case Declined:
		return r.end(StateDeclined, "")
	case Processing:
		r.State, r.DoubtSince = StateProcessing, earliest(r.DoubtSince, now)
		return Next{Row: r, When: Watch}
	default:
		return r.unknown("", now)
	}
}

func (r Row) unknown(cause Cause, now time.Time) Next {
	r.State, r.DoubtSince = StateUnknown, earliest(r.DoubtSince, now)
	return Next{Row: r, When: Watch, Cause: cause}
}

func (r Row) end(state State, cause Cause) Next {
	r.State = state
	if state == StateSent || state == StateDeclined {
		r.DoubtSince = time.Time{}
	}
	return Next{Row: r, Cause: cause}
}
