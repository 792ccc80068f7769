// Package dispatch is the engine: it claims due messages in batches, sends them
// concurrently, and records the results in batches, all three overlapping.
package dispatch

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/reconcile"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// Destination is something that the engine serves.
type Destination struct {
	// Name labels its metrics too. All customers' endpoints share one Destination.
	Name     string
	Settings senders.Settings
	Sender   senders.Sender
	// Provider and Reconciler are nil if the destination has the trait MayRepeat.
	Provider   senders.Provider
	Reconciler *reconcile.Reconciler
}

// Observer is told what the engine does. Its methods must be quick.
type Observer interface {
	// Attempted is called after each request that tried to deliver a message.
	Attempted(destination string, outcome dedupe.Outcome, took time.Duration)
	// Looked is called after each look at a provider.
	Looked(destination string, verdict dedupe.Verdict)
	// Settled is called once a change of state is committed. Age runs from when
	// the message first became due.
	Settled(destination string, state dedupe.State, age time.Duration)
}

// Tracer makes a span of an "attempt" or a "look". The traceparent is for a
// webhook to carry, and is valid or empty.
type Tracer interface {
	Start(kind string, m *outbox.Message) (traceparent string, end func(outcome string, result senders.Result))
}

// Config is all that an Engine needs.
type Config struct {
	Store        *outbox.Store
	Destinations []*Destination
	// Endpoints serves the rows of outbox.endpoints, MaxInFlight of them at most,
	// and disables one that has failed for DisableAfter.
	Endpoints    *Destination
	MaxInFlight  int
	DisableAfter time.Duration

	LeaseMargin       time.Duration
	ReconcileInterval time.Duration
	ShutdownTimeout   time.Duration
	// Drain makes Run return once nothing is due or in flight.
	Drain bool

	Observer Observer
	Tracer   Tracer
	Log      *slog.Logger
}

// Engine delivers messages. Any number of them may share one outbox.
type Engine struct {
	Config

	// mu guards lanes, everything in them, and the two totals.
	mu           sync.Mutex
	lanes        map[string]*lane
	endpointJobs int
	largeBytes   int64

	// Only the claimer uses these: how long the last claim that found work took,
	// and a second after an idle endpoint last got some.
	claimTook    time.Duration
	crowdedUntil time.Time

	// sending counts jobs from their claim until they reach results.
	sending sync.WaitGroup
	// unrecorded counts them until their result is committed.
	unrecorded atomic.Int64
	// recordDown is set while results cannot reach the database.
	recordDown atomic.Bool

	intents chan *intent
	results chan *job
	nudge   chan struct{}
}

// New returns an engine that is ready to Run.
func New(cfg Config) *Engine {
	e := &Engine{
		Config:  cfg,
		lanes:   map[string]*lane{},
		intents: make(chan *intent, maxBatch),
		results: make(chan *job, maxUnrecorded),
		nudge:   make(chan struct{}, 1),
	}
	for _, d := range cfg.Destinations {
		e.lanes[d.Name] = &lane{name: d.Name, dest: d}
	}
	return e
}

// phases are the contexts of a run, in the order in which a shutdown ends them.
type phases struct {
	// working ends first: nothing new starts, and looks are dropped.
	working context.Context
	// sending ends when the requests in flight have had their time.
	sending context.Context
}

// recordGrace is how long a shutdown tries to write its last results.
const recordGrace = 4 * time.Second

// Run delivers until the context ends or, with Drain, until the work does.
// It then finishes the requests in flight and records them. Closing hurry cuts
// those requests short.
func (e *Engine) Run(ctx context.Context, hurry <-chan struct{}) error {
	working, stopWorking := context.WithCancel(ctx)
	sending, stopSending := context.WithCancel(context.WithoutCancel(ctx))
	recording, stopRecording := context.WithCancel(context.WithoutCancel(ctx))
	defer stopSending()
	defer stopRecording()

	var writers sync.WaitGroup
	writers.Go(func() { e.commitIntents(sending) })
	writers.Go(func() { e.recordResults(recording) })

	// The shutdown's clock runs on its own, since a database that takes no
	// results can block everything below.
	idle := make(chan struct{})
	go func() {
		<-working.Done()
		if ctx.Err() != nil {
			e.Log.Info("stopping: finishing the requests in flight", "timeout", e.ShutdownTimeout)
		}
		select {
		case <-idle:
		case <-hurry:
		case <-time.After(e.ShutdownTimeout):
		}
		stopSending()
		pause(recording, recordGrace)
		stopRecording()
	}()

	err := e.claimLoop(phases{working, sending})
	stopWorking()
	e.releaseWaiting()
	e.sending.Wait()
	close(idle)
	close(e.intents)
	close(e.results)
	writers.Wait()

	if left := e.unrecorded.Load(); left > 0 {
		e.Log.Warn("stopped with results unrecorded; those messages are taken up again when their leases end", "messages", left)
		if e.Drain {
			err = errors.Join(err, errors.New("some results could not be recorded"))
		}
	}
	return err
}

// wake makes the claimer poll soon.
func (e *Engine) wake() {
	select {
	case e.nudge <- struct{}{}:
	default:
	}
}

func (e *Engine) lease(d *Destination) time.Duration { return d.Settings.Timeout + e.LeaseMargin }
