package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/outbox-dispatcher/dispatcher/internal/config"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

const maxListLimit = 100_000

type listReport struct {
	Messages []outbox.Summary `json:"messages"`
	// Next is what --after takes for the next page, or nil on the last.
	Next *string `json:"next"`
}

func (c *cli) listCommand() *cobra.Command {
	var f filterFlags
	var after string
	var limit int
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List messages, newest first",
		Long: `List shows the messages that match every filter, newest first. With --key, among
sent messages or all, it is in descending order of key instead.`,
		Example: `  dispatcher list --state unknown
  dispatcher list --destination billing --since 2h
  dispatcher list --key 'invoice/2026-10/*' --json
  dispatcher list --customer cus_123`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.parse(cmd); err != nil {
				return err
			}
			if limit < 1 || limit > maxListLimit {
				return wrongCall("--limit must be 1 to %d; page with --after", maxListLimit)
			}
			return c.withStore(cmd.Context(), config.NeedDatabase, func(ctx context.Context, _ *config.Config, store *outbox.Store) error {
				filter, err := f.filter(ctx, store)
				if err != nil {
					return err
				}
				page, err := store.List(ctx, filter, after, limit+1)
				if err != nil {
					return err
				}
				if len(page) == 0 && after != "" {
					if _, err := store.Detail(ctx, after); errors.Is(err, outbox.ErrNoMessage) {
						return wrongCall("no message has the key %q; --after takes the last key of the page before", after)
					}
				}
				report := listReport{Messages: page}
				if len(page) > limit {
					report = listReport{page[:limit], &page[limit-1].Key}
				}
				return c.printList(report)
			})
		},
	}
	f.add(cmd)
	cmd.Flags().IntVar(&limit, "limit", 50, "show at most `N`")
	cmd.Flags().StringVar(&after, "after", "", "start after this `KEY`, the last of the page before")
	c.jsonFlag(cmd)
	return cmd
}

func (c *cli) printList(report listReport) error {
	if c.json {
		return printJSON(c.out, report)
	}
	if len(report.Messages) == 0 {
		say(c.err, "No message matches.\n")
		return nil
	}
	t := newTable(c.out, "KEY", "DESTINATION", "STATE", "CREATED", "ATTEMPTS", "ERROR")
	for _, m := range report.Messages {
		t.row(m.Key, m.Destination, string(m.State), stamp(&m.CreatedAt), count(m.Attempts), orEmpty(m.ErrorCode))
	}
	err := t.flush()
	if report.Next != nil {
		say(c.err, "There are more: add --after %s\n", shellWord(*report.Next))
	}
	return err
}
