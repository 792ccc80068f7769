package outbox

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// OnConflict says what to do with a draft whose key is taken, as in outbox.put.
type OnConflict string

// The choices.
const (
	ConflictIgnore  OnConflict = "ignore"
	ConflictError   OnConflict = "error"
	ConflictReplace OnConflict = "replace"
)

// Difference is a draft that was left out, because its key has other content.
type Difference struct {
	Key string `json:"dedupe_key"`
	// Changes names what differs, and holds no value from either payload.
	Changes string `json:"differs_in"`
	// Obstacle says why the message cannot be replaced. It is empty if it can be.
	Obstacle string `json:"not_replaceable,omitempty"`
}

// putAgainSQL keeps the drafts' order, so that of two with one key the later stands. Its
// condition only saves a call for the usual row of a rerun, which is the same to the byte.
const putAgainSQL = `
	WITH met AS MATERIALIZED (
		SELECT key, outbox.put_again(key, destination, payload::json, $9, send_after, send_before, priority, ordering_key,
		                             nullif(traceparent, '')) AS p
		FROM ` + draftsSQL + `
		WHERE $9 OR NOT coalesce((SELECT m.destination = d.destination AND m.payload::text = d.payload
		                          FROM outbox.messages m WHERE m.dedupe_key = d.key), false)
		ORDER BY n
	)
	SELECT (p).result = 'replaced', key, coalesce((p).changes, ''), coalesce((p).obstacle, '') FROM met WHERE (p).result <> 'same'`

// putAgain compares drafts with the messages that have their keys, and replaces those if it may.
func (s *Store) putAgain(ctx context.Context, tx pgx.Tx, drafts []Draft, o EnqueueOptions, sum *Enqueued) error {
	return s.call(ctx, bulkTimeout, func(ctx context.Context) error {
		var replaced bool
		var d Difference
		rows, _ := tx.Query(ctx, s.sql(putAgainSQL), append(columnsOf(drafts), o.OnConflict == ConflictReplace)...) // ForEachRow reports the error.
		_, err := pgx.ForEachRow(rows, []any{&replaced, &d.Key, &d.Changes, &d.Obstacle}, func() error {
			if replaced {
				sum.Replaced++
			} else {
				sum.Differences = append(sum.Differences, d)
			}
			return nil
		})
		return err
	})
}
