package outbox

import (
	"context"
	"slices"
	"time"
)

// KeepLeases makes the messages' leases last for at least term from now, even
// where an application has locked their rows.
func (s *Store) KeepLeases(ctx context.Context, messages []*Message, term time.Duration) error {
	ids, tokens := make([]int64, len(messages)), make([]int64, len(messages))
	for i, m := range messages {
		ids[i], tokens[i] = m.ID, m.token
	}
	slices.Sort(tokens)
	_, err := s.Exec(ctx, `SELECT outbox.keep_leases($1, $2, $3)`, ids, slices.Compact(tokens), term)
	return err
}

// LockedAmong returns the ids of the messages for which another transaction's lock
// would make Record fail.
func (s *Store) LockedAmong(ctx context.Context, r Results) (map[int64]bool, error) {
	var ids, ledgerIDs []int64
	for _, d := range r.Deliveries {
		ids, ledgerIDs = append(ids, d.Message.ID), append(ledgerIDs, d.Message.ID)
	}
	for _, c := range r.Changes {
		if ids = append(ids, c.MessageID); c.State != "" {
			ledgerIDs = append(ledgerIDs, c.MessageID)
		}
	}
	found, err := Value[[]int64](ctx, s, `SELECT outbox.locked_among($1, $2)`, ids, ledgerIDs)
	locked := make(map[int64]bool, len(found))
	for _, id := range found {
		locked[id] = true
	}
	return locked, err
}
