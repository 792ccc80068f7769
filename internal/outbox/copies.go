package outbox

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/jackc/pgx/v5"
)

// markingRefusedCode is what outbox.begin_marking raises.
const markingRefusedCode = "OB0MC"

// Marking is what marking a copy changes.
type Marking struct {
	// Cancelled counts the pending messages that can have had no effect.
	Cancelled int64 `json:"cancelled"`
	// Unsettled counts those that are in doubt, processing or unknown.
	Unsettled int64 `json:"unsettled"`
	// Endpoints counts those that were enabled.
	Endpoints int64 `json:"endpoints_disabled"`
}

// PlanMarking returns what MarkCopy would change, or why it would refuse. It changes nothing.
func (s *Store) PlanMarking(ctx context.Context, origin string) (Marking, error) {
	refusal, err := Value[*string](ctx, s, `SELECT outbox.marking_refusal($1)`, origin)
	if err != nil {
		return Marking{}, err
	}
	if refusal != nil {
		return Marking{}, errors.New(*refusal)
	}
	return first(queryWithin(ctx, s, bulkTimeout, pgx.RowToStructByPos[Marking], `
		WITH begun AS (SELECT copied_through, marking FROM outbox.environment WHERE name = $1)
		SELECT count(*) FILTER (WHERE m.doubt_since IS NULL AND m.state = 'pending'),
		       count(*) FILTER (WHERE m.doubt_since IS NOT NULL OR m.state <> 'pending'),
		       (SELECT count(*) FROM outbox.endpoints WHERE disabled_at IS NULL AND NOT EXISTS (SELECT FROM begun))
		FROM outbox.queue q, LATERAL (SELECT state, doubt_since FROM outbox.messages WHERE id = q.message_id OFFSET 0) m
		WHERE q.message_id <= coalesce((SELECT CASE WHEN marking THEN copied_through ELSE 0 END FROM begun), q.message_id)`, s.Environment()))
}

// MarkCopy stamps a copy of the origin's outbox with this process's environment, so that
// nothing in it makes a request again. If it is cut short, a second call finishes it.
func (s *Store) MarkCopy(ctx context.Context, origin string) error {
	_, err := queryWithin(ctx, s, bulkTimeout, pgx.RowToStructByPos[struct{}], `SELECT FROM outbox.begin_marking($1)`, origin)
	if refusal, ok := statementError(err); ok && refusal.Code == markingRefusedCode {
		return errors.New(refusal.Message)
	}
	if Locked(err) {
		return fmt.Errorf("another transaction keeps writing to the outbox, so nothing was changed; let it end, and run this again: %w", err)
	}
	for after := new(int64(math.MinInt64)); err == nil && after != nil; {
		after, err = first(queryWithin(ctx, s, bulkTimeout, pgx.RowTo[*int64], `SELECT outbox.continue_marking($1)`, *after))
	}
	return err
}

// CheckEndpointIsOwn refuses an endpoint that came with a copy of the database, until
// someone enables it. Its URL and secret are those of a customer of the original.
func (s *Store) CheckEndpointIsOwn(ctx context.Context, id string) error {
	origin, err := Value[string](ctx, s, `
		SELECT copied_from FROM outbox.environment, outbox.endpoints WHERE id = $1 AND copied_from IS NOT NULL AND disabled_at <= stamped_at`, id)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	} else if err != nil {
		return err
	}
	return fmt.Errorf("the endpoint %s came with a copy of %q, so its URL may be a real customer's; give it a URL of your own, and enable it first", id, origin)
}
