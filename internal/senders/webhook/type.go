package webhook

import (
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// Type declares "type: webhook".
var Type = senders.Type{
	Name: "webhook",
	Defaults: senders.Settings{
		Traits:  dedupe.Traits{MayRepeat: true},
		Timeout: 15 * time.Second, Concurrency: 64,
		// A receiver can be down for a day, so retries thin out more than a provider's.
		Retry: senders.Retry{Initial: 5 * time.Second, Max: 6 * time.Hour, GiveUpAfter: senders.DefaultRetry.GiveUpAfter},
	},
	NewConfig:     func() senders.Config { return new(Config) },
	Notifications: &senders.Notifications{},
	Advice:        senders.Advice{Unsent: "No receiver confirmed it, and a retry keeps its webhook-id."},
}

// Fields implements senders.Config.
func (c *Config) Fields(*senders.Settings) []senders.Field {
	return []senders.Field{
		{Key: "secret", Secret: &c.Secret, Accept: CheckSecret},
		{Key: "url", IfMissing: "add the URL that receives the webhooks", Accept: senders.Text(&c.URL, CheckURL)},
	}
}

// Open implements senders.Config.
func (c *Config) Open(s senders.Settings) (senders.Sender, error) { return New(*c, s.Concurrency) }
