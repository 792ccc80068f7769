package dispatch

import (
	"context"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// job is a leased message on its way through the engine.
type job struct {
	*outbox.Message
	lane *lane
	// startBy is the last moment to begin, and leaseEnd the last for any
	// request. Both are by this machine's clocks, and err early.
	startBy, leaseEnd time.Time

	// change is nil for a delivered webhook, which is recorded from the rest.
	change  *outbox.Change
	result  senders.Result
	started time.Time
	took    time.Duration
	health  health
	alarm   bool
}

func (j *job) isWebhook() bool { return j.lane.dest.Settings.MayRepeat }

// skip records a change for which no request was made.
func (j *job) skip(c outbox.Change) {
	if j.isWebhook() {
		c.Attempts-- // The claim counted one.
	}
	j.change = &c
}

func (j *job) giveBack() { j.skip(j.Release()) }

// handle does what the rule says, and leaves the result in the job.
func (e *Engine) handle(p phases, j *job) {
	d := j.lane.dest
	gone := j.Key == "" || j.State.Finished() || (d == e.Endpoints && j.Endpoint == nil)
	if gone || p.working.Err() != nil || (senders.Passed(j.startBy) && !e.renew(p.working, j)) {
		j.giveBack()
		return
	}

	switch decision := d.Settings.Policy().Decide(j.Row, j.Now()); {
	case decision.Step == dedupe.Skip:
		c := j.Change(decision.Next, 0)
		if decision.Next.Cause != "" {
			c.Explain(decision.Next.Cause, "", "")
		}
		j.skip(c)
	case decision.Step == dedupe.Send && j.isWebhook():
		e.send(p, j, j.Now(), j.Body, decision.NotAfter)
	case decision.Step == dedupe.Send:
		e.sendGuarded(p, j, decision.NotAfter)
	case j.isWebhook():
		// An imported processing or unknown webhook has no provider to ask.
		j.skip(j.Change(dedupe.Next{Row: j.Row, When: dedupe.Never}, 0))
	default:
		_, end := e.Tracer.Start(outbox.KindLook, j.Message)
		change, finding := d.Reconciler.Look(p.working, j.Message, true)
		end(finding.Verdict.String(), finding.Result)
		j.change = &change
		if change.Entry != nil {
			j.result, j.health = finding.Result, lookHealth(finding, !change.PermitUntil.IsZero())
			e.Observer.Looked(d.Name, finding.Verdict)
		}
	}
}

// renew gives a large message, which a slow link took long to load, its whole
// lease again. Given back, it would only be loaded as slowly once more.
func (e *Engine) renew(ctx context.Context, j *job) bool {
	if j.Size <= outbox.LargePayload {
		return false
	}
	lease := e.lease(j.lane.dest)
	end := time.Now().Add(lease)
	held, err := e.Store.Extend(ctx, j.Message, lease)
	if held {
		j.leaseEnd = end
	}
	return held && err == nil
}

// sendGuarded sends an email or a charge, after committing the intent to.
func (e *Engine) sendGuarded(p phases, j *job, notAfter time.Time) {
	prepared, err := j.Request(j.lane.dest.Provider)
	if err != nil {
		j.skip(j.RefusePayload(err))
		return
	}
	j.Body = nil
	in := outbox.Attempt{Message: j.Message, Charge: (*outbox.Charge)(prepared.Charge)}
	if !j.Frozen {
		in.Request = prepared.Frozen
	}
	started := j.Now()
	switch committed, err := e.intend(in); {
	case committed:
		j.Attempts++
		e.send(p, j, started, prepared.Frozen, notAfter)
	case outbox.Unreachable(err):
		j.withdraw()
	default:
		// Nothing was written. The row may be locked by an application, so it
		// waits a little, and the ledger is left alone.
		j.giveBack()
		j.change.DueAt = j.Now().Add(min(j.lane.dest.Settings.Retry.Initial, time.Second))
	}
}

// withdraw undoes an intent, committed or not, that led to no request.
func (j *job) withdraw() {
	c := j.Change(dedupe.Next{Row: j.Row, When: dedupe.Again}, 0)
	c.Thaw = !j.isWebhook() && !j.InDoubt()
	j.change = &c
}

// send makes the one request of an attempt.
func (e *Engine) send(p phases, j *job, started time.Time, body []byte, notAfter time.Time) {
	d := j.lane.dest
	req := senders.Request{Key: j.Key, Body: body, NotAfter: j.leaseEnd, Endpoint: (*senders.Endpoint)(j.Endpoint)}
	if !notAfter.IsZero() && j.Local(notAfter).Before(req.NotAfter) {
		req.NotAfter = j.Local(notAfter)
	}
	began := time.Now()
	ctx, cancel := context.WithTimeout(p.sending, min(d.Settings.Timeout, j.leaseEnd.Sub(began)))
	result := senders.Result{Outcome: dedupe.Retry, Code: senders.CodeDeadline}
	if !senders.Passed(req.NotAfter) {
		var end func(string, senders.Result)
		req.Traceparent, end = e.Tracer.Start(outbox.KindAttempt, j.Message)
		result = d.Sender.Send(ctx, req)
		end(result.Outcome.String(), result)
	}
	cancel()

	interrupted := p.sending.Err() != nil && result.Status == 0
	if result.Outcome == dedupe.Retry && (interrupted || result.Code == senders.CodeDeadline) {
		j.Attempts--
		j.withdraw()
		return
	}
	if interrupted {
		result.Code, result.Detail = "interrupted", "the dispatcher stopped before the reply came"
	} else {
		j.health = sendHealth(result)
	}
	j.result, j.started, j.took = result, started, time.Since(began)
	e.Observer.Attempted(d.Name, result.Outcome, j.took)
	if result.Outcome != dedupe.Sent || !j.isWebhook() {
		j.conclude(interrupted, e.ReconcileInterval)
	}
}

// conclude turns the job's result into a change.
func (j *job) conclude(interrupted bool, watchEvery time.Duration) {
	d, result, now := j.lane.dest, j.result, j.Now()
	next := d.Settings.Policy().AfterSend(j.Row, dedupe.SendResult{
		Outcome: result.Outcome, Caution: result.Caution, Started: j.started, Ended: now,
		Excused: interrupted || j.Probe > 0,
	})
	var wait time.Duration
	switch {
	case next.When == dedupe.Watch:
		wait = j.WatchDelay(next.State, watchEvery)
	case next.When == dedupe.Backoff && (interrupted || (result.Outcome == dedupe.Gone && j.Endpoint != nil)):
		next.When = dedupe.Again
	default:
		wait = max(j.backoff(next, now), result.RetryAfter)
	}

	c := j.Change(next, wait)
	if !next.Spent {
		c.Attempts--
	}
	if !j.isWebhook() {
		// A request that certainly had no effect need not be repeated as it was.
		c.Thaw = !next.InDoubt()
	}
	c.ProviderID, c.Warning = result.ProviderID, result.Caution
	c.Explain(next.Cause, result.Code, result.Detail)
	c.Entry = &outbox.Entry{
		At: j.started, Kind: outbox.KindAttempt, Outcome: result.Outcome.String(), Attempt: j.Attempts,
		DurationMS: int(j.took.Milliseconds()), HTTPStatus: result.Status,
		ErrorCode: result.Code, Detail: result.Detail, Reply: result.Reply, ProviderID: result.ProviderID,
	}
	j.change = &c
}

// backoff is the retry delay, shortened so that the last try is not late.
func (j *job) backoff(next dedupe.Next, now time.Time) time.Duration {
	d := j.lane.dest
	wait := d.Settings.Retry.Delay(j.Waits)
	if left := d.Settings.Retry.GiveUpAfter - j.TriedFor - j.took; left > 0 && next.Spent {
		wait = min(wait, left)
	}
	if left := next.SendBefore.Sub(now); !next.SendBefore.IsZero() {
		wait = min(wait, max(left, 0))
	}
	// A message in doubt is best settled by a retry while its key is live.
	if left := d.Settings.Policy().WindowEnd(next.Row).Sub(now); next.InDoubt() && left > 0 {
		wait = min(wait, max(left/2, min(d.Settings.Retry.Initial, left)))
	}
	return wait
}
