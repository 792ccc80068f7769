package main

import (
	"context"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/outbox-dispatcher/dispatcher/internal/jobs"
	"github.com/outbox-dispatcher/dispatcher/internal/ops"
)

type jobRerunResult struct {
	Job    string      `json:"job"`
	Period string      `json:"period"`
	Was    jobs.Status `json:"was"`
}

func (c *cli) jobRerunCommand() *cobra.Command {
	var period, reason string
	cmd := &cobra.Command{
		Use:   "rerun NAME --period PERIOD --reason TEXT",
		Short: "Reopen a period, so that it can run again",
		Long: `Rerun reopens a period that is done, failed or held. It starts nothing: the next
"job run" for that period, or "job catch-up", does the work. An attempt that
still holds the period loses it. Messages whose keys exist are not sent again.`,
		Example: `  dispatcher job rerun monthly-billing --period 2026-10 --reason "prices were wrong"
  dispatcher job rerun monthly-billing 2026-10 --reason "prices were wrong"`,
		Args: cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 2 {
				if period != "" && period != args[1] {
					return wrongCall("two periods are given; keep either the argument or --period")
				}
				period = args[1]
			}
			switch reason = strings.TrimSpace(reason); {
			case strings.TrimSpace(period) == "":
				return wrongCall("say which period with --period PERIOD")
			case reason == "" || utf8.RuneCountInString(reason) > 4096:
				return wrongCall("say why with --reason TEXT, in at most 4096 characters; it is kept in the period's history")
			}
			return c.withOperator(cmd.Context(), func(ctx context.Context, operator *ops.Operator) error {
				return c.reopenPeriod(ctx, operator, args[0], period, reason)
			})
		},
	}
	cmd.Flags().StringVar(&period, "period", "", "the `PERIOD` to reopen")
	cmd.Flags().StringVar(&reason, "reason", "", "why it runs again")
	c.jsonFlag(cmd)
	return cmd
}

func (c *cli) reopenPeriod(ctx context.Context, operator *ops.Operator, name, label, reason string) error {
	job, err := operator.Job(ctx, name)
	if err != nil {
		return err
	}
	p, err := operator.Period(ctx, job, label)
	if err != nil {
		return err
	}
	reopened, err := operator.Ledger().Reopen(ctx, job.Name, p.Period, reason, userName())
	next := fmt.Sprintf("run it with \"dispatcher job run %s --period %s -- COMMAND\"", job.Name, p.Period)
	switch {
	case err != nil:
		return err
	case !reopened:
		return fmt.Errorf("period %s was never claimed, so it is open already; %s", p.Period, next)
	case c.json:
		return printJSON(c.out, jobRerunResult{job.Name, p.Period, p.Status})
	}
	say(c.out, "Reopened %s, which was %s; %s\n", plain(p.Period), p.Status, plain(next))
	return nil
}
