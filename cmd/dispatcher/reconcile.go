package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/outbox-dispatcher/dispatcher/internal/app"
	"github.com/outbox-dispatcher/dispatcher/internal/config"
	"github.com/outbox-dispatcher/dispatcher/internal/dispatch"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/reconcile"
)

type passReport struct {
	Destinations []reconcile.Summary `json:"destinations"`
}

func (c *cli) reconcileCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reconcile",
		Short: "Ask the providers what became of unsettled emails and charges",
		Long: `Reconcile looks now at every overdue, processing and unknown charge and email,
whatever its next scheduled look, and adopts what the provider shows. It never
sends: a charge that it finds to be missing is sent by a running dispatcher.
It exits 1 if a look proved nothing.`,
		Example: `  dispatcher reconcile`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return c.withStore(cmd.Context(), config.NeedDestinations, func(ctx context.Context, cfg *config.Config, store *outbox.Store) error {
				destinations, err := app.Destinations(ctx, cfg, store)
				if err != nil {
					return err
				}
				return c.pass(ctx, destinations)
			})
		},
	}
	c.jsonFlag(cmd)
	return cmd
}

func (c *cli) pass(ctx context.Context, destinations []*dispatch.Destination) error {
	report := passReport{[]reconcile.Summary{}}
	var failure error
	progress := c.progress()
	for _, d := range destinations {
		if d.Reconciler == nil {
			continue
		}
		sum, err := d.Reconciler.Pass(ctx, func(s reconcile.Summary) { progress.show("%s: looked at %d", s.Destination, s.Looked) })
		progress.clear()
		if err != nil {
			return err
		}
		report.Destinations = append(report.Destinations, sum)
		if sum.Errors > 0 {
			failure = fmt.Errorf("%s: %d looks proved nothing: %s", d.Name, sum.Errors, sum.LastError)
		}
	}
	if len(report.Destinations) == 0 {
		return wrongCall("there is nothing to reconcile: the configuration has no resend or stripe destination")
	}
	if err := c.printPass(report); err != nil {
		return err
	}
	return failure
}

func (c *cli) printPass(report passReport) error {
	if c.json {
		return printJSON(c.out, report)
	}
	t := newTable(c.out, "DESTINATION", "LOOKED AT", "SENT", "DECLINED", "PROCESSING", "UNKNOWN", "FAILED", "TO SEND", "TOO SOON", "ERRORS")
	for _, s := range report.Destinations {
		t.row(s.Destination, count(s.Looked), count(s.Sent), count(s.Declined), count(s.Processing), count(s.Unknown),
			count(s.Failed), count(s.Permitted), count(s.Waiting), count(s.Errors))
	}
	return t.flush()
}
