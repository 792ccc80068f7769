package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/outbox-dispatcher/dispatcher/internal/config"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

type statusReport struct {
	Destinations []outbox.Lane `json:"destinations"`
}

func (c *cli) statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show each destination's backlog and holds",
		Example: `  dispatcher status
  dispatcher status --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return c.withStore(cmd.Context(), config.NeedDatabase, func(ctx context.Context, _ *config.Config, store *outbox.Store) error {
				lanes, err := store.Lanes(ctx)
				if err != nil {
					return err
				}
				if c.json {
					return printJSON(c.out, statusReport{lanes})
				}
				t := newTable(c.out, "DESTINATION", "TYPE", "PENDING", "DUE", "IN FLIGHT", "OLDEST DUE", "PROCESSING", "UNKNOWN", "FAILED", "STATUS")
				for _, l := range lanes {
					t.row(l.Destination, l.Type, count(l.Pending), count(l.Due), count(l.InFlight), age(l.OldestDueSeconds),
						count(l.Processing), count(l.Unknown), count(l.Failed), laneStatus(l))
				}
				return t.flush()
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
