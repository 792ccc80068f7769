package dedupe_test

import (
	"cmp"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
)

const lease = time.Minute

// database is what the SQL keeps of one message. A copy of it is a backup.
type database struct {
	dedupe.Row
	due, firstClaim time.Time
	// owner is the lease, which fences every write.
	owner   *worker
	started bool
}

// worker follows the engine through one lease. It can stall or die between steps.
type worker struct {
	// step is what it does next, or nil at the end.
	step               func()
	row                dedupe.Row
	leaseEnd, notAfter time.Time
	mayWrite           bool
	credential         string
}

// claim waits until the row is due, and leases it. It returns nil if it never will be.
func (w *world) claim() *worker {
	db := &w.db
	if db.State.Finished() || db.due.IsZero() {
		return nil
	}
	w.pass(db.due.Sub(w.now))
	if db.started {
		db.LostLeases++
	}
	db.firstClaim = cmp.Or(db.firstClaim, w.now)
	db.TriedFor = w.now.Sub(db.firstClaim)
	k := &worker{row: db.Row, leaseEnd: w.now.Add(lease), credential: w.credential}
	if w.changesCredentials && !w.healthy {
		k.credential = oneOf(w, "credential", "a1", "a1", "a2", "b1")
	}
	k.row.OtherCredential = db.InDoubt() && db.Credential != "" && db.Credential != k.credential
	db.owner, db.started, db.due = k, false, k.leaseEnd
	w.workers = append(w.workers, k)

	switch d := w.policy.Decide(k.row, w.now); d.Step {
	case dedupe.Skip:
		k.step = func() { w.record(k, d.Next, false) }
	case dedupe.Look:
		k.step = func() { w.look(k) }
	case dedupe.Send:
		k.notAfter = d.NotAfter
		k.step = func() { w.beginAttempt(k) }
	}
	return k
}

func (k *worker) run(steps int) {
	for ; steps > 0 && k != nil && k.step != nil; steps-- {
		step := k.step
		k.step = nil
		step()
	}
}

func (w *world) withdraw(k *worker) { w.record(k, dedupe.Next{Row: k.row, When: dedupe.Again}, false) }

func (w *world) beginAttempt(k *worker) {
	db, started := &w.db, w.now
	if db.owner != k || !w.now.Before(db.due) || db.State != dedupe.StatePending {
		w.withdraw(k)
		return
	}
	// A first request can be over a limit. It is approved after any time, and no permit outlasts that wait.
	if w.policy.MovesMoney && !db.InDoubt() && !w.healthy && oneOf(w, "needs approval", false, false, false, true) {
		db.owner, db.PermitUntil, db.due = nil, time.Time{}, w.now.Add(oneOf(w, "approved after", time.Second, 2*keyLife))
		return
	}
	db.started, db.DoubtSince, db.DoubtUntil, db.PermitUntil = true, cmp.Or(db.DoubtSince, w.now), db.due, time.Time{}
	db.Credential, k.mayWrite = k.credential, true
	k.step = func() { w.send(k, started) }
}

func (w *world) send(k *worker, started time.Time) {
	k.mayWrite = false
	if !w.now.Before(k.leaseEnd) || (!k.notAfter.IsZero() && !w.now.Before(k.notAfter)) {
		k.step = func() { w.withdraw(k) }
		return
	}
	if w.now.Before(k.row.SendAfter) || (!k.row.SendBefore.IsZero() && !w.now.Before(k.row.SendBefore)) {
		w.t.Fatalf("a request at %v is outside send_after and send_before: %+v", w.now, k.row)
	}
	got := w.transmit(k.credential)
	next := w.policy.AfterSend(k.row, dedupe.SendResult{
		Outcome: got.outcome, Caution: got.caution, Started: started, Ended: w.now,
		Excused: !w.healthy && oneOf(w, "excused", false, true),
	})
	k.step = func() {
		switch db := &w.db; {
		case w.record(k, next, true):
			if got.stored != nil {
				got.stored.recorded = true
			}
		case got.caution != "" || got.outcome == dedupe.Sent || got.outcome == dedupe.Processing || got.outcome == dedupe.Declined:
			db.Caution, db.PermitUntil = cmp.Or(db.Caution, got.caution, dedupe.LateReply), time.Time{}
		}
	}
}

// transmit is the network and the provider's moods.
func (w *world) transmit(credential string) answer {
	r := request{dedupe.Sent, w.now, w.now, credential}
	if w.healthy {
		return w.provider.serve(r)
	}
	if !w.policy.FinalAtOnce {
		r.status = oneOf(w, "status", dedupe.Sent, dedupe.Doubt, dedupe.Processing, dedupe.Declined)
	}
	r.shownAt = w.now.Add(oneOf(w, "list lag", w.policy.Settle, 0))
	switch oneOf(w, "request", "reply lost", "answered", "lost", "late", "refused") {
	case "answered":
		return w.provider.serve(r)
	case "reply lost":
		w.provider.serve(r)
	case "late":
		r.arrivesAt = r.shownAt
		w.provider.underway = append(w.provider.underway, r)
	case "refused":
		return answer{outcome: oneOf(w, "refusal", dedupe.Rejected, dedupe.Retry, dedupe.Throttled, dedupe.Held, dedupe.Blocked)}
	}
	return answer{outcome: dedupe.Doubt}
}

func (w *world) look(k *worker) {
	look := w.provider.list(w.now, k.credential)
	look.SameAccount = k.row.OtherCredential && accountOf(k.row.Credential) == accountOf(k.credential) && oneOf(w, "witness", true, false)
	if !w.healthy {
		switch oneOf(w, "list", "whole", "whole", "whole", "failed", "throttled", "unavailable", "nothing left") {
		case "nothing left":
			// This takes a read of the charge's intent, which another account's credential cannot make.
			if k.row.FollowUp && !w.changesCredentials && look.Verdict == dedupe.NoMatch {
				look.Verdict, look.Outcome, look.IfSettled = dedupe.Moot, dedupe.Rejected, true
			}
		case "failed":
			look.Verdict, look.Outcome = dedupe.Inconclusive, dedupe.Doubt
		case "throttled":
			look.Verdict, look.Outcome = dedupe.Inconclusive, dedupe.Throttled
		case "unavailable":
			look.Verdict, look.Outcome = dedupe.Unavailable, dedupe.Doubt
		}
	}
	k.step = func() {
		look.Ended = w.now
		next := w.policy.AfterLook(k.row, look)
		k.step = func() { w.record(k, next, true) }
	}
}

// record writes a result, unless the lease has passed to another.
func (w *world) record(k *worker, next dedupe.Next, heard bool) bool {
	db := &w.db
	if db.owner != k {
		return false
	}
	db.owner, db.started = nil, false
	db.State, db.DoubtSince, db.DoubtUntil, db.PermitUntil = next.State, next.DoubtSince, next.DoubtUntil, next.PermitUntil
	if next.Caution != k.row.Caution {
		db.Caution = cmp.Or(next.Caution, db.Caution)
	}
	if next.Vouched {
		db.Credential = k.credential
	}
	if heard {
		db.LostLeases = 0
	}
	switch next.When {
	case dedupe.Backoff, dedupe.Watch:
		db.due = w.now.Add(time.Second)
	case dedupe.Again:
		db.due = w.now
	case dedupe.At:
		db.due = next.Time
	case dedupe.Never:
		db.due = time.Time{}
	}
	return true
}
