package email

import (
	"errors"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// Type declares "type: resend". It lacks ResentIfNotFound, because Resend cannot be
// searched by key: an email that a look misses may still have gone out.
var Type = senders.Type{
	Name: "resend",
	Defaults: senders.Settings{
		Traits:  dedupe.Traits{RetriedInDoubt: true, WindowFromDoubt: true, FinalAtOnce: true},
		Timeout: 30 * time.Second, Concurrency: 8, Rate: 5, Retry: senders.DefaultRetry,
		KeyWindow: senders.DayKeyWindow, Settle: senders.DefaultSettle,
	},
	NewConfig:      func() senders.Config { return new(Config) },
	EnvDestination: "email",
	Notifications:  &senders.Notifications{MostRecipients: 50, CheckRecipient: CheckAddress, Ready: hasSender},
	Advice:         advice,
	Describe:       describe,
}

// Fields implements senders.Config.
func (c *Config) Fields(s *senders.Settings) []senders.Field {
	return []senders.Field{
		{Key: "api_key", Env: "RESEND_API_KEY", Secret: &c.APIKey, Accept: senders.CheckAPIKey},
		{Key: "from", Env: "RESEND_FROM", Accept: senders.Text(&c.From, CheckAddress)},
		senders.WebhookSecretField(&c.WebhookSecret, checkWebhookSecret),
		senders.BaseURLField(&c.BaseURL),
		senders.DayKeyWindowField(s),
		senders.SettleField(s),
		senders.BatchField(s, maxBatch),
	}
}

// Open implements senders.Config.
func (c *Config) Open(senders.Settings) (senders.Sender, error) { return New(*c) }

func hasSender(c senders.Config) error {
	if c.(*Config).From == "" {
		return errors.New("this destination has no sender for notifications; set its from")
	}
	return nil
}
