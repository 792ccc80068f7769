//go:build release

package release

import (
	"bytes"
	"cmp"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/receiver"
)

const (
	webhookSecret = "whsec_cmVsZWFzZS1yZWxlYXNlLXJlbGVhc2UtcmVsZWFzZQ=="
	adminToken    = "release-release-release-release"
)

// request is a send as it arrived at a provider.
type request struct {
	// sender is the name of a version, or "endpoint" at a customer's endpoint, whose URL all versions share.
	sender          string
	key, path, body string
	header          http.Header
}

// providers are the three fakes. The start of a message's key chooses what
// happens to its first request:
//
//	doubt/     is lost on its way to a provider, so that only sending it again can settle it
//	doubt      otherwise takes effect, and the reply is lost
//	unknown    has no effect, and gets a reply after which no resend is safe
//	throttled  gets a 429 that holds the destination
//	in-flight  gets no answer until answerInFlight is called
type providers struct {
	stripe   *fakestripe.Server
	resend   *fakeresend.Server
	webhooks *receiver.Receiver

	inFlight       chan struct{}
	answerInFlight func()

	mu       sync.Mutex
	requests []request
}

func newProviders(t *testing.T) *providers {
	webhooks, err := receiver.New(webhookSecret)
	must(t, err)
	p := &providers{
		stripe: fakestripe.New(fakestripe.Options{}), resend: fakeresend.New(fakeresend.Options{Domains: []string{"acme.test"}}),
		webhooks: webhooks, inFlight: make(chan struct{}),
	}
	p.answerInFlight = sync.OnceFunc(func() { close(p.inFlight) })
	first := func(n int, key, prefix string) bool { return n == 1 && strings.HasPrefix(key, prefix) }
	p.stripe.SetFaults(func(c fakestripe.Call) (fault fakestripe.Fault) {
		if first(c.N, c.Key, "doubt/") {
			fault.Kind = fakestripe.DropBefore
		} else if first(c.N, c.Key, "doubt") {
			fault.Kind = fakestripe.DropAfter
		} else if first(c.N, c.Key, "unknown") {
			fault = fakestripe.Fault{Kind: fakestripe.Custom, Status: http.StatusBadRequest, Body: `{"error": {"type": "idempotency_error"}}`}
		}
		return fault
	})
	p.resend.SetFaults(func(c fakeresend.Call) (fault fakeresend.Fault) {
		if first(c.N, c.Key, "doubt/") {
			fault.Kind = fakeresend.Drop
		} else if first(c.N, c.Key, "doubt") {
			fault.Kind = fakeresend.AcceptThenDrop
		} else if first(c.N, c.Key, "unknown") {
			fault = fakeresend.Fault{Kind: fakeresend.Refuse, Status: http.StatusConflict, Name: "invalid_idempotent_request"}
		}
		return fault
	})
	p.webhooks.SetFaults(func(c receiver.Call) (fault receiver.Fault) {
		if first(c.Attempt, c.ID, "doubt") {
			fault = receiver.Fault{Accept: true, Drop: true}
		} else if first(c.Attempt, c.ID, "throttled") {
			fault = receiver.Fault{Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"3600"}}, Body: "slow down"}
		}
		return fault
	})
	return p
}

// serve returns a new URL for all the fakes, and records its sends under the sender's name.
func (p *providers) serve(t *testing.T, sender string) string {
	mux := http.NewServeMux()
	mux.Handle("/v1/", p.stripe)
	mux.Handle("/hooks/", p.webhooks)
	mux.Handle("/", p.resend)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			body, _ := io.ReadAll(r.Body) // A body cut short fails at the fake.
			r.Body = io.NopCloser(bytes.NewReader(body))
			key := cmp.Or(r.Header.Get("Idempotency-Key"), r.Header.Get("Webhook-Id"))
			p.mu.Lock()
			p.requests = append(p.requests, request{sender, key, r.URL.RequestURI(), string(body), r.Header.Clone()})
			p.mu.Unlock()
			if strings.HasPrefix(key, "in-flight") {
				select {
				case <-p.inFlight:
				case <-t.Context().Done():
				}
			}
		}
		mux.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// received returns the sends whose key starts with the prefix, oldest first.
func (p *providers) received(prefix string) []request {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.requests), func(r request) bool { return !strings.HasPrefix(r.key, prefix) })
}

// effects counts the payments, emails and accepted webhooks under a wire key.
func (p *providers) effects(key string) int {
	return p.stripe.Effects(key) + p.resend.Effects(key) + p.webhooks.Count(key)
}
