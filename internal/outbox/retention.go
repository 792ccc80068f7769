package outbox

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// Retention is how long one process's configuration keeps content.
type Retention struct {
	General, Endpoints time.Duration
	Destinations       map[string]time.Duration
}

// scopes is the retention as the rows of outbox.retention. The empty scope is the
// general retention, and the endpoints' prefix is theirs.
func (r Retention) scopes() (scopes []string, keep []time.Duration) {
	scopes, keep = []string{"", endpointPrefix}, []time.Duration{r.General, r.Endpoints}
	for name, d := range r.Destinations {
		scopes, keep = append(scopes, name), append(keep, d)
	}
	return scopes, keep
}

// SetRetention records a daemon's retention. No process erases anything sooner,
// even one whose own configuration keeps less.
func (s *Store) SetRetention(ctx context.Context, r Retention) error {
	scopes, keep := r.scopes()
	_, err := s.Exec(ctx, `
		INSERT INTO outbox.retention SELECT * FROM unnest($1::text[], $2::interval[]) ORDER BY 1
		ON CONFLICT (scope) DO UPDATE SET keep = excluded.keep`, scopes, keep)
	return err
}

// EraseOld erases what is past both the given retention and the recorded one,
// and returns how many messages that was. With others, it also takes the
// destinations that r does not name: by what was registered for them, or else
// by the general retention.
func (s *Store) EraseOld(ctx context.Context, r Retention, others bool) (total int, err error) {
	type expired struct {
		Destination string
		Cutoff      time.Time
	}
	scopes, keep := r.scopes()
	// One probe of the index per destination finds its oldest row, and the next destination.
	const oldest = `SELECT destination, finished_at FROM outbox.messages
		WHERE payload IS NOT NULL AND state = ANY ('{sent,declined,cancelled}')`
	due, err := Query(ctx, s, pgx.RowToStructByPos[expired], `
		WITH RECURSIVE found AS (
			(`+oldest+` ORDER BY destination, finished_at LIMIT 1)
			UNION ALL
			SELECT next.* FROM found, LATERAL (`+oldest+` AND destination > found.destination ORDER BY destination, finished_at LIMIT 1) next
		)
		SELECT destination, cutoff FROM found
		CROSS JOIN LATERAL (SELECT (SELECT retention FROM outbox.lanes WHERE destination = found.destination) AS registered) l
		CROSS JOIN LATERAL (SELECT CASE WHEN starts_with(destination, 'ep_') THEN 'ep_'
		                                WHEN registered IS NOT NULL THEN destination ELSE '' END AS scope) s
		LEFT JOIN unnest($1::text[], $2::interval[]) own (scope, keep) USING (scope)
		LEFT JOIN outbox.retention recorded USING (scope)
		CROSS JOIN LATERAL (SELECT now() - greatest(recorded.keep, coalesce(own.keep, registered)) AS cutoff) c
		WHERE finished_at < cutoff AND ($3 OR (scope <> '' AND own.keep IS NOT NULL))`, scopes, keep, others)
	if err != nil {
		return 0, err
	}
	for _, d := range due {
		n, err := s.gently(ctx, `SELECT outbox.erase_old($1, $2)`, d.Destination, d.Cutoff)
		if total += n; err != nil {
			return total, err
		}
	}
	_, err = s.gently(ctx, `
		SELECT outbox.erase_old_events(now() - greatest($1::interval, (SELECT keep FROM outbox.retention WHERE scope = 'ep_')))`, r.Endpoints)
	return total, err
}

// ForgetOldSecrets removes endpoints' previous secrets whose overlap has ended.
func (s *Store) ForgetOldSecrets(ctx context.Context) error {
	_, err := s.Exec(ctx, `
		UPDATE outbox.endpoints SET previous_secret = NULL, previous_secret_until = NULL
		WHERE id IN (SELECT id FROM outbox.endpoints WHERE previous_secret_until <= now() FOR NO KEY UPDATE SKIP LOCKED)`)
	return err
}

// gently repeats a statement until it changes no row. After each one it sleeps
// twice as long as that took, to leave the database to delivery.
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
