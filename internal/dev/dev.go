// Package dev runs the whole product with no set-up: a private PostgreSQL, the
// fake providers and the real daemon, with sample messages, a commentary, and
// background traffic for the dashboard.
package dev

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"

	"github.com/outbox-dispatcher/dispatcher/internal/app"
	"github.com/outbox-dispatcher/dispatcher/internal/config"
	"github.com/outbox-dispatcher/dispatcher/internal/secret"
)

// Options are all that a run takes from its caller.
type Options struct {
	// Listen is the value of DISPATCHER_LISTEN. If it is empty, the default
	// address is used, or a free port when that is taken.
	Listen string
	// DBPort is the database's port, or 0 for a free one.
	DBPort int
	// NoDemo leaves out the samples and the background traffic, so that the outbox starts empty.
	NoDemo bool
	// Ready, if set, is called in place of printing how to go on.
	Ready func(Addresses)
	// Say prints one line, which may quote text from a row.
	Say func(line string)
	Log *slog.Logger
	// Hurry, when closed, cuts the shutdown short.
	Hurry <-chan struct{}
}

// Addresses say where the parts of a run are.
type Addresses struct {
	Database string `json:"database_url"`
	// Dashboard signs in.
	Dashboard string `json:"dashboard_url"`
	Metrics   string `json:"metrics_url"`
	Fakes     string `json:"fakes_url"`
	Emails    string `json:"emails_url"`
	// Hooks, followed by a slash and a destination, takes that provider's events.
	Hooks string `json:"hooks_url"`
}

// Run serves until the context ends, and then deletes everything it made.
// It removes the PG* variables from the process's environment.
func Run(ctx context.Context, o Options) (err error) {
	forgetPostgresVariables()
	voice := &narrator{print: o.Say}
	voice.say("Starting a private PostgreSQL, and fakes of Resend, Stripe and a webhook receiver.")
	database, err := startDatabase(ctx, o.DBPort, voice)
	if err != nil {
		return err
	}
	defer func() {
		if stopErr := database.Stop(); stopErr != nil {
			err = stopErr
		} else if ctx.Err() != nil {
			voice.say("Stopped. The database is deleted.")
		}
	}()

	cfg, err := configure(ctx, database.URL(), o.Listen)
	if err != nil {
		return err
	}
	providers, err := startFakes(ctx, cfg, voice)
	if err != nil {
		return err
	}
	defer providers.close()
	var background *demo
	if !o.NoDemo {
		if background, err = startDemo(ctx, cfg, providers); err != nil {
			return err
		}
	}
	log := slog.New(withoutDemo{o.Log.Handler()})

	var traffic sync.WaitGroup
	defer traffic.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	at := Addresses{Database: database.URL(), Fakes: providers.url, Emails: providers.url + "/emails"}
	started, ended := make(chan struct{}), make(chan error, 1)
	go func() {
		defer stop()
		ended <- app.Run(ctx, cfg, app.Options{
			Log: log, Migrate: true, Hurry: o.Hurry,
			ListeningInPublic: func(a net.Addr) { at.Hooks = "http://" + a.String() + "/hooks" },
			Started: func(a net.Addr) {
				at.Dashboard, at.Metrics = "http://"+a.String()+"/sign-in?token="+cfg.AdminToken.Reveal(), "http://"+a.String()+"/metrics"
				close(started)
			},
		})
	}()
	select {
	case err := <-ended:
		return err
	case <-started:
	}

	err = providers.forwardEvents(at.Hooks)
	if err == nil && !o.NoDemo {
		traffic.Go(func() { background.run(ctx, cfg, log) })
		err = sendSamples(ctx, cfg, providers, voice)
	}
	switch {
	case ctx.Err() != nil:
	case err != nil:
		stop()
		return errors.Join(err, <-ended)
	case o.Ready != nil:
		o.Ready(at)
	default:
		invite(voice, at, database.BinDir(), !o.NoDemo)
	}
	return <-ended
}

// forgetPostgresVariables keeps the driver from applying settings that are
// meant for the user's own database, such as PGOPTIONS or PGSERVICE.
func forgetPostgresVariables() {
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "PG") {
			_ = os.Unsetenv(name)
		}
	}
}

// configure gives the loader an environment of its own, so that no real
// credential, database or configuration file can be picked up.
func configure(ctx context.Context, databaseURL, listen string) (*config.Config, error) {
	env := map[string]string{"DATABASE_URL": databaseURL, "DISPATCHER_LISTEN": listen}
	cfg, err := config.Load(config.Source{Getenv: func(name string) (string, bool) { return env[name], env[name] != "" }})
	if err != nil {
		return nil, err
	}
	if strings.TrimSpace(listen) == "" && !free(ctx, cfg.Listen) {
		cfg.Listen = anyLoopbackPort
	}
	cfg.AdminToken = secret.New(rand.Text())
	// The endpoints that a developer tries out are on this machine.
	cfg.Endpoints.AllowNetworks = []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("::1/128")}
	return cfg, nil
}

func free(ctx context.Context, address string) bool {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	return err == nil && listener.Close() == nil
}
