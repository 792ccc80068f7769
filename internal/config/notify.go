package config

import (
	"errors"
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

var notifyEvents = []string{
	"message.sent", "message.processing", "message.declined", "message.failed", "message.unknown", "message.cancelled",
	"message.needs_approval", "charge.retries_exhausted", "charge.disputed", "charge.refunded", "refund.failed",
	"email.delivered", "email.bounced", "email.complained", "email.failed", "email.suppressed",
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
	name := s.require(s.value("destination"), "add the name of a "+notifiableTypes()+" destination")
	set(name, &target, c.notifyTarget)
	to := readRecipients(s, target)
	// An earlier problem may be why the destination lacks a setting.
	if n := target.Type.Notifications; n != nil && n.Ready != nil && s.needed() && len(s.problems) == 0 {
		if err := n.Ready(target.Sender); err != nil {
			name.report(err.Error())
		}
	}

	from := readFromDestinations(s, c)
	events := s.list("events")
	if !anyGiven(events) && !s.malformed {
		s.child("events").report("missing; add a list such as [message.failed, message.unknown]")
	}
	for _, v := range events {
		rule := outbox.NotifyRule{Destination: target.Name, To: to, From: from}
		if v.setChoice(&rule.Event, notifyEvents...) {
			c.Notify = append(c.Notify, rule)
		}
	}
	s.rejectUnknown()
}

// readFromDestinations takes only names that this configuration has, since
// a mistyped one would silence the entry.
func readFromDestinations(s *section, c *Config) (from []string) {
	names := []string{outbox.AllEndpoints}
	for _, d := range c.Destinations {
		names = append(names, d.Name)
	}
	check := func(name string) error {
		if slices.Contains(names, name) || outbox.IsEndpoint(name) {
			return nil
		}
		if guess := closest(name, names); guess != "" {
			return fmt.Errorf("no destination has this name; did you mean %q?", guess)
		}
		return fmt.Errorf("no destination has this name; list names under destinations, endpoints' ids, or %q for every endpoint", outbox.AllEndpoints)
	}
	for _, v := range s.list("from_destinations") {
		var name string
		if v.setString(&name, check) {
			from = append(from, name)
		}
	}
	return from
}

// readRecipients reads "to", which only some types of destination take.
func readRecipients(s *section, target Destination) []string {
	values, n := s.list("to"), target.Type.Notifications
	switch {
	case n == nil: // The destination is wrong, and that is reported.
		return nil
	case !addressed(target.Type):
		if anyGiven(values) {
			values[0].report("is for a " + listOf(typeNames(addressed), "or") + " destination, and this one is a " + target.Type.Name + "; remove it")
		}
		return nil
	case !anyGiven(values):
		s.child("to").report("missing; add the address, or a list of addresses, that gets the email")
	}
	var to []string
	for _, v := range values {
		var address string
		if v.setString(&address, n.CheckRecipient) {
			to = append(to, address)
		}
	}
	slices.Sort(to)
	if to = slices.Compact(to); len(to) > n.MostRecipients {
		values[0].report(fmt.Sprintf("an email has at most %d recipients; split this entry", n.MostRecipients))
	}
	return to
}

func addressed(t senders.Type) bool {
	return t.Notifications != nil && t.Notifications.MostRecipients > 0
}

func notifiableTypes() string {
	return listOf(typeNames(func(t senders.Type) bool { return t.Notifications != nil }), "or")
}

func anyGiven(values []value) bool {
	return slices.ContainsFunc(values, func(v value) bool { return v.given })
}

func (c *Config) notifyTarget(name string) (Destination, error) {
	var names []string
	for _, d := range c.Destinations {
		if d.Name == name && d.Sender != nil && d.Type.Notifications == nil {
			return d, fmt.Errorf("a %s destination cannot take notifications; name a %s one", d.Type.Name, notifiableTypes())
		} else if d.Name == name {
			return d, nil
		}
		names = append(names, d.Name)
	}
	if guess := closest(name, names); guess != "" {
		return Destination{}, fmt.Errorf("no destination has this name; did you mean %q?", guess)
	}
	return Destination{}, errors.New("no destination has this name; add a " + notifiableTypes() + " one under destinations")
}
