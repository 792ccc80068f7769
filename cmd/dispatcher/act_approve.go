package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/outbox-dispatcher/dispatcher/internal/ops"
)

func (c *cli) approveCommand() *cobra.Command {
	return c.actionCommand(ops.Approve, "Approved", &cobra.Command{
		Short: "Let charges that are over a limit go",
		Long: `Approve releases a charge or a retry that waits with the error code needs_approval. It is
then sent whatever the limits, unless it is edited first, or has since become a repeat of another
charge. Your name and reason go into its history.

Filters take only messages that need approval. Try them with --dry-run, which adds up the amounts.`,
		Example: `  dispatcher list --needs-approval
  dispatcher approve invoice/2026-10/4182 --reason "annual plan, agreed with the customer"
  dispatcher approve --key 'invoice/2026-10/*' --dry-run`,
	})
}

// checkApproval lets a dry run go without a reason.
func checkApproval(b ops.Bulk) error {
	switch err := ops.CheckApproval(b.Reason); {
	case err == nil || b.DryRun || b.Action != ops.Approve:
		return nil
	case errors.Is(err, ops.ErrNoApprovalReason):
		return wrongCall("say why with --reason TEXT; it is kept in each message's history")
	default:
		return wrongCall("%w", err)
	}
}

func (c *cli) printTotals(totals ops.Totals) {
	for _, t := range totals {
		say(c.out, "Total: %s in %s\n", plain(t.Sum()), ops.CountOf(t.Messages, "charge"))
	}
}
