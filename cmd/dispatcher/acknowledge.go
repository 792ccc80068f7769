package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/outbox-dispatcher/dispatcher/internal/ops"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

func (c *cli) acknowledgeCommand() *cobra.Command {
	var a outbox.Acknowledgement
	cmd := &cobra.Command{
		Use:   "acknowledge KEY... | --destination NAME",
		Short: "Mark failures that a provider reported as dealt with",
		Long: `An email or a refund can fail after the provider has accepted it. Its message
stays sent, and needs attention until you acknowledge it. Acknowledging sends
nothing and changes no state. It also gives up on those of the provider's events
that "status" lists as not dealt with.`,
		Example: `  dispatcher acknowledge refund/4182 --reason "paid by bank transfer"
  dispatcher acknowledge --destination email --dry-run`,
		RunE: func(cmd *cobra.Command, args []string) error {
			for _, key := range args {
				a.Keys = append(a.Keys, trimKey(key))
			}
			a.Destination, a.Reason, a.Actor = strings.TrimSpace(a.Destination), strings.TrimSpace(a.Reason), userName()
			switch {
			case (len(a.Keys) == 0) == (a.Destination == ""):
				return wrongCall("name the messages by their keys, or else give --destination NAME")
			case a.Reason == "" && !a.DryRun:
				return wrongCall("say what you did about it with --reason TEXT; it is kept in each message's history")
			}
			return c.withOperator(cmd.Context(), func(ctx context.Context, operator *ops.Operator) error {
				done, err := operator.Store.Acknowledge(ctx, a)
				if err == nil {
					err = c.printAcknowledged(done, a.DryRun)
				}
				missed := slices.DeleteFunc(a.Keys, func(key string) bool { return slices.Contains(done.Keys, key) })
				if err == nil && len(missed) > 0 {
					return fmt.Errorf("nothing waits to be acknowledged for %q; see what does with: %s", missed, c.spell(ops.Command{Name: "status"}))
				}
				return err
			})
		},
	}
	cmd.Flags().StringVar(&a.Destination, "destination", "", "all that need it, of the destination `NAME`")
	cmd.Flags().StringVar(&a.Reason, "reason", "", "what you did about it")
	cmd.Flags().BoolVar(&a.DryRun, "dry-run", false, "list the messages, and change nothing")
	c.jsonFlag(cmd)
	return cmd
}

func (c *cli) printAcknowledged(done outbox.Acknowledged, dryRun bool) error {
	if c.json {
		return printJSON(c.out, struct {
			outbox.Acknowledged
			DryRun bool `json:"dry_run"`
		}{done, dryRun})
	}
	verb := "Acknowledged"
	if dryRun {
		verb = "Would acknowledge"
	}
	what := ops.CountOf(len(done.Keys), "message")
	if done.Unmatched > 0 {
		what += ", and " + ops.CountOf(done.Unmatched, "unread event") + " about no known message"
	}
	say(c.out, "%s %s\n", verb, what)
	for _, key := range done.Keys {
		say(c.out, "  %s\n", plain(key))
	}
	return nil
}
