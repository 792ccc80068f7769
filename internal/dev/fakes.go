package dev

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/config"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/receiver"
	"github.com/outbox-dispatcher/dispatcher/internal/secret"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/email"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/stripe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/webhook"
)

const (
	anyLoopbackPort = "127.0.0.1:0"

	billing = "billing"
	crm     = "crm"
	mail    = "email"
)

// fakes are the providers. Whatever is said of them is read from their own records.
type fakes struct {
	resend   *fakeresend.Server
	stripe   *fakestripe.Server
	receiver *receiver.Receiver
	voice    *narrator
	servers  []*http.Server
}

// startFakes serves the fakes on loopback, and makes them cfg's destinations.
func startFakes(ctx context.Context, cfg *config.Config, voice *narrator) (_ *fakes, err error) {
	signingSecret := "whsec_" + base64.StdEncoding.EncodeToString([]byte(rand.Text()))
	f := &fakes{resend: fakeresend.New(fakeresend.Options{}), stripe: fakestripe.New(fakestripe.Options{}), voice: voice}
	if f.receiver, err = receiver.New(signingSecret); err != nil {
		return nil, err
	}
	f.stripe.SetFaults(loseFirstSampleReply)
	f.receiver.SetFaults(func(c receiver.Call) receiver.Fault {
		voice.event(crm, c.ID, fmt.Sprintf("received, signature verified: %.80s", c.Body))
		return receiver.Fault{}
	})

	urls := map[string]string{}
	for name, handler := range map[string]http.Handler{
		billing: f.narrated(billing, f.stripe, f.describeCharge),
		crm:     f.receiver,
		mail:    f.narrated(mail, f.resend, f.describeEmail),
	} {
		if urls[name], err = f.serve(ctx, handler); err != nil {
			f.close()
			return nil, err
		}
	}
	cfg.Add(billing, stripe.Type, &stripe.Config{APIKey: secret.New("sk_test_fake"), BaseURL: urls[billing]})
	cfg.Add(crm, webhook.Type, &webhook.Config{URL: urls[crm], Secret: secret.New(signingSecret)})
	cfg.Add(mail, email.Type, &email.Config{APIKey: secret.New("re_fake"), BaseURL: urls[mail], From: "Acme <hello@acme.test>"})
	return f, nil
}

func loseFirstSampleReply(c fakestripe.Call) fakestripe.Fault {
	if c.Op == fakestripe.OpCreate && c.Key == sampleCharge && c.N == 1 {
		return fakestripe.Fault{Kind: fakestripe.DropAfter}
	}
	return fakestripe.Fault{}
}

func (f *fakes) serve(ctx context.Context, handler http.Handler) (url string, _ error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", anyLoopbackPort)
	if err != nil {
		return "", err
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	f.servers = append(f.servers, server)
	go func() { _ = server.Serve(listener) }()
	return "http://" + listener.Addr().String(), nil
}

func (f *fakes) close() {
	for _, server := range f.servers {
		_ = server.Close()
	}
}

// narrated reports each send once the provider has dealt with it.
func (f *fakes) narrated(destination string, provider http.Handler, describe func(key string) string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if key := r.Header.Get("Idempotency-Key"); key != "" && r.Method == http.MethodPost {
			// Deferred, because a handler may drop its connection by panicking.
			defer func() { f.voice.event(destination, key, describe(key)) }()
		}
		provider.ServeHTTP(w, r)
	})
}

func (f *fakes) describeEmail(key string) string {
	for _, e := range slices.Backward(f.resend.Emails()) {
		if e.Key == key {
			return fmt.Sprintf("accepted %.80q for %.80s", e.Subject, e.To)
		}
	}
	return "refused"
}

func (f *fakes) describeCharge(key string) string {
	requests, intents := f.stripe.Requests(key), f.stripe.Intents(key)
	if len(requests) == 0 || len(intents) == 0 {
		return "refused"
	}
	request, intent := requests[len(requests)-1], intents[len(intents)-1]
	charge := fmt.Sprintf("charge of %d (%s) to %s: %s", intent.Amount, intent.Currency, intent.Customer, intent.Status)
	switch {
	case request.Replayed:
		return "retried under the same key; Stripe repeats its answer and charges nothing"
	case request.Status == 0:
		return charge + ", but the reply is lost on purpose"
	}
	return charge
}
