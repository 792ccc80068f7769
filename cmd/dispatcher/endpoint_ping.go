package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/outbox-dispatcher/dispatcher/internal/app"
	"github.com/outbox-dispatcher/dispatcher/internal/config"
	"github.com/outbox-dispatcher/dispatcher/internal/ops"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

func (c *cli) endpointTestCommand() *cobra.Command {
	return c.onEndpoint(&cobra.Command{
		Use:   "test ID",
		Short: "Send an endpoint a signed ping, and show the reply",
		Long: `Test sends one event of the type "ping" from this machine, under the daemon's
address rules, even to a disabled endpoint. It records nothing and changes
nothing. It exits 1 unless the answer is a 2xx.`,
		Example: `  dispatcher endpoint test ep_acme`,
	}, func(ctx context.Context, cfg *config.Config, store *outbox.Store, id string) error {
		result, err := app.Operator(cfg, store).Ping(ctx, id)
		if err != nil {
			return err
		}
		if err := c.printPing(result); err != nil || result.OK {
			return err
		}
		return exit{code: 1}
	})
}

func (c *cli) printPing(r ops.PingResult) error {
	if c.json {
		return printJSON(c.out, r)
	}
	status := "no reply"
	if r.HTTPStatus != 0 {
		status = count(r.HTTPStatus)
	}
	t := newTable(c.out)
	t.row("Status", status)
	t.row("Time", count(r.DurationMS)+"ms")
	t.row("Reply", r.Reply)
	if !r.OK {
		t.row("Error", r.ErrorCode+": "+r.Error)
	}
	return t.flush()
}
