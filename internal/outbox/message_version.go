package outbox

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
)

// MessageVersion names one moment in a message's life. A message that returns to
// an earlier state does not return to an earlier version.
type MessageVersion struct {
	State dedupe.State
	// Actions counts the operators' actions on it.
	Actions int64
	// Content is a hash of what would be sent, and where.
	Content int64
	// Progress is a hash of its attempts, and of what they showed.
	Progress int64
}

// messageVersionSQL reads the MessageVersion of the key $1. A look that finds
// nothing new leaves it as it is, since an unknown message is looked up again and again.
const messageVersionSQL = `
	SELECT m.state::text, j.actions, hashtextextended(concat(m.destination, ' ', m.payload), 0),
	       hashtextextended(ROW(greatest(m.attempts, q.attempts), j.late, m.error_code, m.provider_id, extract(epoch FROM m.finished_at))::text, 0)
	FROM outbox.messages m
	LEFT JOIN LATERAL (SELECT attempts FROM outbox.queue WHERE message_id = m.id OFFSET 0) q ON true
	CROSS JOIN LATERAL (
		SELECT count(*) FILTER (WHERE kind = 'action') AS actions, count(*) FILTER (WHERE late) AS late
		FROM outbox.journal WHERE message_id = m.id) j
	WHERE m.dedupe_key = $1`

// MessageVersion returns ErrNoMessage if no message has the key.
func (s *Store) MessageVersion(ctx context.Context, key string) (MessageVersion, error) {
	v, err := first(Query(ctx, s, pgx.RowToStructByPos[MessageVersion], messageVersionSQL, key))
	if errors.Is(err, pgx.ErrNoRows) || errors.Is(err, ErrUnstorable) {
		return v, ErrNoMessage
	}
	return v, err
}

// ErrMoved means that nothing was changed, because the row is not at the version given.
var ErrMoved = errors.New("it changed meanwhile")

// Order is one action on one message. Only Resolve and Approve need more of the Resolution than its key.
type Order struct {
	Action Action
	Resolution
}

// ApplyAt carries out an order only if the message is at a version, and otherwise
// returns ErrMoved. Of several calls with one version, in any processes, at most one changes it.
func (s *Store) ApplyAt(ctx context.Context, o Order, v MessageVersion) (Effect, error) {
	act, args := `outbox.`+pgx.Identifier{string(o.Action)}.Sanitize()+`($1)`, []any{o.Key, v.State, v.Actions, v.Content, v.Progress}
	if o.Action == Resolve {
		act, args = `outbox.resolve($1, $6, $7, nullif($8, ''), nullif($9, ''))`, append(args, o.As, Prose(o.Reason), Prose(o.Actor), o.ProviderID)
	}
	if o.Action == Approve {
		act, args = `outbox.approve($1, $6, nullif($7, ''))`, append(args, Prose(o.Reason), Prose(o.Actor))
	}
	effect := Effect{Key: o.Key}
	var changed *bool // Nil if the version differs.

	err := s.call(ctx, callTimeout, func(ctx context.Context) error {
		return s.withProse(args, func(args []any) error {
			// The batch is one transaction. The locks are taken in statements of their own, so
			// that the version is read after whoever had them has committed.
			var batch pgx.Batch
			batch.Queue(`SELECT set_config('lock_timeout', $1, true)`, batchLockTimeout)
			batch.Queue(s.sql(`SELECT outbox.lock_queued(ARRAY[$1::text])`), o.Key)
			batch.Queue(s.sql(`SELECT FROM outbox.messages WHERE dedupe_key = $1 FOR NO KEY UPDATE`), o.Key)
			batch.Queue(s.sql(`SELECT CASE WHEN ($2::text, $3::bigint, $4::bigint, $5::bigint) = (`+messageVersionSQL+`) THEN `+act+` END`), args...).
				QueryRow(func(row pgx.Row) error { return row.Scan(&changed) })
			batch.Queue(s.sql(`SELECT coalesce(outbox.refusal($1, $2), 'it changed meanwhile')`), string(o.Action), o.Key).
				QueryRow(func(row pgx.Row) error { return row.Scan(&effect.Refusal) })
			return s.pool.SendBatch(ctx, &batch).Close()
		})
	})
	switch {
	case contended(err):
		return Effect{Key: o.Key, Refusal: lockedRefusal}, nil
	case err != nil:
		return Effect{}, err
	case changed == nil:
		return Effect{}, ErrMoved
	case *changed:
		return Effect{Key: o.Key, Changed: true}, nil
	}
	return effect, nil
}
