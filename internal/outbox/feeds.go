package outbox

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// MostOutcomesCounted keeps the reading of a neglected feed quick.
const MostOutcomesCounted = 100_000

// Feed is how far one consumer is behind with its outcomes.
type Feed struct {
	Consumer string `json:"consumer"`
	// Waiting is how many it has yet to take, up to MostOutcomesCounted.
	Waiting       int64   `json:"waiting"`
	OldestSeconds float64 `json:"oldest_seconds"`
}

// Feeds reads every consumer's feed, in order of name.
func (s *Store) Feeds(ctx context.Context) ([]Feed, error) {
	return Query(ctx, s, pgx.RowToStructByPos[Feed], `
		SELECT s.consumer, count(o.at), greatest(extract(epoch FROM now() - min(o.at)), 0)::float8
		FROM outbox.subscriptions s
		LEFT JOIN LATERAL (SELECT at FROM outbox.outcomes WHERE consumer = s.consumer ORDER BY id LIMIT $1) o ON true
		GROUP BY 1 ORDER BY 1`, MostOutcomesCounted)
}
