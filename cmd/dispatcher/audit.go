package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/audit"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/reconcile"
)

func (c *cli) audit(ctx context.Context, store *outbox.Store, all []*reconcile.Reconciler, period time.Duration) error {
	progress := c.progress()
	result, err := audit.Run(ctx, store, all, period, func(p audit.Progress) {
		progress.show("read %d rows, listed %d intents and refunds, checked %d keys again", p.Rows, p.Listed, p.Rechecked)
	})
	progress.clear()
	if errors.Is(err, audit.ErrNothingToAudit) {
		return wrongCall("%w: the configuration has no stripe destination", err)
	} else if err != nil {
		return err
	}

	unchecked := 0
	for _, u := range result.Unread {
		unchecked += u.Rows
	}
	if c.json {
		err = printJSON(c.out, result)
	} else {
		err = c.printAudit(result, unchecked == 0)
	}
	switch {
	case unchecked > 0:
		return errors.Join(err, fmt.Errorf("the audit is incomplete: connected accounts that could not be read hold %d of the period's charges", unchecked))
	case len(result.Findings) > 0:
		return exit{1, err}
	}
	return err
}

func (c *cli) printAudit(result audit.Result, complete bool) error {
	if len(result.Findings) > 0 {
		t := newTable(c.out, "FINDING", "KEY", "DESTINATION", "ACCOUNT", "DETAIL")
		for _, f := range result.Findings {
			t.row(string(f.Kind), f.Key, f.Destination, f.Account, f.Detail)
		}
		if err := t.flush(); err != nil {
			return err
		}
		say(c.out, "\n")
	}
	for _, u := range result.Unread {
		say(c.out, "%s\n", plain(fmt.Sprintf("%s could not read %s (charges in the period: %d): %s", u.Destination, u.Account, u.Rows, u.Error)))
	}
	if result.RefundsUnread {
		say(c.out, "Stripe's refunds were not compared, since an API key may not read them. The ledger has none there in this period.\n")
	}
	if complete && result.FollowUps+result.Refunds > 0 {
		say(c.out, "Retries, voids and refunds: rows %d, refunds at Stripe %d\n", result.FollowUps, result.Refunds)
	}
	if complete {
		say(c.out, "Since %s: rows %d, intents %d, findings %d\n", result.Since.Format(time.RFC3339), result.Rows, result.Intents, len(result.Findings))
	}
	return nil
}
