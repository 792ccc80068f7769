package outbox

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
)

// refusedSQL leaves out 401, 409 and 429, which are answered before a key is stored. A refusal that
// has not been met for a week no longer explains why the key is known.
const refusedSQL = `
	WITH refusals AS (
		SELECT at, outcome, error_code IS DISTINCT FROM $2 AS original FROM outbox.journal
		WHERE message_id = $1 AND kind = 'attempt' AND outcome = ANY ('{rejected,blocked,held}')
		  AND http_status BETWEEN 400 AND 499 AND http_status <> ALL ('{401,409,429}')
	), latest AS (
		SELECT at, outcome FROM refusals
		WHERE original AND EXISTS (SELECT FROM refusals WHERE at > now() - interval '7 days') ORDER BY at DESC LIMIT 1
	)
	SELECT at, outcome = 'rejected' OR EXISTS (
		SELECT FROM outbox.journal j WHERE message_id = $1 AND j.outcome = ANY ('{retry,replace}') AND kind = 'action' AND j.at > latest.at)
	FROM latest`

// Refused reads the latest refusal of a message that its provider may have stored.
func (s *Store) Refused(ctx context.Context, m *Message) (dedupe.Refused, error) {
	found, err := Query(ctx, s, pgx.RowToStructByPos[dedupe.Refused], refusedSQL, m.ID, dedupe.KeyRemembered)
	if len(found) == 0 {
		return dedupe.Refused{}, err
	}
	return found[0], err
}

// Superseded returns the ids of the objects that a provider made for a message before its content was replaced.
func (s *Store) Superseded(ctx context.Context, m *Message) ([]string, error) {
	return Query(ctx, s, pgx.RowTo[string], `
		SELECT provider_id FROM outbox.journal
		WHERE message_id = $1 AND kind = 'action' AND outcome = 'replace' AND provider_id IS NOT NULL`, m.ID)
}
