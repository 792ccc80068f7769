package outbox

import (
	"context"
	"sync"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/duration"
)

// When a daemon opens another connection, and when it gives one back.
const (
	// stuckAfter is how long any call waits. Chores, probes and scrapes take turns in far less.
	stuckAfter = time.Second
	// A fleet that starts together makes every call slow. So for startingFor, calls
	// may wait startShare times as long as the daemon's own start took, if that is more.
	startingFor, startShare = 15 * time.Second, 3
	// crowdedAfter is how long calls may wait in all, between two reviews, while messages are delivered.
	crowdedAfter = 25 * time.Millisecond
	// deliveringFor is how long after its last claimed message a daemon counts as delivering.
	deliveringFor = 2 * time.Second
	reviewEvery   = 700 * time.Millisecond
	// Connections are needed while delivery keeps one in use for one part in neededShare of the time.
	neededShare = 10
	// spareFor is how long they are kept after that.
	spareFor = 3 * time.Second
)

// gate decides how many calls use the pool at once. The pool connects only when all that it
// has are in use, so it never has more connections than the gate has turns.
type gate struct {
	least, most int
	// free has the turns that nobody has. Those who wait get them in order.
	free chan struct{}
	// open counts the pool's connections.
	open func() int

	mu    sync.Mutex
	turns int
	// waited and used are the time that calls have spent waiting for a turn, and
	// with one, since the last review.
	waited, used time.Duration
	waitedInAll  time.Duration
	startTook    time.Duration
	// When the daemon started, last claimed a message, and last needed its turns.
	startedAt, claimedAt, neededAt time.Time
	// No turn is added before the start, or until shutUntil.
	shutUntil time.Time
	// recall is set while one of the `most` places is lent out, and asks for it back.
	recall context.CancelCauseFunc
}

func newGate(least, most int, open func() int) *gate {
	g := &gate{least: least, most: most, turns: least, free: make(chan struct{}, most), open: open}
	for range least {
		g.free <- struct{}{}
	}
	return g
}

// enter waits for a turn. The caller ends it with leave, unless withdraw takes it away.
func (g *gate) enter(ctx context.Context) error {
	select {
	case <-g.free:
		return nil
	default:
	}
	// A statement that is cut off costs its connection, so a call that is almost out of time takes no turn.
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)*9/10)
		defer cancel()
	}
	began := time.Now()
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	// This has a goroutine of its own, so that the caller keeps its place in the line.
	go g.watch(waiting, began)
	defer func() {
		g.note(func() { g.waited, g.waitedInAll = g.waited+time.Since(began), g.waitedInAll+time.Since(began) })
	}()
	select {
	case <-g.free:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// watch adds turns while a caller has waited too long.
func (g *gate) watch(waiting context.Context, began time.Time) {
	for pause := crowdedAfter / 5; waiting.Err() == nil; pause = min(2*pause, stuckAfter/10) {
		g.widen(began, time.Now())
		duration.Sleep(waiting, pause)
	}
}

// widen adds a turn if a caller that has waited since began is a reason to.
func (g *gate) widen(began, now time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	patience := stuckAfter
	switch {
	case g.startedAt.IsZero():
		return
	case g.delivering(now):
		patience = crowdedAfter - g.waited
	case now.Sub(g.startedAt) < startingFor:
		patience = max(patience, startShare*g.startTook)
	}
	// The last turn that was added gets its connection first, and then a moment to shorten the line.
	if g.open() < g.turns {
		g.shut(now.Add(crowdedAfter))
	}
	switch {
	case now.Sub(began) < patience || g.turns >= g.most || !now.After(g.shutUntil):
	case g.recall != nil && g.turns == g.most-1:
		if now.Sub(began) >= stuckAfter {
			g.recallLoan()
		}
	default:
		g.turns, g.waited, g.neededAt = g.turns+1, 0, now
		g.free <- struct{}{}
	}
}

// lend gives up a place that is not in use, for a connection outside the pool. The context
// ends when a call is stuck for want of the place. It is nil if there is none to spare.
func (g *gate) lend(ctx context.Context) (lent context.Context, giveBack func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.turns == g.most && g.turns > g.least {
		select {
		case <-g.free:
			g.turns--
		default:
		}
	}
	if g.turns == g.most {
		return nil, nil
	}
	lent, g.recall = context.WithCancelCause(ctx)
	return lent, func() {
		g.note(func() { g.recallLoan(); g.recall = nil })
	}
}

// recallLoan is called with g.mu locked.
func (g *gate) recallLoan() {
	if g.recall != nil {
		g.recall(errConnectionNeeded)
	}
}

func (g *gate) leave(entered time.Time) {
	g.note(func() { g.used += time.Since(entered) })
	g.free <- struct{}{}
}

// withdraw takes away the turn of a caller that could not connect, unless that is the only
// one. It adds no other until the given time.
func (g *gate) withdraw(until time.Time) (withdrawn bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.shut(until)
	if withdrawn = g.turns > 1; withdrawn {
		g.turns--
	}
	return withdrawn
}

// review takes away the turns that are not needed, and returns how many are left. One stays
// free, so a call that is stuck does not make the others wait a second time.
func (g *gate) review(now time.Time) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.delivering(now) && g.used > reviewEvery/neededShare {
		g.neededAt = now
	}
	g.waited, g.used = 0, 0
	for now.Sub(g.neededAt) > spareFor && g.turns > g.least && len(g.free) > 1 {
		select {
		case <-g.free:
			g.turns--
		default:
		}
	}
	return g.turns
}

func (g *gate) delivering(now time.Time) bool { return now.Sub(g.claimedAt) < deliveringFor }

func (g *gate) shut(until time.Time) {
	if until.After(g.shutUntil) {
		g.shutUntil = until
	}
}

func (g *gate) note(change func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change()
}
