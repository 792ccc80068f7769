package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/outbox-dispatcher/dispatcher/internal/config"
	"github.com/outbox-dispatcher/dispatcher/internal/jobs"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

type statusReport struct {
	Destinations []outbox.Lane  `json:"destinations"`
	Jobs         []jobs.Summary `json:"jobs"`
}

func (c *cli) statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show each destination's backlog and holds, and how the jobs are doing",
		Example: `  dispatcher status
  dispatcher status --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return c.withStore(cmd.Context(), config.NeedDatabase, func(ctx context.Context, _ *config.Config, store *outbox.Store) error {
				lanes, err := store.Lanes(ctx)
				if err != nil {
					return err
				}
				summaries, err := jobs.Ledger{Store: store}.Summaries(ctx)
				if err != nil {
					return err
				}
				summaries = slices.DeleteFunc(summaries, func(s jobs.Summary) bool { return s.Retired })
				if c.json {
					return printJSON(c.out, statusReport{lanes, summaries})
				}
				t := newTable(c.out, "DESTINATION", "TYPE", "PENDING", "DUE", "IN FLIGHT", "OLDEST DUE", "PROCESSING", "UNKNOWN", "FAILED", "STATUS")
				for _, l := range lanes {
					t.row(l.Destination, l.Type, count(l.Pending), count(l.Due), count(l.InFlight), age(l.OldestDueSeconds),
						count(l.Processing), count(l.Unknown), count(l.Failed), laneStatus(l))
				}
				if err := t.flush(); err != nil || len(summaries) == 0 {
					return err
				}
				say(c.out, "\n")
				return printJobs(c.out, summaries)
			})
		},
	}
	c.jsonFlag(cmd)
	return cmd
}

func laneStatus(l outbox.Lane) string {
	switch {
	case l.PausedAt != nil:
		return "paused"
	case l.DisabledAt != nil:
		return "disabled: " + l.HoldReason
	case !l.Served:
		return "nobody serves it"
	case l.HeldSince != nil:
		return fmt.Sprintf("held (%s): %s", l.HoldCode, l.HoldReason)
	}
	return "ok"
}
