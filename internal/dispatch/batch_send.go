package dispatch

import (
	"context"
	"fmt"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// lookSpacing is how many slots of the rate lie between the looks at a batch's members.
// They go ahead of every priority, so they leave slots for urgent messages.
const lookSpacing = 2

// beginAndSendBatch is beginAndSend for a batch. It leaves a result in each member's task.
func (e *Engine) beginAndSendBatch(p phases, b *batch, credential senders.Credential, notAfter time.Time) {
	started := b.leader.Now()
	begun, err := e.Store.BeginBatch(p.sending, b.Batch)
	if !begun || err != nil {
		if aboutSomeRow(err) && !b.Resend {
			// The database refused some row. Halving finds it, and lets the others go.
			e.limitBatches(p.sending, b.members, half(len(b.members)))
		}
		e.batchNotBegun(b, err)
		return
	}
	for _, t := range b.members {
		e.troubles.endFor(subject{stepBegin, t.Destination}, t.ID, time.Now())
	}

	began := time.Now()
	result, ids := e.requestBatch(p.sending, b, senders.Request{Key: b.Key, NotAfter: b.leader.writeBy(notAfter), Credential: credential})
	interrupted, noAttempt := noteInterruption(p, &result)
	if noAttempt {
		for _, t := range b.members {
			t.withdraw()
		}
		return
	}
	if !interrupted {
		b.leader.health = sendHealth(result)
	}
	took := time.Since(began)
	for i, t := range b.members {
		t.Attempts++
		t.result, t.started, t.took = result, started, took
		if ids != nil {
			t.result.ProviderID = ids[i]
		}
		e.Observer.Attempted(t.Destination, result.Outcome, took)
	}
	if b.conclude(interrupted) {
		e.Log.Info("a batch was refused, and is split", "destination", b.leader.Destination, "messages", len(b.members), "error_code", result.Code)
		e.limitBatches(p.sending, b.members, half(len(b.members)))
	}
	e.witness(p.sending, b.leader, credential)
}

// requestBatch makes the request, with a span for each member.
func (e *Engine) requestBatch(ctx context.Context, b *batch, req senders.Request) (senders.Result, []string) {
	if senders.Passed(req.NotAfter) {
		return senders.Result{Outcome: dedupe.Retry, Code: senders.CodeDeadline}, nil
	}
	d := b.leader.crew.dest
	ctx, cancel := context.WithTimeout(ctx, min(d.Settings.Timeout, time.Until(b.leader.leaseEnd)))
	defer cancel()
	ends := make([]func(string, senders.Result), len(b.members))
	for i, t := range b.members {
		_, ends[i] = e.Tracer.Start(outbox.KindAttempt, t.Message)
	}
	result, ids := d.Provider.(senders.Batcher).SendBatch(ctx, req, b.Requests)
	for _, end := range ends {
		end(result.Outcome.String(), result)
	}
	return result, ids
}

// conclude turns the members' results into changes, and reports whether the batch must be split.
func (b *batch) conclude(interrupted bool) (split bool) {
	leader := b.leader
	s, result, now := leader.settings(), leader.result, leader.Now()
	reply := dedupe.SendResult{
		Outcome: result.Outcome, Caution: result.Caution, Started: leader.started, Ended: now, Excused: interrupted || leader.Probe > 0,
	}
	// One backoff for all, so that they come due together.
	backoff := s.Retry.Delay(leader.Waits)
	for i, t := range b.members {
		var next dedupe.Next
		next, split = s.Policy().AfterBatchSend(t.Row, reply)
		switch {
		case next.When == dedupe.Backoff && interrupted:
			next.When = dedupe.Again
		case next.When == dedupe.At && s.Rate > 0:
			next.Time = next.Time.Add(time.Duration(float64(i*lookSpacing) / s.Rate * float64(time.Second)))
		}
		wait := retryDelay(s, failure{next: next, took: t.took, retryAfter: result.RetryAfter, backoff: backoff}, now)
		t.settle(next, wait)
		if next.When == dedupe.Backoff {
			t.change.DueAt = now.Add(wait)
		}
		b.explain(t.change, i, split)
	}
	return split
}

// explain adds a member's place in the batch to its history.
func (b *batch) explain(c *outbox.Change, i int, split bool) {
	place := fmt.Sprintf("message %d of %d in %s", i+1, len(b.members), b.Key)
	if c.Entry.Detail != "" {
		place += ": " + c.Entry.Detail
	}
	if c.Entry.Detail = place; split {
		// The fault is most likely another member's, so the message's own row shows none.
		c.Entry.Detail += "; it is split to find the message at fault"
		c.ErrorCode, c.LastError = nil, ""
	}
}

// batchNotBegun is notBegun for a batch. The members wait together, and only the leader is reported.
func (e *Engine) batchNotBegun(b *batch, err error) {
	e.notBegun(b.leader, err)
	for _, t := range b.members {
		if t == b.leader {
			continue
		}
		if outbox.Unreachable(err) {
			t.withdraw()
		} else {
			t.giveBack()
		}
		if b.Resend {
			t.change.DueAt = b.leader.change.DueAt
		}
	}
}
