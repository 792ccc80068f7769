package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/outbox-dispatcher/dispatcher/internal/config"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

type pauseReport struct {
	Destination string `json:"destination"`
	Paused      bool   `json:"paused"`
}

func (c *cli) pauseCommand() *cobra.Command {
	return c.pausingCommand(true, "Paused", &cobra.Command{
		Use:   "pause NAME",
		Short: "Stop sending to a destination or an endpoint, in all processes",
		Long: `Requests in flight finish. Messages keep arriving and wait, through restarts,
until "dispatcher resume". The time does not count towards give_up_after.`,
		Example: `  dispatcher pause billing
  dispatcher pause ep_acme`,
	})
}

func (c *cli) resumeCommand() *cobra.Command {
	return c.pausingCommand(false, "Resumed", &cobra.Command{
		Use:     "resume NAME",
		Short:   "End a pause",
		Long:    `Resume ends a pause. If the destination is held, its next probe goes out now.`,
		Example: `  dispatcher resume billing`,
	})
}

func (c *cli) pausingCommand(pause bool, done string, cmd *cobra.Command) *cobra.Command {
	cmd.Args = cobra.ExactArgs(1)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		name := strings.TrimSpace(args[0])
		return c.withEndpoints(cmd.Context(), func(ctx context.Context, cfg *config.Config, store *outbox.Store) error {
			if err := setPaused(ctx, cfg, store, name, pause); err != nil {
				return err
			}
			if c.json {
				return printJSON(c.out, pauseReport{name, pause})
			}
			say(c.out, "%s %s\n", done, plain(name))
			return nil
		})
	}
	c.jsonFlag(cmd)
	return cmd
}

func setPaused(ctx context.Context, cfg *config.Config, store *outbox.Store, name string, pause bool) error {
	set := store.Resume
	if pause {
		set = store.Pause
	}
	if outbox.IsEndpoint(name) {
		_, err := store.Endpoint(ctx, name)
		if err == nil {
			_, err = set(ctx, name)
		}
		return err
	}
	if known, err := set(ctx, name); known || err != nil {
		return err
	}
	// No daemon has served it yet, so only the configuration can know the name.
	for _, d := range cfg.Destinations {
		if d.Name == name {
			err := store.Register(ctx, d.Name, d.Type.Name, d.Settings.Policy(), d.Retention)
			if err == nil {
				_, err = set(ctx, name)
			}
			return err
		}
	}
	return fmt.Errorf("no destination is named %q; see 'dispatcher status' and the configuration", name)
}
