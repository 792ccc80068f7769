package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/outbox-dispatcher/dispatcher/internal/jobs"
)

const keysListed = 100

func (c *cli) jobVerifyCommand() *cobra.Command {
	var flags runnerFlags
	var when periodFlags
	cmd := &cobra.Command{
		Use:   "verify [NAME] [--period P | --at TIME] -- COMMAND...",
		Short: "Test that a second run of a command adds nothing to the outbox",
		Long: `Verify runs the command twice for one period, and fails, listing the keys, if the
second run added messages or events. That catches keys built from a random id or
the clock. With no schedule and no --period, the period is today's date in UTC.

Use a disposable database that nothing else writes to. The command's rows stay,
and a daemon would send them.`,
		Example: `  dispatcher job verify --period 2026-10 -- ./bill`,
		Args:    namesThenCommand(0),
		RunE: func(cmd *cobra.Command, args []string) error {
			return c.withRunner(cmd, args, flags, func(ctx context.Context, r jobs.Runner) (err error) {
				scheduled := time.Now().UTC().Truncate(24 * time.Hour)
				period := scheduled.Format(time.DateOnly)
				if r.Job.Scheduled() || cmd.Flags().Changed("period") || cmd.Flags().Changed("at") {
					if period, scheduled, err = when.resolve(ctx, cmd, r); err != nil {
						return err
					}
				}
				verdict, err := r.Verify(ctx, period, scheduled)
				if err != nil {
					return err
				}
				return c.printVerdict(verdict)
			})
		},
	}
	when.add(cmd)
	flags.addTimeout(cmd)
	return cmd
}

func (c *cli) printVerdict(v jobs.Verdict) error {
	if n := len(v.Second); n > 0 {
		for _, key := range v.Second[:min(n, keysListed)] {
			say(c.out, "%s\n", plain(key))
		}
		if n > keysListed {
			say(c.out, "and %d more\n", n-keysListed)
		}
		return fmt.Errorf("the second run added %d to the outbox, so a repeat would send again; "+
			"build each key from the job, the period and the record, never from a random id or the clock", n)
	}
	say(c.out, "The first run added %d to the outbox, and the second none.\n", len(v.First))
	if len(v.First) == 0 {
		say(c.err, "Warning: that shows nothing about its keys. Give the job work to do, in a fresh database.\n")
	}
	for _, period := range v.Shielded {
		say(c.err, "Warning: the command claimed %s itself, so its keys were not tested. Give --period %[1]s, in a fresh database.\n", plain(period))
	}
	return nil
}
