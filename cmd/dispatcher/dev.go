package main

import (
	"context"
	"errors"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/outbox-dispatcher/dispatcher/internal/dev"
)

func (c *cli) devCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "dev",
		Short: "Try everything, with a private database and fake providers",
		Long: `Dev starts a private PostgreSQL, fakes of Resend, Stripe and a webhook receiver,
and the real daemon. It sends a sample of each, prints an INSERT to try, and
shows what the fakes receive. It also prints a link that signs in to the
dashboard, which made-up traffic under "demo/" fills. Ctrl-C deletes it all.

It reads no configuration file, API key or DATABASE_URL. DISPATCHER_LISTEN sets
the HTTP address. PostgreSQL comes from the folder DISPATCHER_PG_BIN, else from
an installation, else from a checksummed download that is cached.`,
		Example: `  dispatcher dev
  DISPATCHER_LISTEN=127.0.0.1:8080 dispatcher dev`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if c.configPath != "" {
				say(c.err, "dispatcher: dev ignores --config, so that it cannot reach a real provider or database\n")
			}
			err := dev.Run(cmd.Context(), dev.Options{
				Listen: os.Getenv("DISPATCHER_LISTEN"),
				Say:    func(line string) { say(c.out, "%s\n", plain(line)) },
				Log:    slog.New(slog.NewTextHandler(c.err, &slog.HandlerOptions{Level: slog.LevelWarn})),
				Hurry:  c.hurry,
			})
			if errors.Is(err, context.Canceled) {
				return nil // Stopped while it was starting.
			}
			return err
		},
	}
}
