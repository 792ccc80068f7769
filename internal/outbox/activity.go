package outbox

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	// ActivityBucket is the finest step of the activity series.
	ActivityBucket = 10 * time.Second
	// ActivitySpan is how far back the series goes.
	ActivitySpan = 24 * time.Hour
	// AllEndpoints is the name under which customers' endpoints are counted together.
	AllEndpoints = "endpoints"
)

// Tally is how many messages of a destination a process has settled.
type Tally struct {
	Destination string `json:"destination"`
	Sent        int64  `json:"sent"`
	NotSent     int64  `json:"not_sent"`
}

// AddActivity adds tallies to the current bucket.
func (s *Store) AddActivity(ctx context.Context, tallies []Tally) error {
	_, err := s.Exec(ctx, `
		INSERT INTO outbox.activity AS a (at, destination, sent, not_sent)
		SELECT date_bin($2, now(), 'epoch'), destination, sent, not_sent
		FROM json_to_recordset($1) t (destination text, sent bigint, not_sent bigint) ORDER BY destination COLLATE "C"
		ON CONFLICT (at, destination) DO UPDATE SET sent = a.sent + excluded.sent, not_sent = a.not_sent + excluded.not_sent`,
		tallies, ActivityBucket)
	return err
}

// SampleBacklog notes the whole outbox's backlog in the current bucket, unless
// another process has, and drops the buckets that are too old.
func (s *Store) SampleBacklog(ctx context.Context) error {
	_, err := s.Exec(ctx, `
		WITH old AS (DELETE FROM outbox.activity WHERE at < now() - $2::interval)
		INSERT INTO outbox.activity (at, destination, backlog)
		SELECT date_bin($1, now(), 'epoch'), '',
		       (SELECT count(*) FROM outbox.queue WHERE NOT watched AND (due_at <= now() OR lease_id IS NOT NULL))
		WHERE NOT EXISTS (SELECT FROM outbox.activity WHERE at = date_bin($1, now(), 'epoch') AND destination = '')
		ON CONFLICT DO NOTHING`, ActivityBucket, ActivitySpan)
	return err
}

// Point is one step of the activity series, over all destinations.
type Point struct {
	At            time.Time
	Sent, NotSent int64
	// Backlog is the most that were due or in flight, or nil if it was not sampled.
	Backlog *int64
}

// Activity returns the last span of activity, oldest first, with a point for
// every step. The step must be a multiple of ActivityBucket.
func (s *Store) Activity(ctx context.Context, span, step time.Duration) ([]Point, error) {
	return Query(ctx, s, pgx.RowToStructByPos[Point], `
		SELECT start, coalesce(sent, 0), coalesce(not_sent, 0), backlog
		FROM generate_series(date_bin($2, now() - $1::interval, 'epoch') + $2, now(), $2) start, LATERAL (
			SELECT sum(sent)::bigint AS sent, sum(not_sent)::bigint AS not_sent, max(backlog) AS backlog
			FROM outbox.activity WHERE at >= start AND at < start + $2) a
		ORDER BY start`, span, step)
}

// Bucket is how many messages a destination settled in one ActivityBucket.
type Bucket struct {
	Destination string
	// Age is the seconds since the bucket began.
	Age     float64
	Settled int64
}

// LastMinute returns the last minute's buckets that had any activity, the newest first.
func (s *Store) LastMinute(ctx context.Context) ([]Bucket, error) {
	return Query(ctx, s, pgx.RowToStructByPos[Bucket], `
		SELECT destination, date_part('epoch', now() - at), sent + not_sent
		FROM outbox.activity WHERE at > now() - interval '1 minute' AND destination <> '' ORDER BY at DESC`)
}
