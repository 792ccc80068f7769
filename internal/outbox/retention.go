package outbox

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// EraseOld erases what is past its retention, and returns how many messages
// that was. A configured destination has the retention that its daemon
// registered. The others have general, and endpoints and events their own.
func (s *Store) EraseOld(ctx context.Context, general, endpoints time.Duration) (total int, err error) {
	type expired struct {
		Destination string
		Cutoff      time.Time
	}
	// One probe of the index per destination finds its oldest row, and the next destination.
	const oldest = `SELECT destination, finished_at FROM outbox.messages
		WHERE payload IS NOT NULL AND state = ANY ('{sent,declined,cancelled}')`
	due, err := Query(ctx, s, pgx.RowToStructByPos[expired], `
		WITH RECURSIVE found AS (
			(`+oldest+` ORDER BY destination, finished_at LIMIT 1)
			UNION ALL
			SELECT next.* FROM found, LATERAL (`+oldest+` AND destination > found.destination ORDER BY destination, finished_at LIMIT 1) next
		)
		SELECT destination, cutoff FROM found, LATERAL (
			SELECT now() - coalesce((SELECT retention FROM outbox.lanes WHERE destination = found.destination),
			                        CASE WHEN starts_with(destination, 'ep_') THEN $2::interval ELSE $1::interval END) AS cutoff) c
		WHERE finished_at < cutoff`, general, endpoints)
	if err != nil {
		return 0, err
	}
	for _, d := range due {
		n, err := s.gently(ctx, `SELECT outbox.erase_old($1, $2)`, d.Destination, d.Cutoff)
		if total += n; err != nil {
			return total, err
		}
	}
	_, err = s.gently(ctx, `SELECT outbox.erase_old_events(now() - $1::interval)`, endpoints)
	return total, err
}

// gently repeats a batch until it finds nothing, resting twice as long as it works.
func (s *Store) gently(ctx context.Context, sql string, args ...any) (total int, _ error) {
	for {
		began := time.Now()
		n, err := Value[int](ctx, s, sql, args...)
		if total += n; err != nil || n == 0 {
			return total, err
		}
		select {
		case <-ctx.Done():
			return total, ctx.Err()
		case <-time.After(2 * time.Since(began)):
		}
	}
}
