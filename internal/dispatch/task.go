package dispatch

import (
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// task is a claimed message on its way through the engine. One goroutine has it at a time.
type task struct {
	*outbox.Message
	crew *crew
	// startBy is the last moment to start the task, and leaseEnd the last for any
	// request. Both are by this machine's clocks, and err early.
	startBy, leaseEnd time.Time

	// change is what to record. It stays nil for a delivery: a message that may
	// repeat and was accepted, for which result, started and took are enough.
	change  *outbox.Change
	result  senders.Result
	started time.Time
	took    time.Duration
	health  health
	// alarm means that the task is counted in its crew's alarms.
	alarm bool
	// follower means that it shares the request, and the slot of the rate, of its batch's leader.
	follower bool
	// siblings are the later bulk tasks of its claim. They wait until it has filled its batch.
	siblings []*task
}

func (t *task) settings() *senders.Settings { return &t.crew.dest.Settings }

func (t *task) large() bool { return t.Size > outbox.LargePayload }

// skip ends the task with a change for which no attempt was begun.
func (t *task) skip(c outbox.Change) {
	// The claim has already counted an attempt for a message that may repeat.
	if t.settings().MayRepeat {
		c.Attempts--
	}
	t.change = &c
}

// giveBack ends the task with its message as it was before the claim.
func (t *task) giveBack() { t.skip(t.Release()) }

// withdraw ends a task whose attempt may have been begun, but made no request. It
// writes back the row as it was loaded, which undoes any doubt that the attempt added.
func (t *task) withdraw() {
	c := t.Change(dedupe.Next{Row: t.Row, When: dedupe.Again}, 0)
	// A request that was stored before this attempt stays, since it can name an object to confirm.
	c.Thaw = !t.settings().MayRepeat && !t.InDoubt() && !t.Frozen
	t.change = &c
}

// pressing reports whether recording the task can make other work due, or stop it.
func (t *task) pressing() bool { return t.change != nil || t.Ordered || t.Probe > 0 || t.alarm }
