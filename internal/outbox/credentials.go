package outbox

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// UseCredential notes which credential the message's next request or look will use.
//
// A message that this outbox has made no request for, such as one imported in doubt,
// belongs to no known account. It is taken to be of the account in hand.
func (m *Message) UseCredential(fingerprint string) {
	requested := m.Credential != "" || (m.Frozen && m.Attempts > 0)
	m.OtherCredential = m.InDoubt() && requested && m.Credential != fingerprint
}

// Witness returns an object of the account that a message's last request went to, if one is known.
func (s *Store) Witness(ctx context.Context, m *Message) (_ senders.Witness, known bool, _ error) {
	found, err := Query(ctx, s, pgx.RowToStructByPos[senders.Witness],
		`SELECT provider_id, account FROM outbox.witness($1, nullif($2, ''))`, m.ID, m.Credential)
	if len(found) == 0 {
		return senders.Witness{}, false, err
	}
	return found[0], true, err
}

// NoteWitness stores the object that a credential has just made for a message.
func (s *Store) NoteWitness(ctx context.Context, m *Message, fingerprint, providerID string) error {
	_, err := s.Exec(ctx, `SELECT outbox.note_witness($1, $2, $3, $4)`, m.Destination, fingerprint, m.ID, providerID)
	return err
}

// Vouch lets a credential go on with a message that another left in doubt. It does nothing if the lease was lost.
func (s *Store) Vouch(ctx context.Context, m *Message, fingerprint string) error {
	_, err := s.Exec(ctx, `SELECT outbox.note_credential($1, $2, $3)`, m.ID, m.token, fingerprint)
	return err
}
