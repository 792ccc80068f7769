// Package apptest runs the real daemon in a test, against a database of its own
// and the fake providers. The test binary's TestMain must call pgtest.Main.
package apptest

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/app"
	"github.com/outbox-dispatcher/dispatcher/internal/config"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/receiver"
	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/secret"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/email"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/stripe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/webhook"
	"github.com/outbox-dispatcher/dispatcher/migrations"
)

// The rig's destinations, credentials and valid payloads.
const (
	Billing = "billing"
	CRM     = "crm"
	Email   = "email"

	ResendKey     = "re_rig_0123456789"
	StripeKey     = "sk_test_rig0123456789"
	WebhookSecret = "whsec_cmlnLXJpZy1yaWctcmlnLXJpZy1yaWctcmln"

	ChargePayload  = `{"amount": 1999, "currency": "usd", "customer": "cus_1", "payment_method": "pm_card_visa"}`
	EmailPayload   = `{"to": "ana@acme.test", "subject": "Your week", "text": "Hello"}`
	WebhookPayload = `{"type": "invoice.paid"}`
)

// Rig is a migrated outbox, the three fakes, and a configuration that joins
// them with retries in milliseconds and no rate limits. Change Config before Start.
type Rig struct {
	T      testing.TB
	Config *config.Config
	Store  *outbox.Store

	Stripe      *fakestripe.Server
	Resend      *fakeresend.Server
	Receiver    *receiver.Receiver
	ReceiverURL string
}

// Options adjust the fakes and the database. The zero value is fine.
type Options struct {
	Stripe fakestripe.Options
	Resend fakeresend.Options
	// DatabaseURL replaces the rig's own database. The schema is then "outbox".
	DatabaseURL string
	// Unmigrated leaves it to the test to create the schema.
	Unmigrated bool
}

// schema is not the default one, so that a statement which ignores the setting fails.
const schema = "test_rig"

var migrated = pgtest.Template(func(databaseURL string) error {
	config, err := pgx.ParseConfig(databaseURL)
	if err == nil {
		_, err = migrations.Up(context.Background(), config, schema)
	}
	return err
})

// New builds a rig, which the test's clean-up removes.
func New(t testing.TB, o Options) *Rig {
	t.Helper()
	o.Resend.APIKey = ResendKey
	r := &Rig{T: t, Config: config.Default(), Stripe: fakestripe.New(o.Stripe), Resend: fakeresend.New(o.Resend)}
	var err error
	r.Receiver, err = receiver.New(WebhookSecret)
	r.Must(err)
	r.ReceiverURL = r.Serve(r.Receiver)

	c := r.Config
	switch {
	case o.DatabaseURL != "":
		c.Database.URL = secret.New(o.DatabaseURL)
	case o.Unmigrated:
		c.Database.URL, c.Database.Schema = secret.New(pgtest.Database(t)), schema
	default:
		c.Database.URL, c.Database.Schema = secret.New(migrated(t)), schema
	}
	c.Listen, c.ReconcileInterval, c.ShutdownTimeout = "127.0.0.1:0", 100*time.Millisecond, time.Second
	c.Add(Billing, stripe.Type, &stripe.Config{APIKey: secret.New(StripeKey), BaseURL: r.Serve(r.Stripe)})
	c.Add(CRM, webhook.Type, &webhook.Config{URL: r.ReceiverURL, Secret: secret.New(WebhookSecret)})
	c.Add(Email, email.Type, &email.Config{APIKey: secret.New(ResendKey), BaseURL: r.Serve(r.Resend), From: "reports@acme.test"})
	for i, d := range c.Destinations {
		c.Destinations[i].Settings = quick(d.Settings)
	}
	c.Endpoints.Settings = quick(c.Endpoints.Settings)
	c.Endpoints.AllowNetworks = []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}

	r.Store, err = app.Open(t.Context(), c)
	r.Must(err)
	t.Cleanup(r.Store.Close)
	if o.DatabaseURL != "" && !o.Unmigrated {
		_, err = r.Store.Migrate(t.Context())
		r.Must(err)
	}
	return r
}

func quick(s senders.Settings) senders.Settings {
	s.Rate, s.Settle = 0, 100*time.Millisecond
	s.Retry.Initial, s.Retry.Max = 20*time.Millisecond, 200*time.Millisecond
	return s
}

// Must ends the test on an error.
func (r *Rig) Must(err error) {
	r.T.Helper()
	if err != nil {
		r.T.Fatal(err)
	}
}

// Serve runs a handler on loopback until the test ends, and returns its URL.
func (r *Rig) Serve(handler http.Handler) string {
	server := httptest.NewServer(handler)
	r.T.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server.URL
}

// Destination is a configured destination, to change before Start.
func (r *Rig) Destination(name string) *config.Destination {
	for i := range r.Config.Destinations {
		if r.Config.Destinations[i].Name == name {
			return &r.Config.Destinations[i]
		}
	}
	panic("the rig has no destination " + name)
}

// Settings are a configured destination's settings, to change before Start.
func (r *Rig) Settings(name string) *senders.Settings { return &r.Destination(name).Settings }

// ResendConfig returns the own settings of the destination Email.
func (r *Rig) ResendConfig() *email.Config { return r.Destination(Email).Sender.(*email.Config) }

// WebhookConfig returns the own settings of the destination CRM.
func (r *Rig) WebhookConfig() *webhook.Config { return r.Destination(CRM).Sender.(*webhook.Config) }

// Daemon is a dispatcher that runs in the test's process.
type Daemon struct {
	// URL is where it serves HTTP.
	URL string
	// PublicURL is where it takes providers' events, if Config.PublicListen is set.
	PublicURL string
	// Stop shuts it down as SIGTERM would, and waits. The test's clean-up calls it too.
	Stop func()

	mu  sync.Mutex
	log strings.Builder
}

func (d *Daemon) Write(line []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.log.Write(line)
}

// Log is what the daemon has logged so far.
func (d *Daemon) Log() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.log.String()
}

// Start runs a daemon. A test may start several.
func (r *Rig) Start() *Daemon {
	r.T.Helper()
	d := &Daemon{}
	ctx, cancel := context.WithCancel(context.Background())
	started, ended := make(chan net.Addr, 1), make(chan error, 1)
	go func() {
		ended <- app.Run(ctx, r.Config, app.Options{
			Log: slog.New(slog.NewTextHandler(d, nil)), Started: func(a net.Addr) { started <- a },
			ListeningInPublic: func(a net.Addr) { d.PublicURL = "http://" + a.String() },
		})
	}()
	select {
	case address := <-started:
		d.URL = "http://" + address.String()
	case err := <-ended:
		r.T.Fatalf("the daemon did not start: %v", err)
	}
	d.Stop = sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			r.T.Errorf("the daemon failed: %v", err)
		}
	})
	r.T.Cleanup(func() {
		if d.Stop(); r.T.Failed() {
			r.T.Logf("the daemon's log:\n%.6000s", d.Log())
		}
	})
	return d
}

// Drain runs a daemon until nothing is due or in flight, and returns its log.
func (r *Rig) Drain() string {
	r.T.Helper()
	d := &Daemon{}
	ctx, cancel := context.WithTimeout(r.T.Context(), Patience)
	defer cancel()
	err := app.Run(ctx, r.Config, app.Options{Log: slog.New(slog.NewTextHandler(d, nil)), Drain: true})
	if err != nil || ctx.Err() != nil {
		r.T.Fatalf("the drain did not finish: %v, %v\n%.6000s", err, ctx.Err(), d.Log())
	}
	return d.Log()
}
