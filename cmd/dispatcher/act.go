package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/outbox-dispatcher/dispatcher/internal/config"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

func (c *cli) retryCommand() *cobra.Command {
	return c.actionCommand(outbox.Retry, "Retried", &cobra.Command{
		Short: "Send a failed or cancelled message again, or hurry a waiting one",
		Long: `Retry takes a failed or cancelled message, or skips a waiting one's backoff.
It replays a sent webhook under the same id, but never a sent email or charge.`,
		Example: `  dispatcher retry invoice/2026-10/4182`,
	})
}

func (c *cli) cancelCommand() *cobra.Command {
	return c.actionCommand(outbox.Cancel, "Cancelled", &cobra.Command{
		Short:   "Cancel a pending message",
		Long:    `Cancel takes a pending message that is not in flight and cannot have had its effect.`,
		Example: `  dispatcher cancel reminder/4182`,
	})
}

// actionCommand completes a command that applies an action by key.
func (c *cli) actionCommand(action outbox.Action, done string, cmd *cobra.Command) *cobra.Command {
	cmd.Use = string(action) + " KEY..."
	cmd.Args = cobra.MinimumNArgs(1)
	cmd.RunE = func(cmd *cobra.Command, keys []string) error {
		return c.withStore(cmd.Context(), config.NeedDatabase, func(ctx context.Context, _ *config.Config, store *outbox.Store) error {
			effects, err := store.Act(ctx, action, keys, false)
			if err != nil {
				return err
			}
			var refused error
			for _, e := range effects {
				if e.Changed {
					say(c.out, "%s %s\n", done, plain(e.Key))
				} else {
					say(c.err, "dispatcher: cannot %s %s: %s\n", action, plain(e.Key), e.Refusal)
					refused = exit{code: 1}
				}
			}
			return refused
		})
	}
	return cmd
}
