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
}

// SetNotifyRules replaces the rules that send to the given destinations, which
// this process serves. Other processes' rules stay, unless their destination has
// been served by nobody for a day.
func (s *Store) SetNotifyRules(ctx context.Context, served []string, rules []NotifyRule) error {
	_, err := s.Exec(ctx, `
		WITH wanted AS (
			SELECT event, destination, coalesce(recipients, '{}') AS recipients
			FROM json_to_recordset($2) r (event text, destination text, recipients text[])
		), dropped AS (
			DELETE FROM outbox.notify_rules
			WHERE (event, destination, recipients) NOT IN (SELECT * FROM wanted)
			  AND (destination = ANY ($1)
			       OR destination IN (SELECT destination FROM outbox.lanes WHERE served_at < now() - interval '1 day'))
		)
		INSERT INTO outbox.notify_rules SELECT * FROM wanted ORDER BY 1, 2, 3 ON CONFLICT DO NOTHING`,
		served, append([]NotifyRule{}, rules...))
	return err
}
