package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/outbox-dispatcher/dispatcher/internal/config"
	"github.com/outbox-dispatcher/dispatcher/internal/duration"
	"github.com/outbox-dispatcher/dispatcher/internal/jobs"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

func (c *cli) jobRunCommand() *cobra.Command {
	var flags runnerFlags
	var when periodFlags
	cmd := &cobra.Command{
		Use:   "run NAME [--period P | --at TIME] -- COMMAND...",
		Short: "Run a command, unless its period is done or held",
		Long: `Run claims a period, runs the command under a lease, and records the result. If
another run holds the period, it watches: it exits 0 once that run finishes or
renews its lease, and takes over if it fails or dies.

The command gets DISPATCHER_JOB, DISPATCHER_PERIOD, DISPATCHER_ATTEMPT and
DISPATCHER_SCHEDULED_AT, and may write a count to $DISPATCHER_RECORDS_FILE.

Exit codes: the command's own, or 128+n for a signal; 75 for a lost lease or no
database; 124 for a timeout; 126 or 127 if the command cannot start.`,
		Example: `  dispatcher job run monthly-billing -- ./bill
  dispatcher job run export --period 2026-10-23 --output 'orders-{period}.csv' -- ./export`,
		Args: namesThenCommand(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return c.withRunner(cmd, args, flags, func(ctx context.Context, r jobs.Runner) error {
				period, scheduled, err := when.resolve(ctx, cmd, r)
				if err != nil {
					return err
				}
				if err := checkOutput(r, period); err != nil {
					return err
				}
				if cmd.Flags().Changed("period") && !scheduled.IsZero() {
					if err := warnIfEarly(ctx, r, period, scheduled); err != nil {
						return err
					}
				}
				return r.Run(ctx, period, scheduled)
			})
		},
	}
	when.add(cmd)
	flags.add(cmd)
	return cmd
}

// warnIfEarly does not refuse, since a person may mean to run a period ahead of time.
func warnIfEarly(ctx context.Context, r jobs.Runner, period string, scheduled time.Time) error {
	now, err := r.Ledger.Now(ctx)
	if err != nil {
		return jobs.TempFail(err)
	}
	if scheduled.After(now) {
		r.Log.Warn("the period's scheduled time has not come; once it is done, its scheduled run will do nothing",
			"job", r.Job.Name, "period", period, "scheduled_at", scheduled.Format(time.RFC3339))
	}
	return nil
}

// jobGuardCommand is the second process of every command that runs a job.
func (c *cli) jobGuardCommand() *cobra.Command {
	return &cobra.Command{Use: "guard", Hidden: true, Args: cobra.NoArgs, Run: func(*cobra.Command, []string) { jobs.Guard(c.in) }}
}

// namesThenCommand accepts at least so many names, and at most one, before "--".
func namesThenCommand(least int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if dash := cmd.ArgsLenAtDash(); dash < least || dash > 1 || dash == len(args) {
			return fmt.Errorf("write it as: dispatcher job %s", cmd.Use)
		}
		return nil
	}
}

// runnerFlags say how a job's command is run.
type runnerFlags struct {
	lease, timeout, output, codeVersion string
	fatalCode                           int
}

func (f *runnerFlags) addTimeout(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.timeout, "timeout", "", "stop the command after this `DURATION` (default the job's timeout, or none)")
}

func (f *runnerFlags) add(cmd *cobra.Command) {
	f.addTimeout(cmd)
	cmd.Flags().StringVar(&f.lease, "lease", duration.Format(jobs.DefaultLease), "how long a dead run keeps its period, as a `DURATION`")
	cmd.Flags().StringVar(&f.output, "output", "", "save standard output as `FILE`, only on success; {period} is filled in")
	cmd.Flags().IntVar(&f.fatalCode, "fatal-exit-code", 0, "the command's exit `CODE` for a failure that is not retryable")
	cmd.Flags().StringVar(&f.codeVersion, "code-version", "", "`TEXT` for the ledger, such as a commit or an image tag")
}

