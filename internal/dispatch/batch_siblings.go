package dispatch

import (
	"slices"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

// One claim can lease several bulk messages of a destination. If each led a batch at once, a small
// mailing would go singly. So the first leads, and its siblings wait to see whether it has room for them.

// mayBatch reports whether the task's row and its destination's setting allow it into a new batch.
func (t *task) mayBatch() bool { return t.settings().Batch > 1 && t.isBulk() }

// joinsOneOf makes the task a sibling of one that is about to start, if it can, and reports whether it did.
func (t *task) joinsOneOf(starting []*task) bool {
	if !t.mayBatch() {
		return false
	}
	i := slices.IndexFunc(starting, func(leader *task) bool { return leader.crew == t.crew && leader.mayBatch() })
	if i >= 0 {
		starting[i].siblings = append(starting[i].siblings, t)
	}
	return i >= 0
}

// startSiblings starts those of a task's siblings that its batch has not leased anew. The others'
// tasks end unused, which returns their slots of the rate.
func (e *Engine) startSiblings(p phases, leader *task, leased []*outbox.Message) {
	if len(leader.siblings) == 0 {
		return
	}
	taken, left := split(leader.siblings, func(t *task) bool {
		return slices.ContainsFunc(leased, func(m *outbox.Message) bool { return m.ID == t.ID })
	})
	leader.siblings = nil
	e.release(taken)
	e.start(p, left)
}
