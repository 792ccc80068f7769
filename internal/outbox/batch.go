package outbox

import (
	"context"
	"math/rand/v2"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// Batch is messages that share one request, and its idempotency key.
type Batch struct {
	Key     string
	Members []*Message
	// Requests has each member's frozen request.
	Requests [][]byte
	// Credential is the fingerprint of the credential that the request will use.
	Credential string
	// Resend means that the batch is stored already.
	Resend bool
}

// Membership is the batch that a message is in. Its Key is empty if there is none.
type Membership struct {
	Key string
	// Members are in the order of the request.
	Members []int64
	// Ready means that no member awaits a look before the credential may send the batch again.
	Ready bool
}

// BatchStanding reads what Load leaves out, since only a destination that can send batches needs it.
// It sets the message's Stranded and RestoredAt.
func (s *Store) BatchStanding(ctx context.Context, m *Message, credential string) (Membership, error) {
	return first(Query(ctx, s, func(row pgx.CollectableRow) (standing Membership, _ error) {
		var broken bool
		var restored pgtype.Timestamptz
		err := row.Scan(&standing.Key, &standing.Members, &standing.Ready, &broken, &restored)
		m.Stranded, m.RestoredAt = m.Stranded || broken, moment(restored)
		return standing, err
	}, `SELECT coalesce(batch_key, ''), members, ready IS TRUE, batch_key IS NOT NULL AND whole IS NOT TRUE, restored_at
		FROM outbox.batch_standing($1, $2)`, m.ID, credential))
}

// FillBatch leases due bulk messages for a leader's new batch, which has some members so far.
// Their payloads add up to no more than bytes, and their leases end with the leader's. They still need Load.
// If room is left it takes siblings too: messages of the leader's own claim, whose leases from that claim then end.
func (s *Store) FillBatch(ctx context.Context, leader *Message, settings senders.Settings, have, bytes int, siblings ...*Message) ([]*Message, error) {
	ids, _ := leasesOf(siblings)
	token := rand.Int64()
	ctx, scan := scanLease(ctx, token)
	return Query(ctx, s, scan, `SELECT `+leaseColumns+` FROM outbox.fill_batch($1, $2, $3, $4, $5, $6, $7, $8, $9)`,
		leader.Destination, leader.ID, leader.token, token, have, settings.Batch, bytes, settings.KeyWindow, ids)
}

// TakeBatch leases the other members of a leader's batch, in no order. They still need Load. It leases
// none if another worker has taken the batch, or if another transaction has locked a member.
func (s *Store) TakeBatch(ctx context.Context, leader *Message, batch Membership) ([]*Message, error) {
	token := rand.Int64()
	ctx, scan := scanLease(ctx, token)
	return Query(ctx, s, scan, `SELECT `+leaseColumns+` FROM outbox.take_batch($1, $2, $3, $4, $5)`,
		leader.Destination, leader.ID, leader.token, token, batch.Members)
}

// BeginBatch is BeginAttempts for all of a batch's members, or for none. It reports which.
func (s *Store) BeginBatch(ctx context.Context, b Batch) (bool, error) {
	ids, tokens := leasesOf(b.Members)
	if b.Resend {
		b.Requests = nil
	}
	var size int
	for _, request := range b.Requests {
		size += len(request)
	}
	return first(queryWithin(ctx, s, timeoutFor(size), pgx.RowTo[bool],
		`SELECT outbox.begin_batch($1, $2, $3, $4, $5)`, b.Key, ids, tokens, b.Requests, b.Credential))
}

// LimitBatches keeps leased messages out of any batch of more than so many.
func (s *Store) LimitBatches(ctx context.Context, messages []*Message, most int) error {
	ids, tokens := leasesOf(messages)
	_, err := s.Exec(ctx, `SELECT outbox.limit_batches($1, $2, $3)`, ids, tokens, most)
	return err
}

func leasesOf(messages []*Message) (ids, tokens []int64) {
	for _, m := range messages {
		ids, tokens = append(ids, m.ID), append(tokens, m.token)
	}
	return ids, tokens
}

// NoteBatching records that a destination sends batches, if its settings say so. That is
// never undone, since a backup cannot know when the setting was on.
func (s *Store) NoteBatching(ctx context.Context, destination string, settings senders.Settings) error {
	if settings.Batch <= 1 {
		return nil
	}
	_, err := queryWithin(ctx, s, bulkTimeout, pgx.RowTo[bool],
		`SELECT true FROM outbox.note_batching($1, $2)`, destination, settings.KeyWindow)
	return err
}
