//go:build unix

package main

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/duration"
)

// mishap is what goes wrong with one request, whatever the provider.
type mishap uint8

const (
	unharmed mishap = iota
	lostBefore
	lostAfter
	throttled
	serverError
	slow
	mishaps
)

var mishapNames = [mishaps]string{
	lostBefore: "lost before the effect", lostAfter: "reply lost after the effect",
	throttled: "429", serverError: "5xx", slow: "slower than the timeout",
}

// spell is a time in which a share of the requests meet one mishap.
type spell struct {
	mishap     mishap
	share      float64
	writesOnly bool
}

// background is the share of requests that go wrong outside any spell.
const background = 0.02

// weather decides the fate of each request to one provider.
type weather struct {
	mu     sync.Mutex
	random *rand.Rand
	spell  spell
	calm   bool
	counts [mishaps]int
}

// draw returns a mishap, and a number that chooses among its forms.
func (w *weather) draw(write bool) (m mishap, form int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.calm:
	case w.random.Float64() < w.spell.share && (write || !w.spell.writesOnly):
		m = w.spell.mishap
	case w.random.Float64() < background:
		// A stray 429 holds the whole destination, so those come only in storms.
		m = pick(w.random.Int(), lostBefore, lostAfter, lostAfter, serverError, slow)
	}
	w.counts[m]++
	return m, w.random.Int()
}

func (w *weather) set(s spell) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.spell = s
}

func (w *weather) count(m mishap) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.counts[m]
}

func (w *weather) clear() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.calm = true
}

// fair reports whether faults are still on, and no spell is.
func (w *weather) fair() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return !w.calm && w.spell == spell{}
}

func (w *weather) storm(ctx context.Context, s spell, length time.Duration) {
	w.set(s)
	duration.Sleep(ctx, length)
	w.set(spell{})
}

// longestSilence is how long an outage waits for requests to act on. None come while the
// producers' link is stalled, and both of a deal's stalls can strike it, one after the other.
const longestSilence = 30 * time.Second

// blackOut is the worst outage: the provider acts on some requests without
// answering, then stays dark until it has forgotten their keys.
func (w *weather) blackOut(ctx context.Context, effects func() int) {
	w.set(spell{mishap: lostAfter, share: 1, writesOnly: true})
	duration.Sleep(ctx, 4*latency) // Requests that began earlier still get their replies.
	for before, start := effects(), time.Now(); effects() < before+5 && time.Since(start) < longestSilence && ctx.Err() == nil; {
		duration.Sleep(ctx, 100*time.Millisecond)
	}
	w.storm(ctx, spell{mishap: lostBefore, share: 1}, outage)
}

func pick[T any](n int, choices ...T) T { return choices[n%len(choices)] }
