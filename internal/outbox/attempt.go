package outbox

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// Attempt is a request that is about to be made for a message that must not repeat.
type Attempt struct {
	Message *Message
	// Request is the request to freeze, or nil if it is frozen already.
	Request []byte
	Charge  *Charge
	// Credential is the fingerprint of the credential that the request will use.
	Credential string
}

// BeginAttempts counts each attempt, freezes its request and puts its message in
// doubt, so that a crash at any later moment leaves nothing to write. It returns
// the ids of the messages that may now be sent. The others have lost their
// leases, or an application has locked their rows, or they are among TurnedBack's.
func (s *Store) BeginAttempts(ctx context.Context, attempts []Attempt) ([]int64, error) {
	ids, tokens := make([]int64, len(attempts)), make([]int64, len(attempts))
	requests, charges := make([][]byte, len(attempts)), make([]any, len(attempts))
	credentials := make([]string, len(attempts))
	var size int
	for i, a := range attempts {
		// The SQL takes an empty object, and not null, for "no charge".
		ids[i], tokens[i], requests[i], charges[i] = a.Message.ID, a.Message.token, a.Request, struct{}{}
		if a.Charge != nil {
			charges[i] = a.Charge
		}
		credentials[i] = a.Credential
		size += len(a.Request)
	}
	return queryWithin(ctx, s, timeoutFor(size), pgx.RowTo[int64],
		`SELECT outbox.begin_attempts($1, $2, $3, $4, $5)`, ids, tokens, requests, proseJSON[any](charges), credentials)
}

// TurnedBack is a message whose attempt the database would not begin, and whose lease it has ended.
type TurnedBack struct {
	ID int64
	// Reason says why it needs approval. It is empty for a retry, void or refund that must be looked up again.
	Reason string
}

// TurnedBack picks those among some messages that BeginAttempts left out. One that
// still has its lease is not among them: its row was locked, so no rule was applied.
func (s *Store) TurnedBack(ctx context.Context, left []*Message) ([]TurnedBack, error) {
	ids, tokens := make([]int64, len(left)), make([]int64, len(left))
	for i, m := range left {
		ids[i], tokens[i] = m.ID, m.token
	}
	return Query(ctx, s, pgx.RowToStructByPos[TurnedBack], `
		SELECT id, coalesce(a.reason, '') FROM unnest($1::bigint[], $2::bigint[]) given (id, token)
		LEFT JOIN LATERAL (SELECT reason FROM outbox.approvals WHERE message_id = id AND approved_at IS NULL OFFSET 0) a ON true
		WHERE (SELECT lease_id FROM outbox.queue WHERE message_id = id) IS DISTINCT FROM token
		  AND (a.reason IS NOT NULL OR (SELECT true FROM outbox.follow_ups WHERE message_id = id))`, ids, tokens)
}

// RecallCharges counts the charges that a destination made before its limits were set.
func (s *Store) RecallCharges(ctx context.Context, destination string) (err error) {
	for done := false; !done && err == nil; {
		done, err = first(queryWithin(ctx, s, bulkTimeout, pgx.RowTo[bool], `
			SELECT coalesce((SELECT outbox.recall_charges(destination) FROM outbox.money_rules WHERE destination = $1 AND recall_before IS NOT NULL), true)`,
			destination))
	}
	return err
}
