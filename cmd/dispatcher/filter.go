package main

import (
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/duration"
	"github.com/outbox-dispatcher/dispatcher/internal/ops"
)

func stateNames() (names []string) {
	for _, state := range dedupe.States() {
		names = append(names, string(state))
	}
	return names
}

// filterFlags are the flags that pick messages.
type filterFlags struct {
	ops.Filter
	state, since string
}

func (f *filterFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.state, "state", "", "only in this `STATE`: "+strings.Join(stateNames(), ", "))
	flags.StringVar(&f.Destination, "destination", "", "only for this destination or endpoint `NAME`")
	flags.StringVar(&f.Key, "key", "", "only keys that match this `GLOB`: * is any text, ? one character")
	flags.StringVar(&f.since, "since", "", "only created since `WHEN`: an age (2h, 7d), a date in UTC, or a time")
	flags.StringVar(&f.Customer, "customer", "", "only charges that were tried for this Stripe customer `ID`")
	flags.BoolVar(&f.NeedsApproval, "needs-approval", false, "only charges that are over a limit, and wait for approval")
}

// parse checks the flags. An empty one is refused, since a script's unset
// variable would otherwise widen the filter.
func (f *filterFlags) parse(cmd *cobra.Command) (err error) {
	if err := refuseEmptyFlags(cmd, "state", "destination", "key", "since", "customer"); err != nil {
		return err
	}
	f.Destination, f.Key, f.Customer = strings.TrimSpace(f.Destination), strings.TrimSpace(f.Key), strings.TrimSpace(f.Customer)
	state := strings.Replace(strings.ToLower(strings.TrimSpace(f.state)), "canceled", "cancelled", 1)
	if f.state != "" && !slices.Contains(stateNames(), state) {
		return wrongCall("--state is %q; give one of %s", f.state, strings.Join(stateNames(), ", "))
	}
	f.State = dedupe.State(state)
	if f.since == "" {
		return nil
	}
	if f.Age, err = duration.Parse(f.since); err == nil {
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
	return f.Destination != "" || f.Key != "" || f.Customer != "" || f.since != "" || f.NeedsApproval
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
