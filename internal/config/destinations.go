package config

import (
	"errors"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/outbox-dispatcher/dispatcher/internal/senders/email"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/stripe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/webhook"
)

// typesOf names the types that a setting belongs to, unless it belongs to all.
var typesOf = map[string]string{
	"api_key":      "resend and stripe",
	"api_key_file": "resend and stripe",
	"base_url":     "resend and stripe",
	"key_window":   "resend and stripe",
	"settle":       "resend and stripe",
	"from":         TypeResend,
	"on_no_match":  TypeStripe,
	"look_first":   TypeStripe,
	"url":          TypeWebhook,
	"secret":       TypeWebhook,
	"secret_file":  TypeWebhook,
}

func readDestinations(top *section, c *Config) {
	if top.Path == "" {
		readDestinationsFromEnv(top.loader, c)
		return
	}
	all := top.section("destinations")
	for _, name := range slices.Sorted(slices.Values(all.keys)) {
		if err := checkName(name); err != nil {
			all.at(all.entries[name].line).report(err.Error())
			continue
		}
		d := Destination{Name: name, Retention: c.Retention}
		readDestination(all.section(name), &d)
		c.Destinations = append(c.Destinations, d)
	}
}

func readDestination(s *section, d *Destination) {
	// Every command loads the types: without one, the other settings mean nothing.
	s.usedBy = NeedNothing
	kind := s.require(s.value("type"), `add "type: resend", "type: webhook" or "type: stripe"`)
	if !kind.setChoice(&d.Type, TypeResend, TypeWebhook, TypeStripe) {
		return
	}
	s.usedBy = NeedDestinations

	d.Settings = DefaultSettings(d.Type)
	switch d.Type {
	case TypeResend:
		d.Email = &email.Config{APIKey: s.requireSecret("api_key", checkAPIKey)}
		s.value("from").setString(&d.Email.From, email.CheckAddress)
		s.value("base_url").setString(&d.Email.BaseURL, checkBaseURL)
		readKeySettings(s, &d.Settings)
	case TypeStripe:
		d.Stripe = &stripe.Config{APIKey: s.requireSecret("api_key", checkStripeKey)}
		s.value("base_url").setString(&d.Stripe.BaseURL, checkBaseURL)
		readKeySettings(s, &d.Settings)
		readChargeSettings(s, &d.Settings)
	case TypeWebhook:
		d.Webhook = &webhook.Config{Secret: s.requireSecret("secret", webhook.CheckSecret)}
		s.require(s.value("url"), "add the URL that receives the webhooks").setString(&d.Webhook.URL, webhook.CheckURL)
	}
	readSettings(s, &d.Settings)
	s.value("retention").setDuration(&d.Retention)

	s.elsewhere = map[string]string{}
	for key, types := range typesOf {
		s.elsewhere[key] = "belongs to " + types + " destinations, and this one is " + d.Type + "; remove it or change the type"
	}
	s.rejectUnknown()
}

func readDestinationsFromEnv(l *loader, c *Config) {
	add := func(d Destination) {
		d.Settings, d.Retention = DefaultSettings(d.Type), c.Retention
		c.Destinations = append(c.Destinations, d)
	}
	if key := l.variable("STRIPE_SECRET_KEY", NeedDestinations); key.given {
		var billing stripe.Config
		key.setSecret(&billing.APIKey, checkStripeKey)
		add(Destination{Name: "billing", Type: TypeStripe, Stripe: &billing})
	}
	if key := l.variable("RESEND_API_KEY", NeedDestinations); key.given {
		var mail email.Config
		key.setSecret(&mail.APIKey, checkAPIKey)
		l.variable("RESEND_FROM", NeedDestinations).setString(&mail.From, email.CheckAddress)
		add(Destination{Name: "email", Type: TypeResend, Email: &mail})
	}
}

var destinationName = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,63}$`)

func checkName(name string) error {
	switch {
	case !destinationName.MatchString(name):
		return errors.New("a name has 1 to 63 letters, digits and _ . - characters; rename this destination")
	case strings.HasPrefix(name, "ep_"):
		return errors.New("names that start with ep_ are kept for the ids of endpoints; rename this destination")
	case name == "endpoints":
		return errors.New(`the name "endpoints" is kept for all endpoints together; rename this destination, or unindent it if it is the endpoints section`)
	}
	return nil
}

func checkBaseURL(text string) error {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User != nil || strings.ContainsAny(text, "?#") {
		return errors.New("write an http or https URL with no user, query or fragment, such as https://proxy.acme.test")
	}
	return nil
}
