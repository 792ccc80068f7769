package main

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/kit"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/loopback"
)

const defaultFakesAddress = "127.0.0.1:9470"

// fakesReady is the line that "fakes --json" prints.
type fakesReady struct {
	URL         string `json:"url"`
	ResendURL   string `json:"resend_url"`
	StripeURL   string `json:"stripe_url"`
	ReceiverURL string `json:"receiver_url"`
	EmailsURL   string `json:"emails_url"`
}

func (c *cli) fakesCommand() *cobra.Command {
	var listen string
	cmd := &cobra.Command{
		Use:   "fakes",
		Short: "Serve fakes of Resend, Stripe and a webhook receiver, for your tests",
		Long: `Fakes serves a fake Resend, Stripe and webhook receiver on one loopback port, and
prints a configuration that points at them. It needs no database, and keeps
everything in memory.

/emails shows each email. Under /api, a test lists what the fakes got, sets
cards and faults, pays as a customer, sends signed events, and resets it all.
docs/testing.md has the routes, the test cards and the faults.`,
		Example: `  dispatcher fakes > fakes.yaml &      # what it prints is a configuration file
  dispatcher fakes --listen 127.0.0.1:0 --json
  curl http://` + defaultFakesAddress + `/api/emails`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			address, err := loopback.Address(strings.TrimSpace(listen))
			if err != nil {
				return wrongCall("--listen: %w, such as %s. The fakes have no authentication, so they serve only this machine", err, defaultFakesAddress)
			}
			listener, err := kit.Listen(cmd.Context(), address)
			if err != nil {
				return fmt.Errorf("%w. Choose another address with --listen", err)
			}
			c.announceFakes("http://" + listener.Addr().String())
			fakes := kit.New(kit.Options{})
			defer fakes.Close()
			return fakes.Serve(cmd.Context(), listener)
		},
	}
	cmd.Flags().StringVar(&listen, "listen", defaultFakesAddress, "loopback `ADDRESS` to serve; port 0 takes a free one")
	cmd.Flags().BoolVar(&c.json, "json", false, "print one line of JSON with the addresses, when ready")
	return cmd
}

// printLine writes a value as one line of JSON, for a script that waits for it.
func printLine[T any](c *cli, value T) {
	encoder := json.NewEncoder(c.out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // As in say.
}

func (c *cli) announceFakes(url string) {
	at := fakesReady{url, url + "/" + kit.Resend, url + "/" + kit.Stripe, url + "/" + kit.Receiver, url + "/emails"}
	if c.json {
		printLine(c, at)
		return
	}
	say(c.out, `# A configuration for the fakes. Name the destinations as your application does.
destinations:
  email:
    type: resend
    base_url: %s
    api_key: %s
    webhook_secret: %s
    from: Acme <hello@acme.test>
  billing:
    type: stripe
    base_url: %s
    api_key: %s
    webhook_secret: %s
  crm:
    type: webhook
    url: %s
    secret: %s
`, at.ResendURL, kit.ResendKey, fakeresend.WebhookSecret, at.StripeURL, kit.StripeKey, fakestripe.WebhookSecret, at.ReceiverURL, kit.ReceiverSecret)
	say(c.err, `
Emails:   %s
As JSON:  %s/api/emails, /api/payments, /api/refunds, /api/webhooks, /api/events
Reset:    curl -X POST %[2]s/api/reset

Ready. Ctrl-C stops the fakes, and they forget everything.
`, at.EmailsURL, url)
}
