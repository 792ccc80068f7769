package main

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/outbox-dispatcher/dispatcher/internal/app"
	"github.com/outbox-dispatcher/dispatcher/internal/config"
	"github.com/outbox-dispatcher/dispatcher/internal/ops"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

func (c *cli) endpointListCommand() *cobra.Command {
	var f outbox.EndpointFilter
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List endpoints and their health",
		Long:  `List never shows a secret. The table leaves out each URL's query; --json has it.`,
		Example: `  dispatcher endpoint list --tenant acme
  dispatcher endpoint list --limit 1000 --after ep_acme --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := refuseEmptyFlags(cmd, "tenant"); err != nil {
				return err
			}
			if f.Limit < 1 || f.Limit > outbox.MaxEndpointPage {
				return wrongCall("--limit must be 1 to %d; get further pages with --after", outbox.MaxEndpointPage)
			}
			f.Tenant = strings.TrimSpace(f.Tenant)
			return c.withEndpoints(cmd.Context(), func(ctx context.Context, cfg *config.Config, store *outbox.Store) error {
				page, err := app.Operator(cfg, store).Endpoints(ctx, f)
				if err != nil {
					return err
				}
				if c.json {
					return printJSON(c.out, page)
				}
				return c.printEndpoints(page)
			})
		},
	}
	cmd.Flags().StringVar(&f.Tenant, "tenant", "", "only this `TENANT`'s")
	cmd.Flags().IntVar(&f.Limit, "limit", 100, "at most `N` endpoints")
	cmd.Flags().StringVar(&f.After, "after", "", "start after this `ID`, for the next page")
	return cmd
}

func (c *cli) printEndpoints(page ops.EndpointPage) error {
	t := newTable(c.out, "ID", "TENANT", "URL", "TYPES", "PENDING", "FAILED", "HEALTH")
	for _, e := range page.Endpoints {
		types, pending, health := "all", count(e.Pending), string(e.Health)
		if e.EventTypes != nil {
			types = strings.Join(e.EventTypes, ",")
		}
		if e.Pending == outbox.PendingCountLimit {
			pending += "+"
		}
		if e.Reason != "" {
			health += ": " + e.Reason
		} else if e.Health == ops.Failing {
			health += " for " + age(max(time.Since(*e.FailingSince).Seconds(), 1))
			if e.LastError != "" {
				health += ": " + e.LastError
			}
		}
		t.row(e.ID, *cmp.Or(e.Tenant, new("")), e.ShortURL(), types, pending, count(e.Failed), health)
	}
	err := t.flush()
	if page.Next != "" {
		say(c.err, "There are more: add --after %s\n", page.Next)
	}
	return err
}
