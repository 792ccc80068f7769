package dispatch

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

type sendFunc func(context.Context) senders.Result

func (sendFunc) Close() {}

func (f sendFunc) Send(ctx context.Context, _ senders.Request) senders.Result { return f(ctx) }

type unobserved struct{}

func (unobserved) Attempted(string, dedupe.Outcome, time.Duration) {}
func (unobserved) Looked(string, dedupe.Verdict)                   {}
func (unobserved) Settled(string, dedupe.State, time.Duration)     {}
func (unobserved) Start(string, *outbox.Message) (string, func(string, senders.Result)) {
	return "", func(string, senders.Result) {}
}

// The subtests are not parallel, since goleak sees the goroutines of the whole process.
func TestRunEndsEveryLeaseAndLeavesNoGoroutine(t *testing.T) {
	const messages, concurrency = 50, 4
	for name, c := range map[string]struct {
		size            int
		drain, hurry    bool
		shutdownTimeout time.Duration
	}{
		"a drain":                   {size: 10, drain: true, shutdownTimeout: time.Hour},
		"a drain of large payloads": {size: 2 * outbox.LargePayload, drain: true, shutdownTimeout: time.Hour},
		"a shutdown that times out": {size: 10, shutdownTimeout: ms},
		"a shutdown in a hurry":     {size: 10, hurry: true, shutdownTimeout: time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.fill("crm", messages, c.size)
			before := goleak.IgnoreCurrent()
			ctx, stop := context.WithCancel(t.Context())
			defer stop()
			hurry := make(chan struct{})
			if c.hurry {
				close(hurry)
			}

			var requests atomic.Int64
			crm := &Destination{Name: "crm", Settings: *hooks, Sender: sendFunc(func(ctx context.Context) senders.Result {
				if n := requests.Add(1); c.drain {
					return senders.Result{Outcome: dedupe.Sent, Status: 200}
				} else if n == concurrency {
					stop()
				}
				<-ctx.Done()
				return senders.Result{}
			})}
			crm.Settings.Concurrency, crm.Settings.Timeout = concurrency, time.Hour
			r.must(New(Config{
				Store: r.store, Destinations: []*Destination{crm}, Endpoints: &Destination{Settings: *endpoints},
				LeaseMargin: time.Hour, ShutdownTimeout: c.shutdownTimeout, Drain: c.drain,
				Observer: unobserved{}, Tracer: unobserved{}, Log: slog.New(slog.DiscardHandler),
			}).Run(ctx, hurry))
			goleak.VerifyNone(t, before)

			wantRequests, wantQueued := concurrency, messages
			if c.drain {
				wantRequests, wantQueued = messages, 0
			}
			queued, leased := r.count(`SELECT count(*) FROM outbox.queue`), r.count(`SELECT count(lease_id) FROM outbox.queue`)
			if n := int(requests.Load()); n != wantRequests || queued != wantQueued || leased != 0 {
				t.Errorf("%d requests, %d messages queued and %d leased", n, queued, leased)
			}
		})
	}
}
