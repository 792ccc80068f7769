//go:build unix

package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/duration"
)

// kind is a kind of scheduled fault.
type kind uint8

const (
	kill kind = iota
	killSender
	freeze
	stall
	crash
	failover
	loseRequests
	loseReplies
	storm429
	storm5xx
	blackOut
	lockRows
	editRows
	finishRows
	strayRows
	refuseResults
	otherDaemon
	releasedDaemon
	restore
	kinds
)

const processes = 3

var kindTable = [kinds]struct {
	name string
	// part names what it strikes, of which there are so many. A part suffers
	// one fault at a time.
	part  string
	parts int
	// The fault's length is drawn from shortest to longest. The plan allows
	// extra for its preparation and recovery.
	shortest, longest, extra time.Duration
}{
	kill:         {"SIGKILL", "process", processes, 0, 0, time.Second},
	killSender:   {"SIGKILL with a batch in flight", "sender", 1, 0, 0, 2 * time.Second},
	freeze:       {"SIGSTOP past the lease", "process", processes, lease + 200*time.Millisecond, longestFreeze, time.Second},
	stall:        {"stalled database link", "link", processes + 1, lease, 12 * time.Second, 0},
	crash:        {"PostgreSQL crash", "database", 1, 0, 2 * time.Second, 2 * time.Second},
	failover:     {"switch to a synchronous standby", "database", 1, time.Second, 2 * time.Second, 4 * time.Second},
	loseRequests: {"requests lost before the effect", "provider", destinations, time.Second, 2 * time.Second, 0},
	loseReplies:  {"replies lost after the effect", "provider", destinations, time.Second, 2 * time.Second, 0},
	storm429:     {"429 storm", "provider", destinations, time.Second, 2 * time.Second, 0},
	storm5xx:     {"5xx storm", "provider", destinations, time.Second, 2 * time.Second, 0},
	blackOut:     {"outage past the key's life", "provider", destinations, outage, outage, 2 * time.Second},

	lockRows:      {"an application locks rows", "application", destinations, lease, 6 * lease, 0},
	editRows:      {"an application edits rows, and commits late", "application", destinations, lease, 3 * lease, 0},
	finishRows:    {"rows cancelled by hand", "application", hooks, 0, 0, 0},
	strayRows:     {"rows missing from the queue", "application", destinations, 0, 0, 0},
	refuseResults: {"an application's trigger raises", "application", destinations, 0, 0, 0},
	otherDaemon:   {"a daemon with other settings", "stranger", 1, 3 * time.Second, 5 * time.Second, 0},

	releasedDaemon: {"a daemon of the last release", "release", 1, 8 * time.Second, 14 * time.Second, time.Second},
	restore:        {"restore from a backup", "database", 1, 3 * time.Second, outage, 10 * time.Second},
}

// deck is dealt in a new order again and again. Each deal has an outage of each provider.
var deck = []kind{
	kill, kill, killSender, freeze, freeze, stall, stall, crash, failover, loseRequests, loseRequests,
	loseReplies, loseReplies, storm429, storm429, storm5xx, storm5xx, blackOut, blackOut, blackOut, blackOut, blackOut,
	lockRows, lockRows, editRows, editRows, finishRows, strayRows, refuseResults, otherDaemon, otherDaemon,
	releasedDaemon, releasedDaemon, restore,
}

// dealsPerRestore keeps restores rare, since everything stops for one. The other deals have a crash in its place.
const dealsPerRestore = 5

// neverWith keeps outages apart from a restore. No email or plain charge is inserted
// during one, so an outage then would catch none whose key could expire.
var neverWith = map[kind]kind{blackOut: restore, restore: blackOut}

// fault is one scheduled event.
type fault struct {
	kind       kind
	target     int
	at, length time.Duration
	// cut makes a stall end by breaking the link's connections.
	cut bool
	// variant picks a stranger's settings.
	variant int
}

func (f fault) part() string { return fmt.Sprint(kindTable[f.kind].part, " ", f.target) }

