package main

import (
	"context"

	"github.com/outbox-dispatcher/dispatcher/internal/ops"
)

// explainCancel warns against the natural next step, which is to run the job again.
func (c *cli) explainCancel(ctx context.Context, operator *ops.Operator, r ops.ActionResult, replaceable bool) {
	if r.Changed == 0 {
		return
	}
	if replaceable {
		say(c.err, "Note: a plain insert still adds nothing under these keys. %s\n", ops.HowToReplace)
		return
	}
	say(c.err, "Note: %s \"dispatcher retry\" sends it after all.\n", ops.KeyStaysTaken)
	say(c.err, "To let a corrected rerun take its place, cancel it again with --replaceable (and --state cancelled, with a filter).\n")
	// The action is done, so failing to print the rest must not fail the command.
	destinations, _ := operator.Store.DestinationsOf(ctx, r.ChangedKeys)
	unheard, _ := operator.Store.Unheard(ctx, destinations)
	for _, name := range unheard[:min(len(unheard), keysInText)] {
		say(c.err, "No dispatcher has ever served %q. If that name is a mistake, correct it instead.\n", plain(name))
		if !r.DryRun {
			undo := ops.Command{Name: "retry", Flags: []string{"--state", "cancelled", "--destination", name}}
			say(c.err, "  Unless you have enqueued them again under new keys, undo the cancel: %s\n", c.spell(undo))
		}
		say(c.err, "  To correct it, %s\n", plain(ops.CorrectDestination(operator.Store.Schema(), name)))
	}
}
