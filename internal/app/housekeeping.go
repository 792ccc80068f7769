package app

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/config"
	"github.com/outbox-dispatcher/dispatcher/internal/dispatch"
	"github.com/outbox-dispatcher/dispatcher/internal/hooks"
	"github.com/outbox-dispatcher/dispatcher/internal/jobs"
	"github.com/outbox-dispatcher/dispatcher/internal/ops"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/watchdog"
)

// housekeeper does the periodic work that no message asks for. Every chore is
// safe to run in many processes at once. None waits for an application's lock: it
// leaves what is locked for its next round.
type housekeeper struct {
	cfg          *config.Config
	store        *outbox.Store
	destinations []*dispatch.Destination
	hints        []*hooks.Worker
	relays       relays
	registrar    *registrar
	jobs         jobs.Watcher
	mirrors      []jobs.Mirror
	tally        *tally
	watchdog     *watchdog.Watchdog
	engine       *dispatch.Engine
	lookout      *lookout
	draining     bool
	log          *slog.Logger
	// copying is true while a drain copies the sources' rows.
	copying atomic.Bool
	// These are what has been logged as served by nobody.
	unserved          []string
	endpointsUnserved bool
	// stopped is closed once no chore may begin another round.
	stopped chan struct{}
}

const (
	// longestExpiryPeriod bounds how late an expired message is ended, and a destination
	// that nobody serves is logged, however long reconcile_interval is.
	longestExpiryPeriod = 30 * time.Second
	// flushEvery is how far the dashboard's charts can lag.
	flushEvery = 2 * time.Second
	// warnEvery is how often a risky set-up is logged again.
	warnEvery = time.Hour
	// Erasing runs twice in the shortest retention, within these bounds.
	shortestErasePeriod, longestErasePeriod = 10 * time.Millisecond, 5 * time.Minute
)

// chores lists them all. A shared one is the lookout's, and an own one every process's.
func (h *housekeeper) chores() []chore {
	soon := min(h.cfg.ReconcileInterval, longestExpiryPeriod)
	all := []chore{
		own("record activity", flushEvery, h.tally.flush),
		own("store what the watchdog has noticed", h.watchdog.Round/2, h.watchdog.Report),
		// Its warnings are also about this machine's clock, and this role's rights.
		own("check the database", warnEvery, h.warn),
		shared("find destinations that nobody serves", soon, h.logUnserved),
		shared("end what is past its time", soon, h.expire),
		shared("compare the jobs' schedules with their runs", h.cfg.ReconcileInterval, h.watchJobs),
		shared("sample the backlog", outbox.ActivityBucket, h.tally.sample),
		shared("erase what is past its retention", h.eraseEvery(), h.erase),
		shared("tend the operator log and the list of failures", longestErasePeriod, h.store.TendRecords),
		shared("index the messages for searches", indexEvery, h.index),
		shared("compare the ledger with the queue", h.watchdog.Round, h.watchdog.Sweep),
		// It takes several rounds to call a message stuck, so whoever has seen one goes on watching.
		shared("look for messages that do not move", h.watchdog.Round, h.watchdog.WatchFronts).alsoWhile(h.watchdog.Watching),
	}
	for _, w := range h.hints {
		work := w.Work
		if h.draining {
			// A drain waits for its chores, and Work does not end while the provider fails.
			work = w.Drain
		}
		all = append(all, shared("deal with the events of "+w.Destination, min(h.cfg.ReconcileInterval, hintsEvery), work).alsoOn(w.Woken()))
	}
	for _, m := range h.mirrors {
		all = append(all, shared("read the jobs' periods in the source "+m.Name, h.cfg.ReconcileInterval, m.Copy))
	}
	return append(all, h.declineChores()...)
}

// start runs the chores in the background. They outlast ctx, so that the heartbeat goes on while
// a shutdown waits for requests. With finish, stop lets each end its round, unless stop's context
// ends first. A drain needs that: a statement that is cut off keeps its row locks for a
// moment, and afterDrain would pass over those rows.
func (h *housekeeper) start(ctx context.Context, engine *dispatch.Engine) (stop func(ctx context.Context, finish bool)) {
	h.engine, h.stopped = engine, make(chan struct{})
	leaving := ctx.Done()
	ctx, cutOff := context.WithCancel(context.WithoutCancel(ctx))
	var background sync.WaitGroup
	background.Go(func() { h.run(ctx, leaving) })
	return func(ctx context.Context, finish bool) {
		defer cutOff()
		defer context.AfterFunc(ctx, cutOff)()
		close(h.stopped)
		if !finish {
			cutOff()
		}
		background.Wait()
	}
}

