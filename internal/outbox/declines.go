package outbox

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// AddRetries inserts the scheduled retries that are due at a destination.
func (s *Store) AddRetries(ctx context.Context, destination string) error {
	chore := rowChore[int64]{
		list: `SELECT charge_id FROM outbox.declines WHERE destination = $1 AND next_try_at <= now()
		       ORDER BY next_try_at, charge_id LIMIT 200 OFFSET $2`,
		listArgs: []any{destination},
		change:   `SELECT outbox.add_retries($1)`,
	}
	_, err := chore.run(ctx, s)
	return err
}

// Decline is a declined charge that is due to be read again.
type Decline struct {
	ID int64
	senders.Payment
}

// TakeDeclines returns declined charges that are due for a read, and puts each off until its
// next, so that no other process takes it. Shortest is the least wait between two reads of one.
// A destination that is paused or held has none.
func (s *Store) TakeDeclines(ctx context.Context, destination string, shortest time.Duration, most int) ([]Decline, error) {
	scan := func(row pgx.CollectableRow) (d Decline, err error) {
		err = row.Scan(&d.ID, &d.Key, &d.ProviderID, &d.Customer, &d.Amount, &d.Currency, &d.Account)
		return d, err
	}
	return Query(ctx, s, scan, `SELECT * FROM outbox.take_declines($1, $2, $3)`, destination, shortest, most)
}

// ReadDeclineAgain brings a declined charge's next read forward, after one that failed.
func (s *Store) ReadDeclineAgain(ctx context.Context, id int64, wait time.Duration) error {
	return s.ExecYielding(ctx, `UPDATE outbox.declines SET next_look_at = least(next_look_at, now() + $2) WHERE charge_id = $1`, id, wait)
}

// ReadDeclinesNow makes every charge that a destination watches due for a read.
func (s *Store) ReadDeclinesNow(ctx context.Context, destination string) error {
	_, err := s.Exec(ctx, `
		UPDATE outbox.declines SET next_look_at = now() WHERE charge_id IN (
			SELECT charge_id FROM outbox.declines WHERE destination = $1 AND next_look_at > now() FOR UPDATE SKIP LOCKED)`, destination)
	return err
}

// AdoptDeclines starts the watch of a destination's recent declines that have none, such as
// those from before watch_declined was set.
func (s *Store) AdoptDeclines(ctx context.Context, destination string) (err error) {
	for after := new(int64); after != nil && err == nil; {
		after, err = Value[*int64](ctx, s, `SELECT outbox.adopt_declines($1, $2)`, destination, *after)
	}
	return err
}

// TakenKeys counts a destination's charges whose scheduled retries have stopped, because a key was not free.
type TakenKeys struct {
	Destination string `json:"destination"`
	Charges     int64  `json:"charges"`
	// ChargeKey is one of those charges, and Key what its retry would have been called.
	ChargeKey string `json:"charge_key"`
	Key       string `json:"key"`
}

// TakenKeys reads them for every destination that has any.
func (s *Store) TakenKeys(ctx context.Context) ([]TakenKeys, error) {
	return Query(ctx, s, pgx.RowToStructByPos[TakenKeys], `
		SELECT destination, count(*), substring(min(taken_key) FROM '^(.*)#try-[0-9]+$'), min(taken_key)
		FROM outbox.declines WHERE taken_key IS NOT NULL GROUP BY 1 ORDER BY 1`)
}

// NextTry is when retry_declined adds a charge's next retry, or nil. A void may yet stop that.
func (s *Store) NextTry(ctx context.Context, key string) (*time.Time, error) {
	return Value[*time.Time](ctx, s, `
		SELECT (SELECT next_try_at FROM outbox.declines WHERE charge_id = (SELECT id FROM outbox.messages WHERE dedupe_key = $1))`, key)
}
