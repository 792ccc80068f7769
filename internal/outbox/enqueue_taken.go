package outbox

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
)

// Clash is a draft whose key is taken by a message that will not do the draft's work:
// one that is cancelled or failed, or is for another destination.
type Clash struct {
	Key string
	// State and Destination are those of the message that has the key.
	State       dedupe.State
	Destination string
	Elsewhere   bool
}

func (s *Store) noteClashes(ctx context.Context, tx pgx.Tx, drafts []Draft, note func(Clash)) error {
	keys, destinations := make([]string, len(drafts)), make([]string, len(drafts))
	for i, d := range drafts {
		keys[i], destinations[i] = d.Key, d.Destination
	}
	return s.call(ctx, bulkTimeout, func(ctx context.Context) error {
		// OFFSET 0 keeps it to one index lookup for each key, whatever the planner believes.
		rows, _ := tx.Query(ctx, s.sql(`
			SELECT d.key, m.state, m.destination, m.destination <> d.destination
			FROM unnest($1::text[], $2::text[]) WITH ORDINALITY d (key, destination, n),
			     LATERAL (SELECT state, destination FROM outbox.messages WHERE dedupe_key = d.key OFFSET 0) m
			WHERE m.destination <> d.destination OR m.state = ANY ('{cancelled,failed}')
			ORDER BY n`), keys, destinations) // CollectRows reports the error.
		all, err := pgx.CollectRows(rows, pgx.RowToStructByPos[Clash])
		for _, c := range all {
			note(c)
		}
		return err
	})
}

// DestinationsOf returns the destinations of some messages, each once.
func (s *Store) DestinationsOf(ctx context.Context, keys []string) ([]string, error) {
	return Query(ctx, s, pgx.RowTo[string], `SELECT DISTINCT destination FROM outbox.messages WHERE dedupe_key = ANY ($1)`, keys)
}

// DestinationType is the type that a daemon has recorded for a destination.
type DestinationType struct{ Destination, Type string }

// DestinationTypes lists the configured destinations that a daemon has served.
func (s *Store) DestinationTypes(ctx context.Context) ([]DestinationType, error) {
	return Query(ctx, s, pgx.RowToStructByPos[DestinationType],
		`SELECT destination, type FROM outbox.lanes WHERE type IS NOT NULL AND type <> $1`, EndpointType)
}
