package catalog_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/receiver"
	"github.com/outbox-dispatcher/dispatcher/internal/secret"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/catalog"
)

// sample is what the contract needs to try one type.
type sample struct {
	// credential goes in every secret Field, and the fake's address in addressKey.
	credential, addressKey string
	payload                string
	// fake returns a stateful provider, and its count of a key's effects.
	fake func(t *testing.T, credential string) (provider http.Handler, effects func(key string) int)
}

// samples has an entry for each type in the catalog.
var samples = map[string]sample{
	"resend": {
		"re_contract_0123456789", "base_url",
		`{"from": "a@acme.test", "to": "ana@acme.test", "subject": "Your week", "text": "Hello"}`,
		func(_ *testing.T, credential string) (http.Handler, func(string) int) {
			fake := fakeresend.New(fakeresend.Options{APIKey: credential})
			return fake, fake.Effects
		},
	},
	"stripe": {
		"sk_test_contract0123456789", "base_url",
		`{"amount": 1999, "currency": "usd", "customer": "cus_1", "payment_method": "pm_card_visa"}`,
		func(*testing.T, string) (http.Handler, func(string) int) {
			fake := fakestripe.New(fakestripe.Options{})
			return fake, fake.Effects
		},
	},
	"webhook": {
		"whsec_Y29udHJhY3QtY29udHJhY3QtY29udHJhY3Q=", "url",
		`{"type": "invoice.paid"}`,
		func(t *testing.T, credential string) (http.Handler, func(string) int) {
			fake, err := receiver.New(credential)
			must(t, err)
			return fake, fake.Count
		},
	},
}

// fault stands between a sender and its provider. It knows nothing of either.
type fault func(w http.ResponseWriter, r *http.Request, provider http.Handler)

// rig is one type's sender, opened as the configuration would, and its fake.
type rig struct {
	sample
	senders.Type
	t       *testing.T
	sender  senders.Sender
	server  *httptest.Server
	effects func(key string) int

	fault            atomic.Pointer[fault]
	requests, writes atomic.Int64
}

// forTypes runs a test on each type that applies, with a rig of its own.
func forTypes(t *testing.T, applies func(senders.Type) bool, test func(t *testing.T, r *rig)) {
	t.Parallel()
	for _, kind := range catalog.Types {
		if applies(kind) {
			t.Run(kind.Name, func(t *testing.T) {
				t.Parallel()
				test(t, newRig(t, kind))
			})
		}
	}
}

func all(senders.Type) bool              { return true }
func mustNotRepeat(t senders.Type) bool  { return !t.Defaults.MayRepeat }
func retriedInDoubt(t senders.Type) bool { return t.Defaults.RetriedInDoubt }

func newRig(t *testing.T, kind senders.Type) *rig {
	r := &rig{t: t, Type: kind, sample: samples[kind.Name]}
	if r.fake == nil {
		t.Fatalf("the type %s has no entry in samples; add one, with a stateful fake", kind.Name)
	}
	var provider http.Handler
	provider, r.effects = r.fake(t, r.credential)
	r.mend()
	r.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		r.requests.Add(1)
		if req.Method != http.MethodGet {
			r.writes.Add(1)
		}
		(*r.fault.Load())(w, req, provider)
	}))
	t.Cleanup(r.server.Close)

	r.sender = r.open(r.server.URL, secret.New(r.credential))
	return r
}

// open builds another sender of the rig's type.
func (r *rig) open(address string, credential secret.Value) senders.Sender {
	t, config, settings := r.t, r.NewConfig(), r.Defaults
	for _, field := range config.Fields(&settings) {
		switch {
		case field.Secret != nil && !field.Optional:
			must(t, field.Accept(credential.Reveal()))
			*field.Secret = credential
		case field.Key == r.addressKey:
			must(t, field.Accept(address))
		}
	}
	sender, err := config.Open(settings)
	must(t, err)
	t.Cleanup(sender.Close)
	return sender
}

func (r *rig) inject(f fault) { r.fault.Store(&f) }

func (r *rig) mend() {
	r.inject(func(w http.ResponseWriter, req *http.Request, provider http.Handler) { provider.ServeHTTP(w, req) })
}

func (r *rig) provider() senders.Provider {
	p, ok := r.sender.(senders.Provider)
	if !ok {
		r.t.Fatal("a sender without the trait MayRepeat must be a senders.Provider")
	}
	return p
}

// request builds what the engine would hand to Send.
func (r *rig) request(key string) senders.Request {
	if r.Defaults.MayRepeat {
		return senders.Request{Key: key, Body: []byte(r.payload)}
	}
	prepared, err := r.provider().Prepare(key, []byte(r.payload))
	must(r.t, err)
	return senders.Request{Key: key, Body: prepared.Frozen}
}

func (r *rig) send(key string) senders.Result { return r.sender.Send(r.t.Context(), r.request(key)) }

// look also returns how often the sender waited for the rate limit.
func (r *rig) look(key string) (result senders.LookResult, paced int64) {
	result = r.provider().Look(r.t.Context(), senders.LookRequest{
		Key: key, Frozen: r.request(key).Body, Since: time.Now().Add(-time.Minute), Timeout: time.Minute,
		Pace: func(context.Context) error { paced++; return nil },
	})
	return result, paced
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
