package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/outbox-dispatcher/dispatcher/internal/config"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/migrations"
)

func (c *cli) migrateCommand() *cobra.Command {
	var printOnly bool
	cmd := &cobra.Command{
		Use:   "migrate",
		Short: "Create or upgrade the schema",
		Long: `Migrate creates the outbox schema or brings it up to date. It needs no superuser
and no extension, and is safe to run again, or from many processes at once.`,
		Example: `  DATABASE_URL=postgres://... dispatcher migrate
  dispatcher migrate --print > outbox.sql           # for another migration tool`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if printOnly {
				cfg, err := c.load(config.NeedNothing)
				if err == nil {
					say(c.out, "%s", migrations.Print(cfg.Database.Schema))
				}
				return err
			}
			return c.withDatabase(cmd.Context(), config.NeedDatabase, func(ctx context.Context, _ *config.Config, store *outbox.Store) error {
				applied, err := store.Migrate(ctx)
				if err != nil {
					return err
				}
				say(c.out, "The schema %s is up to date (%d migrations applied).\n", store.Schema(), applied)
				return nil
			})
		},
	}
	cmd.Flags().BoolVar(&printOnly, "print", false, "print the SQL instead of running it")
	return cmd
}
