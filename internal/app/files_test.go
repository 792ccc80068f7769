package app

import (
	"log/slog"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/config"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/email"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/webhook"
)

func TestOnlyTheLargestCapsAreLoweredToFitTheOpenFiles(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		limit, concurrency         int
		timeout                    time.Duration
		lowersEndpoints, lowersCRM bool
	}{
		"room for the defaults": {4096, 64, 15 * time.Second, false, false},
		"a low limit":           {1024, 64, 15 * time.Second, true, false},
		"a large concurrency":   {1024, 5000, 15 * time.Second, true, true},
		"a short timeout":       {4096, 64, time.Second, true, false},
	} {
		cfg := config.Default()
		cfg.Endpoints.Settings.Timeout = c.timeout
		cfg.Add("crm", webhook.Type, nil).Settings.Concurrency = c.concurrency
		cfg.Add("email", email.Type, nil)

		got, idle := fitOpenFiles(cfg, c.limit, slog.New(slog.DiscardHandler))
		crm, mail, endpoints := got.Destinations[0].Settings.Concurrency, got.Destinations[1].Settings.Concurrency, got.Endpoints.MaxInFlight
		if crm+mail+2*endpoints+idle+spareFiles > c.limit || mail != email.Type.Defaults.Concurrency ||
			(endpoints < cfg.Endpoints.MaxInFlight) != c.lowersEndpoints || (crm < c.concurrency) != c.lowersCRM {
			t.Errorf("%s: crm has %d, email %d, and endpoints %d with %d idle", name, crm, mail, endpoints, idle)
		}
	}
}
