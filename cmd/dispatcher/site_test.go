package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/email"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/stripe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/webhook"
	"github.com/outbox-dispatcher/dispatcher/migrations"
)

// site is a rig, and a shell whose DISPATCHER_CONFIG describes that rig.
type site struct {
	*apptest.Rig
	*shell
}

func newSite(t testing.TB, o apptest.Options) *site {
	t.Helper()
	// Another release needs the schema that it makes itself.
	migrate := !o.Unmigrated && otherBinary != ""
	o.Unmigrated = o.Unmigrated || migrate
	s := &site{apptest.New(t, o), newShell(t)}
	s.configure("")
	if migrate {
		s.ok("migrate")
	}
	return s
}

// configure writes the file again, after a change to the rig's Config. The
// extra text holds top-level settings that configText leaves out.
func (s *site) configure(extra string) {
	s.Env = append(s.Env, "DISPATCHER_CONFIG="+s.write("dispatcher.yaml", s.configText()+extra))
}

func (s *site) configText() string {
	var b strings.Builder
	c := s.Config
	say(&b, "database:\n  url: %q\n  schema: %s\n", c.Database.URL.Reveal(), c.Database.Schema)
	say(&b, "lease_margin: %s\nreconcile_interval: %s\nshutdown_timeout: %s\n", c.LeaseMargin, c.ReconcileInterval, c.ShutdownTimeout)
	say(&b, "endpoints:\n  allow_networks: [127.0.0.0/8]\n  retry: {initial: %s, max: %s}\ndestinations:\n",
		c.Endpoints.Settings.Retry.Initial, c.Endpoints.Settings.Retry.Max)
	for _, d := range c.Destinations {
		o := d.Settings
		say(&b, "  %s:\n    type: %s\n    timeout: %s\n    concurrency: %d\n    rate: %v\n    retry: {initial: %s, max: %s}\n",
			d.Name, d.Type.Name, o.Timeout, o.Concurrency, o.Rate, o.Retry.Initial, o.Retry.Max)
		window := fmt.Sprintf("    key_window: %s\n    settle: %s\n", o.KeyWindow, o.Settle)
		switch own := d.Sender.(type) {
		case *email.Config:
			say(&b, "    api_key: %s\n    base_url: %s\n    from: %q\n%s", own.APIKey.Reveal(), own.BaseURL, own.From, window)
		case *stripe.Config:
			say(&b, "    api_key: %s\n    base_url: %s\n%s", own.APIKey.Reveal(), own.BaseURL, window)
		case *webhook.Config:
			say(&b, "    secret: %s\n    url: %s\n", own.Secret.Reveal(), own.URL)
		}
	}
	return b.String()
}

// sql runs SQL written for the schema "outbox" through psql.
func (s *site) sql(text string) string {
	s.T.Helper()
	return s.psql(s.Config.Database.URL.Reveal(), migrations.Rename(text, s.Config.Database.Schema))
}
