package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/outbox-dispatcher/dispatcher/internal/config"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/duration"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

var stateNames = []string{"pending", "processing", "sent", "declined", "failed", "unknown", "cancelled"}

// filterFlags are the flags that pick messages.
type filterFlags struct {
	outbox.Filter
	state, since string
	ago          time.Duration
}

func (f *filterFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.state, "state", "", "only in this `STATE`: "+strings.Join(stateNames, ", "))
	flags.StringVar(&f.Destination, "destination", "", "only for this destination or endpoint `NAME`")
	flags.StringVar(&f.Key, "key", "", "only keys that match this `GLOB`: * is any text, ? one character")
	flags.StringVar(&f.since, "since", "", "only created since `WHEN`: an age (2h, 7d), a date in UTC, or a time")
	flags.StringVar(&f.Customer, "customer", "", "only charges that were tried for this Stripe customer `ID`")
}

// parse checks the flags. An empty one is refused, since a script's unset
// variable would otherwise widen the filter.
func (f *filterFlags) parse(cmd *cobra.Command) (err error) {
	if err := refuseEmptyFlags(cmd, "state", "destination", "key", "since", "customer"); err != nil {
		return err
	}
	f.Destination, f.Key, f.Customer = strings.TrimSpace(f.Destination), strings.TrimSpace(f.Key), strings.TrimSpace(f.Customer)
	state := strings.Replace(strings.ToLower(strings.TrimSpace(f.state)), "canceled", "cancelled", 1)
	if f.state != "" && !slices.Contains(stateNames, state) {
		return wrongCall("--state is %q; give one of %s", f.state, strings.Join(stateNames, ", "))
	}
	f.State = dedupe.State(state)
	if f.since == "" {
		return nil
	}
	if f.ago, err = duration.Parse(f.since); err == nil {
		return nil
	}
	if f.Since, err = time.Parse(time.DateOnly, strings.TrimSpace(f.since)); err == nil {
		return nil
	}
	if f.Since, err = parseZonedTime(f.since); err != nil {
		return wrongCall("--since is %q; give an age such as 2h or 7d, a date such as 2026-10-23, or a time such as 2026-10-23T09:00:00Z", f.since)
	}
	return nil
}

// narrows reports whether a flag other than --state was given.
func (f *filterFlags) narrows() bool {
	return f.Destination != "" || f.Key != "" || f.Customer != "" || f.since != ""
}

// filter counts an age back from the database's clock, which wrote created_at.
func (f *filterFlags) filter(ctx context.Context, store *outbox.Store) (filter outbox.Filter, err error) {
	filter = f.Filter
	if f.ago > 0 {
		filter.Since, err = outbox.Value[time.Time](ctx, store, `SELECT now() - $1::interval`, f.ago)
	}
	return filter, err
}

// parseZonedTime reads RFC 3339 and its near kin, such as psql's output.
func parseZonedTime(text string) (t time.Time, err error) {
	text = strings.Replace(strings.ToUpper(strings.TrimSpace(text)), " UTC", "Z", 1)
	text = strings.ReplaceAll(strings.Replace(text, " ", "T", 1), " ", "")
	for _, clock := range []string{"15:04:05", "15:04"} {
		for _, zone := range []string{"Z07:00", "Z0700", "Z07"} {
			if t, err = time.Parse("2006-01-02T"+clock+zone, text); err == nil {
				return t, nil
			}
		}
	}
	return t, err
}

// addCompletions teaches the shell the values of the commands' flags and arguments.
func (c *cli) addCompletions(root *cobra.Command) {
	flags := map[string]cobra.CompletionFunc{
		"state":       cobra.FixedCompletions(stateNames, cobra.ShellCompDirectiveNoFileComp),
		"as":          cobra.FixedCompletions([]string{"sent", "failed"}, cobra.ShellCompDirectiveNoFileComp),
		"destination": c.completeDestination,
	}
	for _, cmd := range root.Commands() {
		for name, complete := range flags {
			if cmd.Flags().Lookup(name) != nil {
				_ = cmd.RegisterFlagCompletionFunc(name, complete) // It fails only if the command has its own.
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
