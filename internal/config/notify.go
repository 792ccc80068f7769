package config

import (
	"errors"
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/email"
)

// mostRecipients is Resend's limit for one email.
const mostRecipients = 50

var notifyEvents = []string{
	"message.sent", "message.processing", "message.declined", "message.failed", "message.unknown", "message.cancelled",
	"job.missed", "job.failed", "job.stuck", "job.short", "endpoint.disabled",
}

func readNotify(top *section, c *Config) {
	p, node := top.take("notify")
	if isEmpty(node) {
		return
	}
	items := []*yaml.Node{node}
	if resolve(node).Kind == yaml.SequenceNode {
		items = resolve(node).Content
	}
	for _, item := range items {
		readNotifyRule(newSection(p.at(item.Line), item), c)
	}
}

func readNotifyRule(s *section, c *Config) {
	var target Destination
	name := s.require(s.value("destination"), "add the name of a webhook or resend destination")
	set(name, &target, c.notifyTarget)

	var to []string
	recipients := s.list("to")
	for _, v := range recipients {
		var address string
		if v.setString(&address, email.CheckAddress) {
			to = append(to, address)
		}
	}
	slices.Sort(to)
	to = slices.Compact(to)
	switch addressed := anyGiven(recipients); {
	case target.Type == TypeWebhook && addressed:
		recipients[0].report("is for a resend destination, and this one is a webhook; remove it")
	case target.Type == TypeResend && !addressed:
		s.child("to").report("missing; add the address, or a list of addresses, that gets the email")
	case len(to) > mostRecipients:
		recipients[0].report(fmt.Sprintf("an email has at most %d recipients; split this entry", mostRecipients))
	// An earlier problem may be why the sender is empty.
	case target.Type == TypeResend && target.Email.From == "" && s.needed() && len(s.problems) == 0:
		name.report("this destination has no sender for notifications; set its from")
	}

	events := s.list("events")
	if !anyGiven(events) && !s.malformed {
		s.child("events").report("missing; add a list such as [message.failed, message.unknown]")
	}
	for _, v := range events {
		rule := outbox.NotifyRule{Destination: target.Name, To: to}
		if v.setChoice(&rule.Event, notifyEvents...) {
			c.Notify = append(c.Notify, rule)
		}
	}
	s.rejectUnknown()
}

func anyGiven(values []value) bool {
	return slices.ContainsFunc(values, func(v value) bool { return v.given })
}

func (c *Config) notifyTarget(name string) (Destination, error) {
	var names []string
	for _, d := range c.Destinations {
		if d.Name == name && d.Type == TypeStripe {
			return d, errors.New("a stripe destination cannot take notifications; name a webhook or resend one")
		} else if d.Name == name {
			return d, nil
		}
		names = append(names, d.Name)
	}
	if guess := closest(name, names); guess != "" {
		return Destination{}, fmt.Errorf("no destination has this name; did you mean %q?", guess)
	}
	return Destination{}, errors.New("no destination has this name; add a webhook or resend one under destinations")
}
