package stripe

import (
	"errors"
	"strings"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// Type declares "type: stripe".
var Type = senders.Type{
	Name: "stripe",
	Defaults: senders.Settings{
		Traits:  dedupe.Traits{RetriedInDoubt: true, ResentIfNotFound: true, MovesMoney: true},
		Timeout: 80 * time.Second, Concurrency: 32, Rate: 20, Retry: senders.DefaultRetry,
		KeyWindow: senders.DayKeyWindow, Settle: senders.DefaultSettle,
	},
	NewConfig:      func() senders.Config { return new(Config) },
	EnvDestination: "billing",
	Advice: senders.Advice{
		Unknown:    adviseOnUnknown,
		Processing: "Wait. Stripe has the charge and will answer later. Do not charge again.",
		Declined:   "The customer was not charged. To try the card again, enqueue a charge under a new key.",
	},
}

// Fields implements senders.Config.
func (c *Config) Fields(s *senders.Settings) []senders.Field {
	return []senders.Field{
		{Key: "api_key", Env: "STRIPE_SECRET_KEY", Secret: &c.APIKey, Accept: checkSecretKey},
		senders.BaseURLField(&c.BaseURL),
		senders.DayKeyWindowField(s),
		senders.SettleField(s),
		{Key: "on_no_match", Choices: []string{"send", "hold"}, Accept: func(choice string) error {
			s.ResentIfNotFound = choice == "send"
			return nil
		}},
		{Key: "look_first", Accept: func(text string) error {
			if strings.EqualFold(text, "off") {
				return nil
			}
			return senders.Duration(&s.LookFirst)(text)
		}},
	}
}

// Open implements senders.Config.
func (c *Config) Open(senders.Settings) (senders.Sender, error) { return New(*c) }

func checkSecretKey(key string) error {
	if strings.HasPrefix(key, "pk_") {
		return errors.New("a publishable key cannot charge; use a secret (sk_) or restricted (rk_) key")
	}
	return senders.CheckAPIKey(key)
}

func adviseOnUnknown(key, errorCode string) string {
	where := "Look in Stripe for a payment whose metadata has the billing_key " + dedupe.WireKey(key) + ". "
	const paid = "If it is there and paid, resolve it as sent. "
	switch errorCode {
	case string(dedupe.ProviderError), string(dedupe.StoredError):
		return where + paid + "If it is not, Stripe may still complete it: wait, or ask Stripe's support before you resolve it as failed and retry."
	case "multiple_matches":
		return where + "There are several: refund all but one that is paid, and resolve it as sent. If none is paid, resolve it as failed."
	case "amount_mismatch":
		return where + "Its amount or currency differs: if it is paid, put the difference right and resolve it as sent."
	}
	return where + paid + senders.IfNotThere
}
