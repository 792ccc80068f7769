package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/outbox-dispatcher/dispatcher/internal/config"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

type showReport struct {
	outbox.Detail
	// Commands are those that NextStep speaks of.
	Commands []string `json:"commands"`
}

func (c *cli) showCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "show KEY",
		Short: "Show a message's whole history, and the safe next step",
		Example: `  dispatcher show invoice/2026-10/4182
  dispatcher show invoice/2026-10/4182 --json`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			key := trimKey(args[0])
			return c.withStore(cmd.Context(), config.NeedDatabase, func(ctx context.Context, _ *config.Config, store *outbox.Store) error {
				d, err := store.Detail(ctx, key)
				if errors.Is(err, outbox.ErrNoMessage) {
					return fmt.Errorf("no message has the key %q; look for it with: %s", key, c.suggest("list", "", "--key", "*"+key+"*"))
				} else if err != nil {
					return err
				}
				report := showReport{d, c.nextCommands(d)}
				if c.json {
					return printJSON(c.out, report)
				}
				c.printMessage(report)
				return nil
			})
		},
	}
	c.jsonFlag(cmd)
	return cmd
}

// trimKey drops only what no key can start or end with.
func trimKey(key string) string { return strings.Trim(key, " \t\r\n") }

func (c *cli) nextCommands(d outbox.Detail) []string {
	can := func(action string) bool { return slices.Contains(d.Actions, action) }
	resolve := func(as string) string { return c.suggest("resolve", d.Key, "--as", as, "--reason", reasonPlaceholder) }
	commands := []string{}
	switch {
	case d.State == dedupe.StateUnknown:
		return append(commands, resolve("sent"), resolve("failed"))
	case d.State == dedupe.StateSent || d.InFlight:
	case d.Obstacle == "paused":
		commands = append(commands, c.suggest("resume", d.Destination))
	case d.Obstacle == "disabled":
		commands = append(commands, c.suggest("endpoint test", d.Destination), c.suggest("endpoint enable", d.Destination))
	case d.Obstacle == "unserved":
		if can("cancel") {
			commands = append(commands, c.suggest("cancel", d.Key))
		}
	case d.BlockedBy != nil:
		commands = append(commands, c.suggest("show", *d.BlockedBy))
	case d.Obstacle == "" && can("retry"):
		commands = append(commands, c.suggest("retry", d.Key))
	}
	return commands
}

func (c *cli) printMessage(r showReport) {
	field := func(name string, parts ...string) {
		if text := joinPresent(": ", parts...); text != "" {
			paragraph(c.out, fmt.Sprintf("%-16s", name), text)
		}
	}
	say(c.out, "%-16s%s\n", "Key", plain(r.Key))
	state := string(r.State)
	if r.InFlight {
		state += ", in flight"
	}
	field("State", state)
	field("Destination", joinPresent(", ", r.Destination, r.Type, r.Obstacle), r.ObstacleReason)
	if ch := r.Charge; ch != nil {
		field("Charge", fmt.Sprintf("%d %s (minor units), customer %s", ch.Amount, strings.ToUpper(ch.Currency), ch.Customer))
		field("Stripe account", ch.Account)
	}
	field("Provider id", orEmpty(r.ProviderID))
	field("Error", orEmpty(r.ErrorCode), orEmpty(r.LastError))
	field("Attempts", count(r.Attempts))
	field("Priority", map[int]string{1: "1 (urgent)", 3: "3 (bulk)"}[r.Priority])
	field("Ordering key", orEmpty(r.OrderingKey))
	field("Waits behind", orEmpty(r.BlockedBy))
	field("Created", stamp(&r.CreatedAt))
	field("Send after", stamp(r.SendAfter))
	field("Send before", stamp(r.SendBefore))
	field("In doubt since", stamp(r.DoubtSince))
	if r.State == dedupe.StatePending {
		field("Due", stamp(r.DueAt))
	} else {
		field("Next look", stamp(r.DueAt))
	}
	field("Finished", stamp(r.FinishedAt))
	if r.Payload == nil {
		field("Payload", "erased")
	} else {
		field("Payload", amountOf(r.PayloadBytes, "byte"), shorten(*r.Payload, 400))
	}

	if len(r.History) == outbox.HistoryLength {
		say(c.out, "\nHistory (the last %d entries; the view outbox.attempts has every attempt)\n", outbox.HistoryLength)
	} else if len(r.History) > 0 {
		say(c.out, "\nHistory\n")
	}
	for _, e := range r.History {
		c.printEntry(e)
	}
	say(c.out, "\nNext step\n")
	paragraph(c.out, "  ", r.NextStep)
	for _, command := range r.Commands {
		say(c.out, "    %s\n", command)
	}
}

func (c *cli) printEntry(e outbox.Entry) {
	what := e.Kind + ": " + e.Outcome
	switch e.Kind {
	case outbox.KindAction:
		what = joinPresent(" by ", e.Outcome, e.Actor)
	case outbox.KindAttempt:
		what = fmt.Sprintf("attempt %d: %s", e.Attempt, e.Outcome)
	}
	facts := []string{what}
	if e.HTTPStatus != 0 {
		facts = append(facts, fmt.Sprintf("HTTP %d", e.HTTPStatus))
	}
	if e.DurationMS != 0 {
		facts = append(facts, fmt.Sprintf("%d ms", e.DurationMS))
	}
	if e.Late {
		facts = append(facts, "heard after its lease ran out")
	}
	lead := "  " + stamp(&e.At) + "  "
	paragraph(c.out, lead, joinPresent(", ", append(facts, e.ProviderID)...))
	lead = strings.Repeat(" ", len(lead))
	if text := joinPresent(": ", e.ErrorCode, e.Detail); text != "" {
		paragraph(c.out, lead, text)
	}
	if e.Reply != "" {
		paragraph(c.out, lead, "reply: "+shorten(e.Reply, 300))
	}
}

// joinPresent joins the parts that are not empty.
func joinPresent(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), separator)
}
