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
// leases, or an application has locked their rows.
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
