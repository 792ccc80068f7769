package dispatch

import (
	"context"
	"crypto/rand"
	"slices"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

const (
	bulkPriority = 3
	// maxBatchBytes bounds the payloads of one batch, and batchBudget those of all of a destination's workers.
	maxBatchBytes = 4 << 20
	batchBudget   = 32 << 20
	// fillRounds is how often a leader asks for members. It asks again if some turn out not to fit in a batch.
	fillRounds = 3
)

// batch is one request for several messages. The claim leased its leader, whose worker leases
// the followers. They count against neither the rate nor the concurrency.
type batch struct {
	outbox.Batch
	leader *task
	// members are the tasks of Members.
	members []*task
	// followers has every task that was leased beside the leader, whether or not it became a member.
	followers []*task
}

func (b *batch) add(t *task, request []byte) {
	b.members, b.Members, b.Requests = append(b.members, t), append(b.Members, t.Message), append(b.Requests, request)
}

// sendAloneOrInBatch sends a message that must not repeat. One that is in a batch goes only
// with that batch, whatever this process's setting is.
func (e *Engine) sendAloneOrInBatch(p phases, t *task, credential senders.Credential, notAfter time.Time) {
	if _, batches := t.crew.dest.Provider.(senders.Batcher); batches && t.Frozen {
		switch standing, err := e.Store.BatchStanding(p.sending, t.Message, credential.Fingerprint); {
		case err != nil:
			e.notBegun(t, err)
			return
		case standing.Key != "":
			e.resendBatch(p, t, standing, credential)
			return
		}
	}
	if !t.mayBatch() || !e.sendNewBatch(p, t, credential) {
		e.startSiblings(p, t, nil)
		e.beginAndSend(p, t, credential, notAfter)
	}
}

// isBulk reports whether the task's row allows it into a new batch. Its payload must too.
func (t *task) isBulk() bool {
	return t.Key != "" && t.State == dedupe.StatePending && t.Priority == bulkPriority && !t.Ordered && t.SendBefore.IsZero() &&
		!t.InDoubt() && !t.Frozen && t.Caution == "" && t.PermitUntil.IsZero()
}

// followsRestore reports whether the database kept a message back because a restore calls for a look first.
func (e *Engine) followsRestore(p phases, t *task, credential senders.Credential) bool {
	if _, batches := t.crew.dest.Provider.(senders.Batcher); !batches {
		return false
	}
	_, err := e.Store.BatchStanding(p.sending, t.Message, credential.Fingerprint)
	return err == nil && !t.RestoredAt.IsZero() && t.settings().Policy().Decide(t.Row, t.Now()).Step == dedupe.Look
}

// sendNewBatch sends the leader with whatever else is due. If nothing is, it leaves the leader as it was, and returns false.
func (e *Engine) sendNewBatch(p phases, leader *task, credential senders.Credential) bool {
	s := leader.settings()
	room := min(maxBatchBytes, batchBudget/s.Concurrency) - leader.Size
	if room <= 0 {
		return false
	}
	prepared, err := leader.Request(leader.crew.dest.Provider)
	if err != nil || !prepared.Batchable {
		return false
	}
	b := &batch{Batch: outbox.Batch{Key: "batch-" + rand.Text(), Credential: credential.Fingerprint}, leader: leader}
	b.add(leader, prepared.Frozen)
	defer e.submitFollowers(b)

	for range fillRounds {
		leased, err := e.Store.FillBatch(p.sending, leader.Message, *s, len(b.members), room, messagesOf(leader.siblings)...)
		e.startSiblings(p, leader, leased)
		if err != nil {
			e.Log.Warn("cannot fill a batch", "destination", leader.Destination, "error", err)
			break
		}
		had := len(b.members)
		room -= e.admitToBatch(p.sending, b, e.follow(b, leased))
		if len(b.members)-had == len(leased) {
			break
		}
	}
	if len(b.members) == 1 {
		return false
	}
	leader.Body = nil
	e.beginAndSendBatch(p, b, credential, time.Time{})
	return true
}

// admitToBatch makes members of those tasks that can be, and returns the size of their payloads.
// The others are marked to go alone, so that no later batch leases them in vain.
func (e *Engine) admitToBatch(ctx context.Context, b *batch, tasks []*task) (bytes int) {
	if len(tasks) == 0 {
		return 0
	}
	if err := e.Store.Load(ctx, messagesOf(tasks)); err != nil {
		if aboutSomeRow(err) {
			e.limitBatches(ctx, tasks, half(len(tasks)))
		}
		return 0
	}
	var alone []*task
	for _, t := range tasks {
		if !t.isBulk() || t.settings().Policy().Decide(t.Row, t.Now()).Step != dedupe.Send {
			alone = append(alone, t)
			continue
		}
		switch prepared, err := t.Request(t.crew.dest.Provider); {
		case err != nil:
			t.skip(t.RefusePayload(err))
		case prepared.Batchable:
			b.add(t, prepared.Frozen)
			bytes += t.Size
		default:
			alone = append(alone, t)
		}
		t.Body = nil
	}
	e.limitBatches(ctx, alone, 1)
	return bytes
}

// resendBatch deals with a member of a batch in doubt, which the rule would send if it were alone.
func (e *Engine) resendBatch(p phases, leader *task, standing outbox.Membership, credential senders.Credential) {
	switch {
	case leader.Stranded:
		e.look(p.working, leader)
		return
	case !standing.Ready:
		leader.awaitLooks()
		return
	}
	b := &batch{Batch: outbox.Batch{Key: standing.Key, Credential: credential.Fingerprint, Resend: true}, leader: leader}
	if !e.takeBatch(p.sending, b, standing) {
		e.submitFollowers(b)
		return
	}
	rows := make([]dedupe.Row, len(b.members))
	for i, t := range b.members {
		t.UseCredential(credential.Fingerprint)
		rows[i] = t.Row
	}
	step, notAfter := leader.settings().Policy().DecideBatch(rows, leader.Now())
	switch step {
	case dedupe.Resend:
		e.beginAndSendBatch(p, b, credential, notAfter)
	case dedupe.AwaitLooks:
		leader.awaitLooks()
	case dedupe.Strand:
		leader.Stranded = true
	}
	// A look can outlast the followers' leases, so they go back first.
	if e.submitFollowers(b); leader.Stranded {
		e.look(p.working, leader)
	}
}

// takeBatch leases and loads the rest of a stored batch. If it cannot, it ends the leader's task.
func (e *Engine) takeBatch(ctx context.Context, b *batch, standing outbox.Membership) bool {
	leased, err := e.Store.TakeBatch(ctx, b.leader.Message, standing)
	tasks := append(e.follow(b, leased), b.leader)
	if len(leased) > 0 {
		err = e.Store.Load(ctx, leased)
	}
	if err == nil && len(tasks) == len(standing.Members) {
		for _, id := range standing.Members {
			t := tasks[slices.IndexFunc(tasks, func(t *task) bool { return t.ID == id })]
			b.add(t, t.Body)
		}
		return true
	}
	if err == nil {
		if owned, err := e.Store.Extend(ctx, b.leader.Message, 0); err == nil && !owned {
			b.leader.giveBack() // Another member's worker has the batch.
			return false
		}
	}
	e.batchNotBegun(b, err)
	return false
}

// awaitLooks puts a member aside. The last member to be looked up takes the whole batch, so
// this wait runs out only if the batch is not to be sent again.
func (t *task) awaitLooks() {
	s, next := t.settings(), dedupe.Next{Row: t.Row}
	t.giveBack()
	t.change.DueAt = t.Now().Add(retryDelay(s, failure{next: next, backoff: max(s.Settle, s.Retry.Delay(t.Waits))}, t.Now()))
	t.change.Waits++
}

// follow makes a task of each message that was leased beside the leader.
func (e *Engine) follow(b *batch, leased []*outbox.Message) []*task {
	e.active.Add(len(leased))
	e.unrecorded.Add(int64(len(leased)))
	tasks := make([]*task, len(leased))
	for i, m := range leased {
		tasks[i] = &task{Message: m, crew: b.leader.crew, leaseEnd: b.leader.leaseEnd, follower: true}
	}
	b.followers = append(b.followers, tasks...)
	return tasks
}

// submitFollowers passes the followers on to be recorded, and gives back those that have no result.
func (e *Engine) submitFollowers(b *batch) {
	for _, t := range b.followers {
		if t.change == nil {
			t.giveBack()
		}
		e.submit(t)
	}
}

// limitBatches only logs an error. The messages then come to the same point again.
func (e *Engine) limitBatches(ctx context.Context, tasks []*task, most int) {
	if len(tasks) == 0 {
		return
	}
	if err := e.Store.LimitBatches(ctx, messagesOf(tasks), most); err != nil {
		e.Log.Warn("cannot split a batch", "destination", tasks[0].Destination, "error", err)
	}
}

func half(n int) int { return (n + 1) / 2 }
