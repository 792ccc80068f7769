package dev

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"log/slog"
	"net/http"
	"slices"
	"strings"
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
	demoBilling   = "demo-billing"
	demoMail      = "demo-email"
	demoWarehouse = "demo-warehouse"

	unknownCharge = "demo/invoice/4182"
	blockingOrder = "demo/order/77/created"
)

// demo is the background traffic that gives the dashboard something to show. It
// has fakes and destinations of its own, so its faults never delay the user's rows.
type demo struct {
	stripe *fakestripe.Server
	// The receiver serves the warehouse and every endpoint, under one secret.
	receiverURL, signingSecret string
}

// startDemo serves the demo's fakes beside f's, and adds its destinations and jobs to cfg.
func startDemo(ctx context.Context, cfg *config.Config, f *fakes) (*demo, error) {
	d := &demo{
		stripe:        fakestripe.New(fakestripe.Options{Latency: 400 * time.Millisecond}),
		signingSecret: "whsec_" + base64.StdEncoding.EncodeToString([]byte(rand.Text())),
	}
	d.stripe.SetFaults(func(c fakestripe.Call) fakestripe.Fault {
		if c.Op == fakestripe.OpCreate && c.Key == unknownCharge {
			return fakestripe.Fault{Kind: fakestripe.Error500}
		}
		return fakestripe.Fault{}
	})
	hooks, err := receiver.New(d.signingSecret)
	if err != nil {
		return nil, err
	}
	hooks.SetFaults(demoReply)
	urls := map[string]string{}
	for name, handler := range map[string]http.Handler{demoBilling: d.stripe, demoMail: fakeresend.New(fakeresend.Options{}), demoWarehouse: hooks} {
		if urls[name], err = f.serve(ctx, handler); err != nil {
			return nil, err
		}
	}
	d.receiverURL = urls[demoWarehouse]

	charges := cfg.Add(demoBilling, stripe.Type, &stripe.Config{APIKey: secret.New("sk_test_fake"), BaseURL: urls[demoBilling]})
	charges.Settings.Settle = time.Second // So that the charge in doubt is unknown within seconds.
	cfg.Add(demoMail, email.Type, &email.Config{APIKey: secret.New("re_fake"), BaseURL: urls[demoMail], From: "Acme <hello@acme.test>"})
	cfg.Add(demoWarehouse, webhook.Type, &webhook.Config{URL: d.receiverURL, Secret: secret.New(d.signingSecret)})
	slices.SortFunc(cfg.Destinations, func(a, b config.Destination) int { return strings.Compare(a.Name, b.Name) })
	cfg.Jobs, err = demoJobs()
	return d, err
}

func demoReply(c receiver.Call) receiver.Fault {
	switch {
	case c.ID == blockingOrder:
		return receiver.Fault{Status: http.StatusUnprocessableEntity, Body: `{"error": "there is no SKU A-113"}`}
	case c.Path == "/west":
		return receiver.Fault{Status: http.StatusServiceUnavailable, Body: "down for maintenance"}
	}
	return receiver.Fault{Delay: 300 * time.Millisecond}
}

// withoutDemo drops the warnings that the demo causes on purpose.
type withoutDemo struct{ slog.Handler }

func (h withoutDemo) Handle(ctx context.Context, r slog.Record) error {
	for a := range r.Attrs {
		if r.Level < slog.LevelError && (a.Key == "destination" || a.Key == "job") && isDemo(a.Value.String()) {
			return nil
		}
	}
	return h.Handler.Handle(ctx, r)
}

func isDemo(name string) bool {
	return slices.Contains([]string{demoBilling, demoMail, demoWarehouse, demoExport, demoReport, demoSync}, name) || strings.HasPrefix(name, "ep_demo_")
}
