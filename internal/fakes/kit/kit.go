// Package kit serves the fake Resend, Stripe and webhook receiver on one loopback port, with
// routes through which a test in any language sees what they got and decides what they do.
package kit

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/fakes/eventlog"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/loopback"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/receiver"
)

// The providers. Each is served under its name.
const (
	Resend   = "resend"
	Stripe   = "stripe"
	Receiver = "receiver"
)

// Credentials that the fakes take. They guard nothing, so they may be printed.
const (
	ResendKey      = "re_fake"
	StripeKey      = "sk_test_fake"
	ReceiverSecret = "whsec_ZmFrZSByZWNlaXZlciBzaWduaW5nIGtleSEh"
)

// Options configures a Kit.
type Options struct {
	// Received, if set, is told of each webhook with a good signature.
	Received func(receiver.Call)
}

// Kit is an http.Handler, and is safe for concurrent use.
type Kit struct {
	opts    Options
	routes  *http.ServeMux
	current atomic.Pointer[Fakes]

	// mu orders resets and changes to forwarding.
	mu       sync.Mutex
	forwards map[word]*forward
}

// Fakes is all that a reset replaces. A request that is running ends among the fakes that it began with.
type Fakes struct {
	Resend   *fakeresend.Server
	Stripe   *fakestripe.Server
	Receiver *receiver.Receiver

	mu      sync.Mutex
	faults  []*Fault
	secrets []string
}

// New returns a Kit that has received nothing. Close it after use.
func New(opts Options) *Kit {
	k := &Kit{opts: opts, routes: http.NewServeMux(), forwards: map[word]*forward{}}
	k.current.Store(k.newFakes())
	k.mount(Resend, func(f *Fakes) http.Handler { return f.Resend })
	k.mount(Stripe, func(f *Fakes) http.Handler { return f.Stripe })
	k.mount(Receiver, func(f *Fakes) http.Handler { return f.Receiver })
	k.addPages()
	k.addAPI()
	return k
}

// Fakes returns the providers as they are since the last reset.
func (k *Kit) Fakes() *Fakes { return k.current.Load() }

func (k *Kit) newFakes() *Fakes {
	f := &Fakes{
		Resend: fakeresend.New(fakeresend.Options{KeepBodies: true}),
		// An outbox may outlive a reset or a restart, and must not meet an id of its own on another's payment.
		Stripe:  fakestripe.New(fakestripe.Options{IDsAfter: int(time.Now().UnixMicro())}),
		secrets: []string{ReceiverSecret},
	}
	f.Receiver, _ = receiver.New(ReceiverSecret) // The constant is well formed.
	f.Receiver.Keep()
	f.Resend.SetFaults(f.resendFault)
	f.Stripe.SetFaults(f.stripeFault)
	f.Receiver.SetFaults(func(c receiver.Call) receiver.Fault {
		if k.opts.Received != nil {
			k.opts.Received(c)
		}
		return f.receiverFault(c)
	})
	return f
}

func (k *Kit) mount(name string, provider func(*Fakes) http.Handler) {
	handler := http.StripPrefix("/"+name, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		provider(k.Fakes()).ServeHTTP(w, r)
	}))
	k.routes.Handle("/"+name, handler)
	k.routes.Handle("/"+name+"/", handler)
}

// ServeHTTP refuses what a web page could make the user's browser send. Such a request has a
// foreign Origin, or a foreign Host if the page has pointed its own name at this machine.
func (k *Kit) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	switch origin := r.Header.Get("Origin"); {
	case !loopback.Is((&url.URL{Host: r.Host}).Hostname()):
		refuse(w, problem{http.StatusForbidden, "the fakes answer only to the Host 127.0.0.1, [::1] or localhost"})
	case origin != "" && origin != "http://"+r.Host:
		refuse(w, problem{http.StatusForbidden, "the fakes take no request from another site's page: call them from the test itself, with no Origin header"})
	default:
		k.routes.ServeHTTP(w, r)
	}
}

// Listen opens a loopback address, and refuses any other.
func Listen(ctx context.Context, address string) (net.Listener, error) {
	address, err := loopback.Address(address)
	if err != nil {
		return nil, err
	}
	return new(net.ListenConfig).Listen(ctx, "tcp", address)
}

// Serve answers on the listener until the context ends.
func (k *Kit) Serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{Handler: k, ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); ctx.Err() == nil {
		return fmt.Errorf("serve the fakes: %w", err)
	}
	return nil
}

// reset forgets everything but where events are forwarded to, which belongs to a suite's set-up.
func (k *Kit) reset() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.current.Store(k.newFakes())
	for _, f := range k.forwards {
		k.startForward(f.target)
	}
}

func (f *Fakes) events(provider word) *eventlog.Log {
	if provider == Stripe {
		return f.Stripe.Events()
	}
	return f.Resend.Events()
}

// dedupeKey undoes the percent-encoding that a key has on the wire.
func dedupeKey(wire string) string {
	if key, err := url.PathUnescape(wire); err == nil {
		return key
	}
	return wire
}

// isKey reports whether a listed key is the one that a user gave. A long key reaches a provider only as its hash.
func isKey(listed, given string) bool {
	return listed == given || listed == fmt.Sprintf("%%h%x", sha256.Sum256([]byte(given)))
}
