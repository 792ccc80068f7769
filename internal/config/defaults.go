package config

import (
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dispatch"
	"github.com/outbox-dispatcher/dispatcher/internal/duration"
)

// maxKeyWindow stays an hour inside the day for which both providers keep a key.
const maxKeyWindow = 23 * time.Hour

// Default returns the configuration of an empty file: no database URL and no
// destinations.
func Default() *Config {
	const retention = 30 * duration.Day
	endpoints := DefaultSettings(TypeWebhook)
	endpoints.Concurrency = 8
	return &Config{
		Database:          Database{Schema: "outbox", MaxConnections: 4},
		Listen:            "127.0.0.1:9464",
		LeaseMargin:       15 * time.Second,
		ReconcileInterval: time.Minute,
		Retention:         retention,
		ShutdownTimeout:   20 * time.Second,
		Endpoints: Endpoints{
			Settings:     endpoints,
			Retention:    retention,
			MaxInFlight:  1024,
			DisableAfter: 5 * duration.Day,
		},
	}
}

// DefaultSettings returns the defaults of TypeResend, TypeStripe or TypeWebhook,
// and the zero Settings for any other type.
func DefaultSettings(destinationType string) dispatch.Settings {
	s := dispatch.Settings{
		Retry:     dispatch.Retry{Initial: time.Second, Max: 10 * time.Minute, GiveUpAfter: 3 * duration.Day},
		KeyWindow: maxKeyWindow,
		Settle:    10 * time.Minute,
	}
	switch destinationType {
	case TypeResend:
		s.Timeout, s.Concurrency, s.Rate = 30*time.Second, 8, 5
	case TypeStripe:
		s.Timeout, s.Concurrency, s.Rate = 80*time.Second, 32, 20
	case TypeWebhook:
		s.Timeout, s.Concurrency = 15*time.Second, 64
		s.Retry.Initial, s.Retry.Max = 5*time.Second, 6*time.Hour
	default:
		return dispatch.Settings{}
	}
	return s
}
