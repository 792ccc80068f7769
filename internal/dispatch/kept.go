package dispatch

import (
	"context"
	"sync"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/duration"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// kept is the results that are known, and whose write has failed or is late. Their
// leases are renewed until they are written, so that no process sends their messages again.
type kept struct {
	mu sync.Mutex
	// leaseEnds has each such task, and when its lease ends unless it is renewed.
	leaseEnds map[*task]time.Time
	// firstEnd is no later than any of those.
	firstEnd time.Time
	// keepers has the destinations whose results are written apart from the others'.
	keepers map[string]*keeper

	// added tells renewLeases of new tasks.
	added chan struct{}
	// slots has an element for each connection in use by work that may be slow.
	slots chan struct{}
	// closing is closed once no more results will come.
	closing chan struct{}
	// writers counts the keepers, and the slow writes that were left to finish.
	writers sync.WaitGroup
}

func newKept() *kept {
	return &kept{
		leaseEnds: map[*task]time.Time{}, keepers: map[string]*keeper{},
		added: make(chan struct{}, 1), slots: make(chan struct{}, asideConnections), closing: make(chan struct{}),
	}
}

func (k *kept) add(tasks []*task) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, t := range tasks {
		if _, known := k.leaseEnds[t]; known {
			continue
		}
		if len(k.leaseEnds) == 0 || t.leaseEnd.Before(k.firstEnd) {
			k.firstEnd = t.leaseEnd
		}
		k.leaseEnds[t] = t.leaseEnd
	}
	signal(k.added)
}

func (k *kept) remove(tasks []*task) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, t := range tasks {
		delete(k.leaseEnds, t)
	}
}

func (k *kept) count() int {
	k.mu.Lock()
	defer k.mu.Unlock()
	return len(k.leaseEnds)
}

// lapsed reports whether a kept result's lease may have run out, as after an outage.
func (k *kept) lapsed() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return len(k.leaseEnds) > 0 && senders.Passed(k.firstEnd)
}

// full lists the destinations to claim nothing for until some of their results are written.
func (k *kept) full() (names []string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for name, one := range k.keepers {
		if one.backlog.full(len(k.leaseEnds)) {
			names = append(names, name)
		}
	}
	return names
}

// endingBy returns the tasks whose leases end by the given time.
func (k *kept) endingBy(at time.Time) (tasks []*task) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for t, end := range k.leaseEnds {
		if end.Before(at) {
			tasks = append(tasks, t)
		}
	}
	return tasks
}

func (k *kept) renewed(tasks []*task, until time.Time) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, t := range tasks {
		if _, still := k.leaseEnds[t]; still {
			k.leaseEnds[t] = until
		}
	}
	k.firstEnd = until
	for _, end := range k.leaseEnds {
		if end.Before(k.firstEnd) {
			k.firstEnd = end
		}
	}
}

// aside runs work that an application's trigger may make slow. All such work shares a
// few connections, and leaves the rest of the pool to the destinations that are well.
func (k *kept) aside(ctx context.Context, work func() error) error {
	select {
	case k.slots <- struct{}{}:
		defer func() { <-k.slots }()
		return work()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// renewLeases keeps the leases of kept results alive, until the context ends.
func (e *Engine) renewLeases(ctx context.Context) {
	for ctx.Err() == nil {
		began := time.Now()
		tasks := e.kept.endingBy(began.Add(keptLease - keptRenewal))
		var err error
		if len(tasks) > 0 {
			messages := make([]*outbox.Message, len(tasks))
			for i, t := range tasks {
				messages[i] = t.Message
			}
			err = e.Store.KeepLeases(ctx, messages, keptLease)
		}
		// A lapsed lease stops all claims. That is right while the database is away,
		// but a refusal may never end.
		if !outbox.Unreachable(err) {
			e.kept.renewed(tasks, began.Add(keptLease))
		}
		if err != nil && ctx.Err() == nil {
			lasted := e.troubles.fail(Trouble{Step: stepRenew, Messages: len(tasks), Err: err}, time.Now())
			duration.Sleep(ctx, growingSleep(lasted, shortestRecordRetry, longestRetry))
			continue
		}
		if len(tasks) > 0 || e.kept.count() == 0 {
			e.troubles.end(subject{step: stepRenew}, time.Now())
		}
		duration.Sleep(ctx, linger)
		select {
		case <-ctx.Done():
		case <-e.kept.added:
		case <-time.After(longestRetry):
		}
	}
}

// signal leaves a note in a channel with room for one, and never blocks.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