func (f runnerFlags) apply(cmd *cobra.Command, r *jobs.Runner) (err error) {
	r.Lease, r.Output, r.FatalCode, r.CodeVersion = jobs.DefaultLease, f.output, f.fatalCode, f.codeVersion
	given := cmd.Flags().Changed
	if given("lease") {
		if r.Lease, err = duration.Parse(f.lease); err != nil {
			return wrongCall("--lease: %w", err)
		}
	}
	if given("timeout") {
		if r.Job.Timeout, err = duration.Parse(f.timeout); err != nil {
			return wrongCall("--timeout: %w", err)
		}
	}
	if given("fatal-exit-code") && (f.fatalCode < 1 || f.fatalCode > 255) {
		return wrongCall("--fatal-exit-code is %d; use a code from 1 to 255", f.fatalCode)
	}
	if given("output") && f.output == "" {
		return wrongCall("--output is empty; name a file, such as orders-{period}.csv")
	}
	return nil
}

func checkOutput(r jobs.Runner, period string) error {
	if r.Output == "" {
		return nil
	}
	if _, err := jobs.OutputPath(r.Output, period); err != nil {
		return wrongCall("--output: %w", err)
	}
	return nil
}

// withRunner runs do with a runner for the arguments "[NAME] -- COMMAND".
func (c *cli) withRunner(cmd *cobra.Command, args []string, flags runnerFlags, do func(context.Context, jobs.Runner) error) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	names := cmd.ArgsLenAtDash()
	if names < 0 {
		names = len(args)
	}
	r := jobs.Runner{Job: jobs.Job{Name: cmd.Name()}, Command: jobs.Command{
		Args: args[names:], Stdin: c.in, Stdout: c.out, Stderr: c.err,
		Signals: jobs.CatchSignals(), GuardArgs: []string{self, "job", "guard"},
	}}
	if names == 1 {
		// The ledger has one rule for names and free-form periods.
		if r.Job.Name, err = r.Job.CheckPeriod(args[0]); err != nil {
			return wrongCall("a job's name must be 1 to 100 characters, with no control characters")
		}
	}
	if r.Log, err = c.logger("info", "text"); err != nil {
		return err
	}
	err = c.withDatabase(cmd.Context(), config.NeedDatabase, func(ctx context.Context, cfg *config.Config, store *outbox.Store) error {
		r.Ledger = jobs.Ledger{Store: store}
		r.Job, _ = cfg.Job(r.Job.Name)
		if err := flags.apply(cmd, &r); err != nil {
			return err
		}
		// Asked first, so that a database that is away differs from a schema that is behind.
		if _, err := r.Ledger.Now(ctx); err != nil {
			return jobs.TempFail(err)
		}
		if _, err := store.Check(ctx); err != nil {
			return err
		}
		return do(ctx, r)
	})
	if _, decided := errors.AsType[exit](err); !decided {
		if e, ok := errors.AsType[*jobs.ExitError](err); ok {
			return exit{e.Code, err}
		}
	}
	return err
}

// periodFlags choose a period.
type periodFlags struct{ period, at string }

func (f *periodFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.period, "period", "", "the `PERIOD`, such as 2026-10; the job then needs no configuration")
	cmd.Flags().StringVar(&f.at, "at", "", "take the latest scheduled time not after `TIME`: RFC 3339, an epoch, or a Kubernetes Job's name (default now)")
	cmd.MarkFlagsMutuallyExclusive("period", "at")
}

// resolve returns the period, and its scheduled time if it has one.
func (f periodFlags) resolve(ctx context.Context, cmd *cobra.Command, r jobs.Runner) (period string, scheduled time.Time, err error) {
	if cmd.Flags().Changed("period") {
		if period, err = r.Job.CheckPeriod(f.period); err != nil {
			return "", scheduled, wrongCall("--period: %w", err)
		}
		scheduled, _ = r.Job.ScheduledAt(period)
		return period, scheduled, nil
	}
	if !r.Job.Scheduled() {
		return "", scheduled, wrongCall("job %q has no schedule; add it under jobs in the configuration, or give --period", r.Job.Name)
	}
	now, err := r.Ledger.Now(ctx)
	if err != nil {
		return "", scheduled, jobs.TempFail(err)
	}
	at := now
	if cmd.Flags().Changed("at") {
		if at, err = jobs.ParseAt(f.at); err == nil {
			err = jobs.CheckAt(at, now)
		}
		if err != nil {
			return "", scheduled, wrongCall("--at: %w", err)
		}
	}
	if scheduled = r.Job.Latest(at); scheduled.IsZero() {
		return "", scheduled, wrongCall("job %s has no scheduled time before %s", r.Job.Name, at.Format(time.RFC3339))
	}
	return r.Job.Period(scheduled), scheduled, nil
}
