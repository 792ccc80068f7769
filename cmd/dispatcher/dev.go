package main

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"os"

	"github.com/spf13/cobra"

	"github.com/outbox-dispatcher/dispatcher/internal/dev"
)

func (c *cli) devCommand() *cobra.Command {
	var options dev.Options
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Try everything, with a private database and fake providers",
		Long: `Dev starts a private PostgreSQL, fakes of Resend, Stripe and a webhook receiver,
and the real daemon. It sends a sample of each, prints an INSERT to try, and
shows what the fakes receive. It also prints a link that signs in to the
dashboard, which made-up traffic under "demo/" fills, and a link to the emails.
Ctrl-C deletes it all.

For your own tests, --no-demo starts with an empty outbox, and --json says where
everything is. The fakes take the requests that "dispatcher fakes" does.

It reads no configuration file, API key or DATABASE_URL. DISPATCHER_LISTEN sets
the HTTP address. PostgreSQL comes from the folder DISPATCHER_PG_BIN, else from
an installation, else from a checksummed download that is cached.`,
		Example: `  dispatcher dev
  DISPATCHER_LISTEN=127.0.0.1:8080 dispatcher dev
  dispatcher dev --no-demo --db-port 5544 --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if c.configPath != "" {
				say(c.err, "dispatcher: dev ignores --config, so that it cannot reach a real provider or database\n")
			}
			if options.DBPort < 0 || options.DBPort > math.MaxUint16 {
				return wrongCall("--db-port must be a port from 1 to 65535, such as 5544")
			}
			commentary := c.out
			if c.json {
				commentary = c.err
				options.Ready = func(at dev.Addresses) { printLine(c, at) }
			}
			options.Listen, options.Hurry = os.Getenv("DISPATCHER_LISTEN"), c.hurry
			options.Say = func(line string) { say(commentary, "%s\n", plain(line)) }
			options.Log = slog.New(slog.NewTextHandler(c.err, &slog.HandlerOptions{Level: slog.LevelWarn}))
			err := dev.Run(cmd.Context(), options)
			if errors.Is(err, context.Canceled) {
				return nil // Stopped while it was starting.
			}
			return err
		},
	}
	cmd.Flags().IntVar(&options.DBPort, "db-port", 0, "the database's `PORT`, which also keeps its URL the same from run to run (default a free one)")
	cmd.Flags().BoolVar(&options.NoDemo, "no-demo", false, "send no samples and no made-up traffic")
	cmd.Flags().BoolVar(&c.json, "json", false, "print one line of JSON with the addresses when ready, and the rest to standard error")
	return cmd
}
