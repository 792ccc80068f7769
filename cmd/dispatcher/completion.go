package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/outbox-dispatcher/dispatcher/internal/config"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

// addCompletions teaches the shell the values of the commands' flags and arguments.
func (c *cli) addCompletions(root *cobra.Command) {
	flags := map[string]cobra.CompletionFunc{
		"state":       cobra.FixedCompletions(stateNames(), cobra.ShellCompDirectiveNoFileComp),
		"as":          cobra.FixedCompletions([]string{"sent", "failed"}, cobra.ShellCompDirectiveNoFileComp),
		"destination": c.completeDestination,
	}
	for _, cmd := range root.Commands() {
		for name, complete := range flags {
			if cmd.Flags().Lookup(name) != nil {
				_ = cmd.RegisterFlagCompletionFunc(name, complete) // It fails only if the flag has a completion already.
			}
		}
		if cmd.Name() == "pause" || cmd.Name() == "resume" {
			cmd.ValidArgsFunction = c.completeDestination
		} else if cmd.ValidArgsFunction == nil && !cmd.HasSubCommands() {
			cmd.ValidArgsFunction = cobra.NoFileCompletions
		}
	}
}

func (c *cli) completeDestination(cmd *cobra.Command, _ []string, prefix string) (names []string, _ cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), time.Second)
	defer cancel()
	// A shell has nowhere to show an error, and the configured names are still of use.
	_ = c.withDatabase(ctx, config.NeedDatabase, func(ctx context.Context, cfg *config.Config, store *outbox.Store) (err error) {
		names, err = store.DestinationNames(ctx, prefix, 200)
		for _, d := range cfg.Destinations {
			names = append(names, d.Name)
		}
		return err
	})
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, prefix) || plain(name) != name })
	slices.Sort(names)
	return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
}
