package dispatch

import (
	"context"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// send makes the one request of an attempt. It writes nothing after notAfter, or
// after the lease ends. Both started and notAfter are by the database's clock.
// The caller gives the request its body and its credential.
func (e *Engine) send(p phases, t *task, started time.Time, req senders.Request, notAfter time.Time) {
	d := t.crew.dest
	req.Key, req.NotAfter, req.Endpoint = t.Key, t.writeBy(notAfter), (*senders.Endpoint)(t.Endpoint)
	began := time.Now()
	ctx, cancel := context.WithTimeout(p.sending, min(d.Settings.Timeout, t.leaseEnd.Sub(began)))
	result := senders.Result{Outcome: dedupe.Retry, Code: senders.CodeDeadline}
	if !senders.Passed(req.NotAfter) {
		var end func(string, senders.Result)
		req.Traceparent, end = e.Tracer.Start(outbox.KindAttempt, t.Message)
		result = spareProbe(t, d.Sender.Send(ctx, req))
		end(result.Outcome.String(), result)
	}
	cancel()
	result = e.waitOutOwnRefusal(p.sending, t, result)
	if result.Notice != "" {
		e.Log.Warn(result.Notice, "destination", t.Destination, "key", t.Key)
	}

	interrupted, noAttempt := noteInterruption(p, &result)
	if noAttempt {
		t.Attempts--
		t.withdraw()
		return
	}
	if !interrupted {
		t.health = sendHealth(result)
	}
	t.result, t.started, t.took = result, started, time.Since(began)
	e.Observer.Attempted(d.Name, result.Outcome, t.took)
	// Only a change can clear the doubt that a message was inserted with.
	if delivery := result.Outcome == dedupe.Sent && d.Settings.MayRepeat && !t.InDoubt(); !delivery {
		e.conclude(t, interrupted)
		if e.endsAtOldURL(p.sending, t) {
			e.conclude(t, true)
		}
	}
	e.witness(p.sending, t, req.Credential)
}

// noteInterruption reports whether a shutdown cut a request short, and if so says that in its result.
// A request is no attempt if nothing was written, through no fault of the destination.
func noteInterruption(p phases, result *senders.Result) (interrupted, noAttempt bool) {
	interrupted = p.sending.Err() != nil && result.Status == 0
	if interrupted {
		result.Code, result.Detail = "interrupted", "the dispatcher stopped before the reply came"
	}
	return interrupted, result.Outcome == dedupe.Retry && (interrupted || result.Code == senders.CodeDeadline)
}

// writeBy is the last moment to write a request, by this machine's clocks. notAfter is by the database's, or zero.
func (t *task) writeBy(notAfter time.Time) time.Time {
	if !notAfter.IsZero() && t.Local(notAfter).Before(t.leaseEnd) {
		return t.Local(notAfter)
	}
	return t.leaseEnd
}

// witness tells the reconciler of the object that a task's request has made, if it has.
func (e *Engine) witness(ctx context.Context, t *task, credential senders.Credential) {
	if d := t.crew.dest; !d.Settings.MayRepeat && !t.FollowUp && t.accepted() && t.result.ProviderID != "" {
		if err := d.Reconciler.Witness(ctx, t.Message, credential.Fingerprint, t.result.ProviderID); err != nil {
			e.Log.Warn("cannot note which account the API key is of", "destination", t.Destination, "error", err)
		}
	}
}

// conclude turns the result of a task's request into a change. Excused means that the
// request was cut short, or went to the wrong place: the message is then due again at once.
func (e *Engine) conclude(t *task, excused bool) {
	s, result, now := t.settings(), t.result, t.Now()
	next := s.Policy().AfterSend(t.Row, dedupe.SendResult{
		Outcome: result.Outcome, Caution: result.Caution, Started: t.started, Ended: now,
		Excused: excused || t.Probe > 0,
	})
	var wait time.Duration
	switch {
	case next.When == dedupe.Watch:
		wait = t.WatchDelay(next.State, e.ReconcileInterval)
	case next.When == dedupe.Backoff && (excused || (result.Outcome == dedupe.Gone && t.Endpoint != nil)):
		// The message keeps its place, for the next process or for when the endpoint is enabled again.
		next.When = dedupe.Again
	default:
		wait = retryDelay(s, failure{next: next, took: t.took, retryAfter: result.RetryAfter, backoff: s.Retry.Delay(t.Waits)}, now)
	}
	t.settle(next, wait)
}

// settle makes the change for a request whose result the rule has judged.
func (t *task) settle(next dedupe.Next, wait time.Duration) {
	s, result := t.settings(), t.result
	c := t.Change(next, wait)
	if !next.Spent {
		c.Attempts--
	}
	if !s.MayRepeat {
		// Only a message in doubt must be sent again exactly as it was. Any other may be edited.
		c.Thaw = !next.InDoubt()
	}
	if result.NextRequest != "" && !next.State.Finished() {
		c.Request, c.Thaw = []byte(result.NextRequest), false
	}
	c.ProviderID, c.Warning, c.Sighting = result.ProviderID, result.Caution.Late(), result.Sighting
	c.Explain(next.Cause, result.Code, result.Detail)
	c.Entry = &outbox.Entry{
		At: t.started, Kind: outbox.KindAttempt, Outcome: result.Outcome.String(), Attempt: t.Attempts,
		DurationMS: int(t.took.Milliseconds()), HTTPStatus: result.Status,
		ErrorCode: result.Code, Detail: result.Detail, Reply: result.Reply, ProviderID: result.ProviderID,
	}
	t.change = &c
}
