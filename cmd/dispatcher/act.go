package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/outbox-dispatcher/dispatcher/internal/config"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

// actionBatch is how many messages one transaction changes, and so locks.
const actionBatch = 200

func (c *cli) retryCommand() *cobra.Command {
	return c.actionCommand(action{outbox.Retry, "Retried", dedupe.StateFailed}, &cobra.Command{
		Short: "Send failed or cancelled messages again, or hurry waiting ones",
		Long: `Retry takes a failed or cancelled message, or skips a waiting one's backoff. It never
repeats a sent email or charge.

Filters take failed messages unless --state says otherwise. A sent webhook is replayed,
under the same id, only if its key is an argument or with --state sent.`,
		Example: `  dispatcher retry invoice/2026-10/4182
  dispatcher retry --destination crm --since 2d --dry-run
  dispatcher retry --state pending --destination email     # skip the backoff`,
	})
}

func (c *cli) cancelCommand() *cobra.Command {
	return c.actionCommand(action{outbox.Cancel, "Cancelled", dedupe.StatePending}, &cobra.Command{
		Short: "Cancel pending messages",
		Long: `Cancel takes a pending message that is not in flight and cannot have had its effect.
Filters take pending messages.`,
		Example: `  dispatcher cancel reminder/4182
  dispatcher cancel --key 'digest/2026-W43/*' --dry-run`,
	})
}

func (c *cli) eraseCommand() *cobra.Command {
	return c.actionCommand(action{outbox.Erase, "Erased", ""}, &cobra.Command{
		Short: "Remove finished messages' content for good, and keep their keys",
		Long: `Erase removes a finished message's payload and every copy of its content, after which it
cannot be retried. An event's key erases the event's data and its finished messages.

Filters take messages in every state. Those that are not finished are refused.`,
		Example: `  dispatcher erase welcome/4182
  dispatcher erase --key '*/4182' --dry-run
  dispatcher erase --file keys.txt`,
	})
}

type action struct {
	name outbox.Action
	done string
	// usual is the state that a filter takes when it names none.
	usual dedupe.State
}

// actionCommand completes a command that applies an action to keys or by filter.
func (c *cli) actionCommand(a action, cmd *cobra.Command) *cobra.Command {
	var f filterFlags
	var file string
	request := outbox.Request{Action: a.name}
	cmd.Use = string(a.name) + " [KEY... | --file FILE | filters]"
	f.add(cmd)
	cmd.Flags().StringVar(&file, "file", "", "read keys from `FILE`, one on each line; - is standard input")
	cmd.Flags().BoolVar(&request.DryRun, "dry-run", false, "say what would happen, and change nothing")
	c.jsonFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := f.parse(cmd); err != nil {
			return err
		}
		byKey := len(args) > 0 || file != ""
		switch {
		case len(args) > 0 && cmd.Flag("file").Changed, byKey && f.narrows():
			return wrongCall("give keys, --file or filters, not several; only --state goes with keys. Quote a glob: --key 'a/*'")
		case file == "" && cmd.Flag("file").Changed:
			return refuseEmptyFlags(cmd, "file")
		case !byKey && !f.narrows() && f.State == "":
			return wrongCall("say what to %s: keys, --file, or a filter (--state, --destination, --key, --since, --customer)", a.name)
		case !byKey && f.State == "":
			f.State = a.usual
		}
		if f.State != "" {
			request.States = []dedupe.State{f.State}
		} else if file != "" && a.name == outbox.Retry {
			request.States = allButSent()
		}
		keys, err := c.readKeys(cmd.Context(), args, file)
		if err != nil {
			return err
		}
		return c.withStore(cmd.Context(), config.NeedDatabase, func(ctx context.Context, _ *config.Config, store *outbox.Store) error {
			b := bulk{store: store, request: request, progress: c.progress(), report: newActionReport(request)}
			if byKey {
				err = b.applyToKeys(ctx, keys)
			} else {
				err = b.applyToMatches(ctx, &f)
			}
			b.progress.clear()
			if printErr := c.printAction(a, b.report, keys, f.State); err == nil {
				return printErr
			}
			return fmt.Errorf("stopped part of the way: %w", err)
		})
	}
	return cmd
}

func allButSent() (states []dedupe.State) {
	for _, name := range stateNames {
		if state := dedupe.State(name); state != dedupe.StateSent {
			states = append(states, state)
		}
	}
	return states
}

// readKeys returns each key once. It reads a whole file first, so that a bad one changes nothing.
func (c *cli) readKeys(ctx context.Context, args []string, file string) (keys []string, _ error) {
	seen := map[string]bool{}
	add := func(key string) {
		if key = trimKey(key); !seen[key] {
			seen[key], keys = true, append(keys, key)
		}
	}
	for _, key := range args {
		add(key)
	}
	if file == "" {
		return keys, nil
	}
	in, err := c.openInput(ctx, file)
	if err != nil {
		return nil, err
	}
	defer in.Close()
	for line, err := range in.lines(4096, "it is too long for a key; put one key on each line") {
		if err != nil {
			return nil, fmt.Errorf("%s: %w; nothing was changed", in.name, err)
		}
		add(string(line.text))
	}
	return keys, nil
}

// bulk applies one action in batches.
type bulk struct {
	store    *outbox.Store
	request  outbox.Request
	progress *progress
	report   *actionReport
}

func (b bulk) applyToKeys(ctx context.Context, keys []string) error {
	for batch := range slices.Chunk(keys, actionBatch) {
		if err := b.apply(ctx, batch); err != nil {
			return err
		}
		if b.request.Action != outbox.Erase {
			continue
		}
		// An event is not gone while one of its messages has a copy.
		left, err := b.store.UnfinishedOfEvents(ctx, batch)
		if err != nil {
			return err
		}
		for _, key := range left {
			b.report.add(outbox.Effect{Key: key, Refusal: "its event is erased, but it is not finished"})
		}
	}
	return nil
}

func (b bulk) applyToMatches(ctx context.Context, f *filterFlags) error {
	filter, err := f.filter(ctx, b.store)
	if err != nil {
		return err
	}
	const pageLength = 10_000
	type match struct {
		id  int64
		key string
	}
	var matches []match
	for after := ""; ; {
		page, err := b.store.List(ctx, filter, after, pageLength)
		if err != nil {
			return err
		}
		for _, m := range page {
			matches, after = append(matches, match{m.ID, m.Key}), m.Key
		}
		b.progress.show("%s: %d found", b.request.Action, len(matches))
		if len(page) < pageLength {
			break
		}
	}
	// Oldest first, or a retried message could overtake an earlier one with its ordering key.
	slices.SortFunc(matches, func(a, b match) int { return cmp.Compare(a.id, b.id) })
	for batch := range slices.Chunk(matches, actionBatch) {
		keys := make([]string, len(batch))
		for i, m := range batch {
			keys[i] = m.key
		}
		if err := b.apply(ctx, keys); err != nil {
			return err
		}
	}
	return nil
}

func (b bulk) apply(ctx context.Context, keys []string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	b.request.Keys = keys
	// A batch outlasts an interrupt, so that the report is true.
	effects, err := b.store.Apply(context.WithoutCancel(ctx), b.request)
	for _, e := range effects {
		b.report.add(e)
	}
	b.progress.show("%s: %d looked at, %d refused", b.request.Action, b.report.total(), b.report.Refused)
	return err
}
