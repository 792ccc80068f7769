package jobs

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

// Summary is how a job is doing.
type Summary struct {
	Name string `json:"name"`
	// Watched is false for a job that only the ledger knows, which has no
	// schedule, and for a Retired one, which has left the configuration.
	Watched  bool   `json:"watched"`
	Retired  bool   `json:"retired"`
	Schedule string `json:"schedule"`
	Timezone string `json:"timezone"`
	Unit     Unit   `json:"period"`

	FirstSeenAt time.Time `json:"first_seen_at,omitzero"`
	NextAt      time.Time `json:"next_at,omitzero"`
	// Latest is the newest period that has run or is due.
	Latest *Period `json:"latest"`

	LastSuccessAt time.Time `json:"last_success_at,omitzero"`
	// DurationSeconds is how long the last success took.
	DurationSeconds float64 `json:"duration_seconds"`
	// LagSeconds is the time since the first period after the newest done one was due.
	LagSeconds      float64 `json:"lag_seconds"`
	DuplicateClaims int64   `json:"duplicate_claims"`
	// Problems counts the periods in the Window by status.
	Problems map[Status]int `json:"problems"`
}

// Summaries describes by name every job that a daemon has seen, and the first
// hundred names in the ledger: producers can make up any number of those.
func (l Ledger) Summaries(ctx context.Context) ([]Summary, error) {
	// The recursion steps through the index from one name to the next.
	names, err := outbox.Query(ctx, l.Store, pgx.RowTo[string], `
		WITH RECURSIVE ran (job) AS (
			SELECT min(job) FROM outbox.job_runs
			UNION ALL
			SELECT (SELECT min(job) FROM outbox.job_runs WHERE job > ran.job) FROM ran WHERE job IS NOT NULL)
		(SELECT job FROM ran WHERE job IS NOT NULL LIMIT 100) UNION SELECT name FROM outbox.jobs ORDER BY 1`)
	if err != nil {
		return nil, err
	}
	all := make([]Summary, len(names))
	for i, name := range names {
		if all[i], err = l.Summary(ctx, name); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// Summary describes one job, from the database alone.
func (l Ledger) Summary(ctx context.Context, name string) (Summary, error) {
	w, err := l.stored(ctx, name)
	if err != nil {
		return Summary{}, err
	}
	s := Summary{Name: name, Watched: !w.since.IsZero(), Retired: w.retired, FirstSeenAt: w.firstSeen, Problems: map[Status]int{}}
	if w.Scheduled() {
		s.Schedule, s.Timezone, s.Unit = w.Schedule.text, w.zone().String(), w.Unit
	}
	periods, err := l.recent(ctx, w, Window)
	if err != nil {
		return s, err
	}
	for _, kind := range Problems {
		s.Problems[kind] = 0
	}
	for _, p := range periods {
		if w.isProblem(p) {
			s.Problems[p.Status]++
		}
		if p.Run != nil || !p.ScheduledAt.After(w.now) {
			s.Latest = &p
		}
	}

	successes, err := l.runs(ctx, `WHERE job = $1 AND state = 'done' ORDER BY finished_at DESC LIMIT 1`, name)
	if err != nil {
		return s, err
	}
	for _, r := range successes {
		s.LastSuccessAt, s.DurationSeconds = *r.FinishedAt, r.FinishedAt.Sub(r.StartedAt).Seconds()
	}
	if s.Watched {
		s.NextAt, s.LagSeconds = w.dueAfter(w.now), w.lag(periods).Seconds()
	}
	s.DuplicateClaims, err = outbox.Value[int64](ctx, l.Store, `
		SELECT coalesce((SELECT duplicate_claims FROM outbox.jobs WHERE name = $1), 0) + count(*)
		FROM outbox.job_duplicates WHERE job = $1`, name)
	return s, err
}

func (w watch) lag(periods []Period) time.Duration {
	doneTo := w.since.Add(-time.Nanosecond)
	for _, p := range periods {
		if p.Run != nil && p.Run.State == StateDone && p.ScheduledAt.After(doneTo) && !p.ScheduledAt.After(w.now) {
			doneTo = p.ScheduledAt
		}
	}
	return max(0, w.now.Sub(w.dueAfter(doneTo)))
}
