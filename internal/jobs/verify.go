package jobs

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

// Verdict is what running a command twice added to the outbox.
type Verdict struct {
	// First and Second are the keys of each run's messages and events.
	First, Second []string
	// Shielded names periods, other than the one under test, that the command
	// claimed for itself. Its second run found them done, and so showed nothing.
	Shielded []string
}

// Verify runs the command twice for one period, without claiming it. Nothing else
// may write to the outbox meanwhile.
func (r Runner) Verify(ctx context.Context, period string, scheduled time.Time) (v Verdict, err error) {
	ctx = context.WithoutCancel(ctx)
	began, err := r.Ledger.Now(ctx)
	if err != nil {
		return v, TempFail(err)
	}
	if v.First, err = r.added(ctx, Attempt{r.Job.Name, period, 1}, scheduled); err != nil {
		return v, fmt.Errorf("the first run: %w", err)
	}

	// A command that claims its own period would skip the second run, whatever its keys.
	claimed, err := outbox.Query(ctx, r.Ledger.Store, pgx.RowToStructByPos[Attempt],
		`SELECT job, period, attempt FROM outbox.job_runs WHERE started_at >= $1 AND state = 'done' ORDER BY job, period`, began)
	if err != nil {
		return v, TempFail(err)
	}
	for _, a := range claimed {
		if a.Period != period {
			v.Shielded = append(v.Shielded, a.Period)
		} else if _, err := r.Ledger.Reopen(ctx, a.Job, period, "the second run of job verify", ""); err != nil {
			return v, TempFail(err)
		}
	}
	// A key made of the clock must come out differently, even if it counts whole seconds.
	time.Sleep(time.Second)

	if v.Second, err = r.added(ctx, Attempt{r.Job.Name, period, 2}, scheduled); err != nil {
		return v, fmt.Errorf("the second run: %w", err)
	}
	return v, nil
}

// added runs the command, and returns the keys that are new.
func (r Runner) added(ctx context.Context, a Attempt, scheduled time.Time) ([]string, error) {
	began, err := r.Ledger.Now(ctx)
	if err != nil {
		return nil, TempFail(err)
	}
	lastID, err := outbox.Value[int64](ctx, r.Ledger.Store, `SELECT coalesce(max(id), 0) FROM outbox.messages`)
	if err != nil {
		return nil, TempFail(err)
	}
	recordsFile, err := newRecordsFile()
	if err != nil {
		return nil, err
	}
	defer os.Remove(recordsFile)
	g, err := startGuard(r.Command.GuardArgs, []string{recordsFile})
	if err != nil {
		return nil, err
	}
	defer g.dismiss()
	p, err := r.Command.start(variables(a, scheduled, recordsFile))
	if err != nil {
		return nil, err
	}
	if err := p.supervise(r.Command.Signals, g, limits{timeout: r.Job.Timeout}); err != nil {
		return nil, err
	}
	keys, err := outbox.Query(ctx, r.Ledger.Store, pgx.RowTo[string], `
		SELECT dedupe_key FROM outbox.messages WHERE id > $1
		UNION SELECT dedupe_key FROM outbox.events WHERE created_at >= $2
		ORDER BY 1`, lastID, began)
	return keys, TempFail(err)
}
