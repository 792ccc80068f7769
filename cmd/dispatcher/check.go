package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/outbox-dispatcher/dispatcher/internal/app"
	"github.com/outbox-dispatcher/dispatcher/internal/config"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

type checkResult struct {
	Name string `json:"name"`
	// Status is ok, warning or failed.
	Status string `json:"status"`
	Detail string `json:"detail"`
}

type checkReport struct {
	OK     bool          `json:"ok"`
	Checks []checkResult `json:"checks"`
}

func (c *cli) checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Check the configuration, database, schema and grants",
		Long: `Check says whether "dispatcher run" would work, and what to fix if not.
It changes nothing and contacts no provider.`,
		Example: `  dispatcher check --config dispatcher.yaml`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return c.withDatabase(cmd.Context(), config.NeedDestinations, func(ctx context.Context, cfg *config.Config, store *outbox.Store) error {
				var report checkReport
				failure := report.run(ctx, cfg, store)
				report.OK = failure == nil
				if err := c.printChecks(report); err != nil {
					return err
				}
				return failure
			})
		},
	}
	c.jsonFlag(cmd)
	return cmd
}

func (c *cli) printChecks(report checkReport) error {
	if c.json {
		return printJSON(c.out, report)
	}
	t := newTable(c.out)
	for _, check := range report.Checks {
		// The failure itself is the command's error.
		if check.Status != "failed" {
			t.row(check.Status, check.Name, check.Detail)
		}
	}
	return t.flush()
}

// add notes a check, and passes its error on.
func (r *checkReport) add(name, detail string, err error) error {
	result := checkResult{name, "ok", detail}
	if err != nil {
		result.Status, result.Detail = "failed", err.Error()
	}
	r.Checks = append(r.Checks, result)
	return err
}

// run stops at the first failure, since each check needs those before it.
func (r *checkReport) run(ctx context.Context, cfg *config.Config, store *outbox.Store) error {
	served := []string{}
	for _, d := range cfg.Destinations {
		served = append(served, fmt.Sprintf("%s (%s)", d.Name, d.Type.Name))
	}
	_ = r.add("configuration", "serves "+strings.Join(append(served, "customers' endpoints"), ", "), nil)

	server, err := store.Server(ctx)
	if err == nil {
		err = store.Ready(ctx)
	}
	if err := r.add("database", fmt.Sprintf("PostgreSQL %s, as %s", server.Version, server.User), err); err != nil {
		return err
	}
	version, err := store.Check(ctx)
	if err := r.add("schema", fmt.Sprintf("%s, at version %d", store.Schema(), version), err); err != nil {
		return err
	}
	if err := r.add("grants", "this role can run the daemon", store.CheckGrants(ctx)); err != nil {
		return err
	}

	warnings, err := app.Warnings(ctx, store, time.Now)
	for _, warning := range warnings {
		r.Checks = append(r.Checks, checkResult{"database", "warning", warning})
	}
	return err
}
