package dev

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/config"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/kit"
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

// fakes are the providers, as "dispatcher fakes" serves them.
type fakes struct {
	kit     *kit.Kit
	url     string
	servers []*http.Server
}

// startFakes serves the fakes on loopback, and makes them cfg's destinations.
func startFakes(ctx context.Context, cfg *config.Config, voice *narrator) (_ *fakes, err error) {
	f := &fakes{kit: kit.New(kit.Options{Received: func(c receiver.Call) {
		voice.event(crm, c.ID, fmt.Sprintf("received, signature verified: %.80s", c.Body))
	}})}
	if f.url, err = f.serve(ctx, narrated(f.kit, voice)); err != nil {
		return nil, err
	}
	cfg.Add(billing, stripe.Type, &stripe.Config{
		APIKey: secret.New(kit.StripeKey), BaseURL: f.url + "/" + kit.Stripe, WebhookSecret: secret.New(fakestripe.WebhookSecret),
	})
	cfg.Add(crm, webhook.Type, &webhook.Config{URL: f.url + "/" + kit.Receiver, Secret: secret.New(kit.ReceiverSecret)})
	cfg.Add(mail, email.Type, &email.Config{
		APIKey: secret.New(kit.ResendKey), BaseURL: f.url + "/" + kit.Resend, WebhookSecret: secret.New(fakeresend.WebhookSecret),
		From: "Acme <hello@acme.test>",
	})
	cfg.PublicListen = anyLoopbackPort
	return f, nil
}

// forwardEvents has the providers tell the daemon of bounces, disputes and payments by hand.
func (f *fakes) forwardEvents(hooksURL string) error {
	return errors.Join(
		f.kit.Forward(kit.Target{Provider: kit.Resend, URL: hooksURL + "/" + mail}),
		f.kit.Forward(kit.Target{Provider: kit.Stripe, URL: hooksURL + "/" + billing}),
	)
}

func (f *fakes) serve(ctx context.Context, handler http.Handler) (url string, _ error) {
	listener, err := kit.Listen(ctx, anyLoopbackPort)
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
	f.kit.Close()
}