// plan returns the faults in order of time, and when the last will have ended.
func plan(seed uint64, count int) (faults []fault, end time.Duration) {
	const gap = 1000 * time.Millisecond
	random := rand.New(rand.NewPCG(seed, 2))
	freeAt := map[string]time.Duration{}
	var endOf [kinds]time.Duration
	var hand []fault
	for at := gap; len(faults) < count; {
		if len(hand) == 0 {
			hand = deal(random)
		}
		f := hand[0]
		hand = hand[1:]
		if f.kind == restore && len(faults)/len(deck)%dealsPerRestore != 0 {
			f.kind, f.length = crash, kindTable[crash].longest
		}
		f.at = max(at, freeAt[f.part()])
		if other, ok := neverWith[f.kind]; ok {
			f.at = max(f.at, endOf[other])
		}
		freeAt[f.part()] = f.at + f.length + kindTable[f.kind].extra
		endOf[f.kind] = max(endOf[f.kind], freeAt[f.part()])
		faults, end, at = append(faults, f), max(end, freeAt[f.part()]), at+gap
	}
	slices.SortStableFunc(faults, func(a, b fault) int { return int(a.at - b.at) })
	return faults, end
}

func deal(random *rand.Rand) []fault {
	hand := make([]fault, len(deck))
	for i, k := range deck {
		spec := kindTable[k]
		hand[i] = fault{
			kind: k, target: random.IntN(spec.parts), cut: random.IntN(2) == 0, variant: i % len(otherSettings),
			length: spec.shortest + time.Duration(random.Int64N(int64(spec.longest-spec.shortest)+1)),
		}
		if k == blackOut {
			hand[i].target = i % destinations
		}
	}
	random.Shuffle(len(hand), func(i, j int) { hand[i], hand[j] = hand[j], hand[i] })
	// A released daemon comes first, as in an upgrade. So it always has charges to send.
	// The kill of a batch's sender is next, since later the looks of other faults can keep new batches back for long.
	for place, k := range []kind{releasedDaemon, killSender} {
		i := slices.IndexFunc(hand, func(f fault) bool { return f.kind == k })
		hand[place], hand[i] = hand[i], hand[place]
	}
	return hand
}

// injectAll plays the faults, and returns how many of each kind took place.
func (w *world) injectAll(ctx context.Context, faults []fault, fail func(error)) (done [kinds]int) {
	byPart := map[string][]fault{}
	for _, f := range faults {
		byPart[f.part()] = append(byPart[f.part()], f)
	}
	start := time.Now()
	var all sync.WaitGroup
	var mu sync.Mutex
	for _, turns := range byPart {
		all.Go(func() {
			for _, f := range turns {
				if duration.Sleep(ctx, time.Until(start.Add(f.at))); ctx.Err() != nil {
					return
				}
				w.faultLog.Printf("%s: %s for %s", f.part(), kindTable[f.kind].name, f.length.Round(time.Millisecond))
				if err := w.inject(ctx, f); err != nil {
					fail(fmt.Errorf("%s: %w", kindTable[f.kind].name, err))
					return
				}
				mu.Lock()
				done[f.kind]++
				mu.Unlock()
			}
		})
	}
	all.Wait()
	return done
}

var storms = map[kind]mishap{loseRequests: lostBefore, loseReplies: lostAfter, storm429: throttled, storm5xx: serverError}

func (w *world) inject(ctx context.Context, f fault) (err error) {
	switch f.kind {
	case kill:
		_, err = w.victim(ctx, f, &w.killedListeners).signal(ctx, syscall.SIGKILL)
	case killSender:
		err = w.killSender(ctx)
	case freeze:
		err = w.victim(ctx, f, &w.frozenListeners).freeze(ctx, f.length)
	case stall:
		w.links[f.target].stall(ctx, f.length, f.cut)
	case crash:
		err = w.db.crash(ctx, f.length)
	case failover:
		err = w.db.failOver(ctx, f.length)
	case blackOut:
		w.awaitRestore()
		w.providers.weather[f.target].blackOut(ctx, func() int { return w.providers.effectCount(f.target) })
	case lockRows:
		w.meddle(ctx, lockSQL, f, f.length)
	case editRows:
		w.meddle(ctx, editSQL, f, f.length)
	case finishRows:
		w.meddle(ctx, finishSQL, f, 0)
	case strayRows:
		w.meddle(ctx, straySQL, f, 0)
	case refuseResults:
		w.meddle(ctx, closeSQL, f, 0)
	case otherDaemon:
		err = w.stranger(ctx, f)
	case releasedDaemon:
		err = w.releasedDaemon(ctx, f)
	case restore:
		err = w.restore(ctx, f.length)
	default:
		w.providers.weather[f.target].storm(ctx, spell{mishap: storms[f.kind], share: 0.7}, f.length)
	}
	return err
}
