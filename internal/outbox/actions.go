package outbox

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
)

// Action is something that an operator asks for by key. Its value is the name
// of the SQL function that holds the rule.
type Action string

// The actions.
const (
	Retry  Action = "retry"
	Cancel Action = "cancel"
	Erase  Action = "erase"
)

// Effect is what an action did to one message.
type Effect struct {
	Key     string `json:"key"`
	Changed bool   `json:"changed"`
	// Refusal says why it was not changed.
	Refusal string `json:"refusal,omitempty"`
}

// effectSQL completes a query named done, of keys and whether each was changed.
const effectSQL = `SELECT key, changed, CASE WHEN changed THEN '' ELSE coalesce(outbox.refusal($1, key), 'it changed meanwhile') END FROM done`

// Act applies an action to each key, in one transaction. A dry run changes
// nothing, and reports what would happen.
func (s *Store) Act(ctx context.Context, action Action, keys []string, dryRun bool) ([]Effect, error) {
	call := `outbox.` + pgx.Identifier{string(action)}.Sanitize() + `(key)`
	if dryRun {
		call = `outbox.refusal($1, key) IS NULL`
	}
	return Query(ctx, s, pgx.RowToStructByPos[Effect],
		`WITH done AS MATERIALIZED (SELECT key, `+call+` AS changed FROM unnest($2::text[]) key) `+effectSQL, string(action), keys)
}

// Resolution is a person's word on an unknown message.
type Resolution struct {
	Key string
	// As is sent or failed.
	As            dedupe.State
	Reason, Actor string
	ProviderID    string
}

// Resolve settles an unknown message, and records who did and why.
func (s *Store) Resolve(ctx context.Context, r Resolution) (Effect, error) {
	return first(Query(ctx, s, pgx.RowToStructByPos[Effect], `
		WITH done AS MATERIALIZED (SELECT $2::text AS key, outbox.resolve($2, $3, $4, nullif($5, ''), nullif($6, '')) AS changed) `+effectSQL,
		"resolve", r.Key, r.As, r.Reason, r.Actor, r.ProviderID))
}
