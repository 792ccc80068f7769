package ops

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/outbox-dispatcher/dispatcher/internal/jobs"
)

// BadPeriodError is a label that the job's periods cannot have.
type BadPeriodError struct{ error }

// Jobs describes the scheduled jobs, without those that have left the configuration.
func (o *Operator) Jobs(ctx context.Context) ([]jobs.Summary, error) {
	all, err := o.Ledger().Summaries(ctx)
	return slices.DeleteFunc(all, func(s jobs.Summary) bool { return s.Retired }), err
}

// Ledger is the record of the jobs' runs.
func (o *Operator) Ledger() jobs.Ledger { return jobs.Ledger{Store: o.Store} }

// Job finds a job as a daemon registered it, or else as it is configured here,
// or else by its runs alone.
func (o *Operator) Job(ctx context.Context, name string) (jobs.Job, error) {
	name = strings.TrimSpace(name)
	job, err := o.Ledger().Job(ctx, name)
	if err != nil || job.Scheduled() {
		return job, err
	}
	if i := slices.IndexFunc(o.ConfiguredJobs, func(j jobs.Job) bool { return j.Name == name }); i >= 0 {
		return o.ConfiguredJobs[i], nil
	}
	periods, err := o.Ledger().Periods(ctx, job, 1)
	if err == nil && len(periods) == 0 {
		err = fmt.Errorf("no job is named %q; see \"dispatcher job list\"", name)
	}
	return job, err
}

// Period first looks for the label exactly as given, because plain SQL or an earlier
// schedule may have written one in any form. Then it tries the job's own spelling of it.
func (o *Operator) Period(ctx context.Context, job jobs.Job, label string) (jobs.Period, error) {
	p, ok, err := o.Ledger().Period(ctx, job, label)
	if ok || err != nil {
		return p, err
	}
	if label, err = job.CheckPeriod(label); err != nil {
		return p, BadPeriodError{err}
	}
	if p, ok, err = o.Ledger().Period(ctx, job, label); !ok && err == nil {
		err = fmt.Errorf("%s has no run of period %s, and none was expected; see \"dispatcher job show %[1]s\"", job.Name, label)
	}
	return p, err
}
