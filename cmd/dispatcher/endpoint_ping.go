package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/outbox-dispatcher/dispatcher/internal/config"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/webhook"
)

type pingResult struct {
	ID string `json:"id"`
	OK bool   `json:"ok"`
	// HTTPStatus is 0 if no reply was heard.
	HTTPStatus int    `json:"http_status"`
	DurationMS int64  `json:"duration_ms"`
	Reply      string `json:"reply"`
	ErrorCode  string `json:"error_code"`
	Error      string `json:"error"`
}

func (c *cli) endpointTestCommand() *cobra.Command {
	return c.onEndpoint(&cobra.Command{
		Use:   "test ID",
		Short: "Send an endpoint a signed ping, and show the reply",
		Long: `Test sends one event of the type "ping" from this machine, under the daemon's
address rules, even to a disabled endpoint. It records nothing and changes
nothing. It exits 1 unless the answer is a 2xx.`,
		Example: `  dispatcher endpoint test ep_acme`,
	}, func(ctx context.Context, cfg *config.Config, store *outbox.Store, id string) error {
		target, err := store.EndpointTarget(ctx, id)
		if err != nil {
			return err
		}
		sender := webhook.NewForEndpoints(cfg.Endpoints.AllowNetworks, 1, 1)
		defer sender.Close()
		bounded, cancel := context.WithTimeout(ctx, cfg.Endpoints.Settings.Timeout)
		defer cancel()
		began := time.Now()
		r := sender.Ping(bounded, senders.Endpoint(target))
		if ctx.Err() != nil {
			return ctx.Err()
		}
		result := pingResult{id, r.Outcome == dedupe.Sent, r.Status, time.Since(began).Milliseconds(), r.Reply, r.Code, r.Detail}
		if err := c.printPing(result); err != nil || result.OK {
			return err
		}
		return exit{code: 1}
	})
}

func (c *cli) printPing(r pingResult) error {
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