// run repeats the chores until they are stopped. With the default settings a lookout's
// make about 0.6 calls a second. With the engine's polls, it makes about five.
func (h *housekeeper) run(ctx context.Context, leaving <-chan struct{}) {
	var group sync.WaitGroup
	for _, c := range h.chores() {
		group.Go(func() { h.repeat(ctx, c) })
	}
	group.Go(func() { h.checkIn(ctx, leaving) })
	group.Go(func() { h.relay(ctx) })
	if !h.draining {
		group.Go(func() { h.listen(ctx) })
	}
	group.Wait()
}

func (h *housekeeper) names() []string {
	names := make([]string, len(h.destinations))
	for i, d := range h.destinations {
		names[i] = d.Name
	}
	return names
}

func (h *housekeeper) logUnserved(ctx context.Context) error {
	names, err := h.store.Unserved(ctx)
	if err != nil {
		return unlessLocked(err)
	}
	if !h.cfg.Endpoints.Serve {
		waiting, err := h.store.EndpointsUnserved(ctx)
		if err != nil {
			return err
		} else if waiting && !h.endpointsUnserved {
			h.log.Warn("messages wait for endpoints, and every running process has endpoints.serve off; start one that has it on")
		}
		h.endpointsUnserved = waiting
	}
	for _, name := range names {
		if !slices.Contains(h.unserved, name) {
			h.log.Warn("messages wait for a destination that nobody serves; configure it, or correct their destination", "destination", name)
		}
	}
	h.unserved = names
	return nil
}

// expire acts on the messages that are past a deadline while nothing claims them, as
// when their destination is paused. It ends the expired, and makes old doubt unknown.
func (h *housekeeper) expire(ctx context.Context) error {
	_, failed := h.store.Expire(ctx)
	for _, d := range h.destinations {
		if d.Reconciler == nil || outbox.Unreachable(failed) {
			continue
		}
		n, err := h.store.GiveUpStaleDoubt(ctx, d.Name, d.Settings.Policy(), h.cfg.ReconcileInterval)
		if failed = errors.Join(failed, err); n > 0 {
			h.log.Warn("messages in doubt could not be checked in time, and are now unknown", "destination", d.Name, "messages", n)
		}
	}
	return failed
}

// unlessLocked drops the error of a statement that gave way to a lock.
func unlessLocked(err error) error {
	if outbox.Locked(err) {
		return nil
	}
	return err
}

func (h *housekeeper) eraseEvery() time.Duration {
	shortest := min(h.cfg.Retention, h.cfg.Endpoints.Retention)
	for _, d := range h.cfg.Destinations {
		shortest = min(shortest, d.Retention)
	}
	return min(max(shortest/2, shortestErasePeriod), longestErasePeriod)
}

func (h *housekeeper) erase(ctx context.Context) error {
	failed := errors.Join(h.store.ForgetOldSecrets(ctx), h.store.ForgetOldHints(ctx))
	n, err := h.store.EraseOld(ctx, retention(h.cfg), !h.draining)
	if n > 0 {
		h.log.Debug("erased messages that were past their retention", "messages", n)
	}
	return errors.Join(failed, err)
}

func (h *housekeeper) watchJobs(ctx context.Context) error {
	// A drain retires no job: its configuration may lack jobs that the daemon watches.
	if err := h.jobs.Check(ctx); err != nil || h.draining {
		return err
	}
	return unlessLocked(h.jobs.Retire(ctx))
}

func (h *housekeeper) warn(ctx context.Context) error {
	warnings, err := ops.Warnings(ctx, h.store, time.Now)
	for _, warning := range warnings {
		h.log.Warn("check the set-up", "warning", warning)
	}
	return err
}

// afterDrain does the chores once more, for what the drain itself has changed, and names
// what it had to leave.
func (h *housekeeper) afterDrain(ctx context.Context) error {
	for _, w := range h.hints {
		if err := w.Drain(ctx); err != nil {
			return err
		}
	}
	for _, m := range h.mirrors {
		if err := m.Copy(ctx); err != nil {
			h.log.Warn("a source's jobs were not read", "source", m.Name, "error", err)
		}
	}
	if err := errors.Join(h.expire(ctx), h.relays.catchUp(ctx), h.watchJobs(ctx), h.erase(ctx)); err != nil {
		return err
	}
	h.indexDrained(ctx)
	backlogs, err := h.store.Backlogs(ctx)
	if err != nil {
		return err
	}
	for _, b := range backlogs {
		if b.HeldSince != nil {
			h.log.Warn("left messages for a destination that is held", "destination", b.Destination, "messages", b.Pending, "reason", b.HoldReason)
		}
	}
	return h.logUnserved(ctx)
}
