package dispatch

import (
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
	// Provider is the same sender, and prepares its requests. Reconciler makes its
	// looks. Both are nil if the destination has the trait MayRepeat.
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

// Tracer makes a span of an "attempt" or a "look". The traceparent is for the
// request to carry, and is valid or empty.
type Tracer interface {
	Start(kind string, m *outbox.Message) (traceparent string, end func(outcome string, result senders.Result))
}

// Config is all that an Engine needs.
type Config struct {
	Store        *outbox.Store
	Destinations []*Destination
	// Endpoints serves the rows of outbox.endpoints. Together they have at most
	// MaxInFlight requests in flight. One that has failed for DisableAfter is disabled.
	Endpoints    *Destination
	MaxInFlight  int
	DisableAfter time.Duration
	// LeavesEndpoints keeps the engine from claiming their messages, and a drain from waiting for them.
	LeavesEndpoints bool

	// LeaseMargin is how much longer a lease lasts than one request.
	LeaseMargin time.Duration
	// ReconcileInterval is the wait before the first look at a message that a
	// request left processing or unknown.
	ReconcileInterval time.Duration
	// ShutdownTimeout is how long a shutdown waits for the requests in flight.
	ShutdownTimeout time.Duration
	// Drain makes Run return once nothing is due or in flight.
	Drain bool
	// MoreComing, if set, keeps a drain going while it returns true.
	MoreComing func() bool

	Observer Observer
	Tracer   Tracer
	Log      *slog.Logger
}

// Engine delivers messages. Any number of them may share one outbox.
type Engine struct {
	Config

	// mu guards crews, all that changes in them, the two totals over them, and cancelling.
	mu            sync.Mutex
	crews         map[string]*crew
	endpointTasks int
	largeBytes    int64
	// cancelling has the removed endpoints whose messages are being cancelled.
	cancelling map[string]bool

	// claimer is locked at all times but while claimLoop sleeps. Whoever has it may claim.
	claimer sync.Mutex
	// claimShort is answerRing, with the contexts and the timer of claimLoop.
	claimShort func(*outbox.Listener) error
	// Only the claimer uses these. Endpoints are paced until crowdedUntil, claims are
	// careful until carefulUntil, and loads is kept between polls to save its allocation.
	pace         pace
	turns        turns
	crowdedUntil time.Time
	carefulUntil time.Time
	loads        []crewLoad

	// active counts tasks from their claim until they are in results, and the
	// goroutines that load large payloads or cancel a removed endpoint's messages.
	active sync.WaitGroup
	// unrecorded counts tasks from their claim until their result is committed.
	unrecorded atomic.Int64
	// recordDown is set while results cannot reach the database.
	recordDown atomic.Bool

	// relieved is set while another process polls for this one. See Relieve.
	relieved atomic.Bool
	// listening is set while producers' commits wake the engine. See Listening.
	listening atomic.Bool
	// roomy is set if no limit on room can have cut the last claim short. A request that ends is then no reason to claim.
	roomy atomic.Bool

	// lastRequest is when a drain last ended a request, or began.
	lastRequest atomic.Pointer[time.Time]

	troubles troubles
	kept     *kept

	attempts chan *attempt
	results  chan *task
	woken    chan struct{}
}

// New returns an engine that is ready to Run, once.
func New(cfg Config) *Engine {
	if cfg.LeavesEndpoints {
		cfg.MaxInFlight = 0
	}
	e := &Engine{
		Config:     cfg,
		crews:      map[string]*crew{},
		troubles:   troubles{log: cfg.Log, open: map[subject]*trouble{}},
		cancelling: map[string]bool{},
		kept:       newKept(),
		attempts:   make(chan *attempt, maxBatch),
		results:    make(chan *task, maxUnrecorded),
		woken:      make(chan struct{}, 1),
	}
	e.claimer.Lock()
	for _, d := range cfg.Destinations {
		e.crews[d.Name] = &crew{name: d.Name, dest: d}
	}
	return e
}

// Relieve says whether another process polls for this engine's destinations. If so, the engine
// stops polling once it is idle, and the caller must call Wake whenever work may be waiting.
func (e *Engine) Relieve(relieved bool) {
	if e.relieved.Swap(relieved) && !relieved {
		e.wake()
	}
}

// Wake makes the engine poll soon.
func (e *Engine) Wake() { e.wake() }

// mayRest is false while the engine has messages in hand, since its polls also give back those that wait too long.
func (e *Engine) mayRest() bool { return e.relieved.Load() && e.unrecorded.Load() == 0 }
