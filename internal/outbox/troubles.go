package outbox

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// TroubleKind says how a Trouble was noticed.
type TroubleKind string

// The kinds of Trouble. They are stored, so a reader may meet one that it does not know.
const (
	// TroubleFailing is a step of the daemon that keeps failing.
	TroubleFailing TroubleKind = "failing"
	// TroubleStuck is a due message that stays at the front of its destination.
	TroubleStuck TroubleKind = "stuck"
	// TroubleMended is what a sweep has lately mended. Its Step is StepQueued if that was strays.
	TroubleMended TroubleKind = "mended"
	// TroubleStray is strays that no sweep has queued yet.
	TroubleStray TroubleKind = "stray"
)

// StepQueued is the Step of the strays that a sweep has queued.
const StepQueued = "queued"

// Trouble is something that a watchdog has noticed.
type Trouble struct {
	Kind TroubleKind `json:"kind"`
	// Step names the work in a few words, such as "record results".
	Step string `json:"step"`
	// Destination is empty if it is about the whole outbox. Key, if set, is one of its Messages.
	Destination string    `json:"destination"`
	Key         string    `json:"key"`
	Messages    int64     `json:"messages"`
	Since       time.Time `json:"since"`
	// Detail is the database's own error, or what is known of the cause.
	Detail string `json:"detail"`
}

// ReportTroubles replaces one process's troubles. They count for the given time.
func (s *Store) ReportTroubles(ctx context.Context, process int64, troubles []Trouble, countFor time.Duration) error {
	_, err := s.Exec(ctx, `
		WITH given AS (
			SELECT DISTINCT ON (kind, step, destination) * FROM json_populate_recordset(NULL::outbox.troubles, $2)
		), over AS (
			DELETE FROM outbox.troubles
			WHERE process = $1 AND (kind, step, destination) NOT IN (SELECT kind, step, destination FROM given)
		)
		INSERT INTO outbox.troubles (process, since, until, messages, kind, step, destination, key, detail)
		SELECT $1, since, now() + $3, messages, kind, step, destination, key, detail FROM given
		ON CONFLICT (process, kind, step, destination) DO UPDATE
		SET since = excluded.since, until = excluded.until, messages = excluded.messages, key = excluded.key, detail = excluded.detail`,
		process, proseJSON[Trouble](troubles), countFor)
	return err
}

// straySearch is how many of the newest messages Troubles searches for strays.
const straySearch = 100

// Troubles returns what all processes have reported, the oldest first. It adds the
// strays among the newest messages, so that those show while no daemon runs.
func (s *Store) Troubles(ctx context.Context) ([]Trouble, error) {
	return Query(ctx, s, pgx.RowToStructByPos[Trouble], `
		SELECT kind, step, destination, key, messages, since, detail FROM outbox.troubles WHERE until > now()
		UNION ALL
		SELECT $2, '', '', (SELECT dedupe_key FROM outbox.messages WHERE id = oldest), n, now(), ''
		FROM (SELECT min(id) AS oldest, count(*) AS n
		      FROM (SELECT id, state FROM outbox.messages ORDER BY id DESC LIMIT $1) m
		      WHERE state IN ('pending', 'processing', 'unknown') AND NOT EXISTS (SELECT FROM outbox.queue WHERE message_id = id OFFSET 0)) strays
		WHERE n > 0
		ORDER BY since, destination`, straySearch, TroubleStray)
}

// Swept is what one sweep mended.
type Swept struct {
	// Queued counts unfinished messages that had no queue row, and Mended queue rows that were wrong.
	Queued, Mended int
}

// Sweep compares the next slices of the ledger and the queue, and mends the queue. It
// does nothing if some process has swept within the period. See outbox.sweep_queue.
func (s *Store) Sweep(ctx context.Context, period time.Duration) (Swept, error) {
	return first(queryWithin(ctx, s, bulkTimeout, pgx.RowToStructByPos[Swept], `SELECT queued, mended FROM outbox.sweep_queue($1)`, period))
}
