package outbox

import (
	"context"
)

// NotifyRule sends one kind of event to a destination.
type NotifyRule struct {
	Event       string `json:"event"`
	Destination string `json:"destination"`
	// To is the recipients of an email, and empty for a webhook.
	To []string `json:"recipients"`
	// From is the destinations whose messages it is about, and empty for all.
	From []string `json:"from_destinations,omitempty"`
}

// rulesFor picks the rules that send to a destination. The result is never nil.
func rulesFor(destination string, all []NotifyRule) []NotifyRule {
	rules := []NotifyRule{}
	for _, rule := range all {
		if rule.Destination == destination {
			rules = append(rules, rule)
		}
	}
	return rules
}

// ForgetRetiredRules removes the notify rules of destinations that nobody has served for a day.
func (s *Store) ForgetRetiredRules(ctx context.Context) error {
	return s.ExecYielding(ctx, `
		DELETE FROM outbox.notify_rules r
		WHERE (SELECT served_at FROM outbox.lanes WHERE destination = r.destination) < now() - interval '1 day'`)
}
