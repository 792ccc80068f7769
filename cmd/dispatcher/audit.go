package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/reconcile"
)

func (c *cli) audit(ctx context.Context, store *outbox.Store, all []*reconcile.Reconciler, period time.Duration) error {
	all = slices.DeleteFunc(all, func(r *reconcile.Reconciler) bool { return !r.Settings.MovesMoney })
	if len(all) == 0 {
		return wrongCall("there is nothing to audit: the configuration has no stripe destination")
	}
	progress := c.progress()
	report, err := reconcile.Audit(ctx, store, all, period, func(p reconcile.Progress) {
		progress.show("read %d rows, listed %d intents, checked %d keys again", p.Rows, p.Listed, p.Rechecked)
	})
	progress.clear()
	if err != nil {
		return err
	}

	unchecked := 0
	for _, u := range report.Unread {
		unchecked += u.Rows
	}
	if c.json {
		err = printJSON(c.out, report)
	} else {
		err = c.printAudit(report, unchecked == 0)
	}
	switch {
	case unchecked > 0:
		return errors.Join(err, fmt.Errorf("the audit is incomplete: connected accounts that could not be read hold %d of the period's charges", unchecked))
	case len(report.Findings) > 0:
		return exit{1, err}
	}
	return err
}

func (c *cli) printAudit(report reconcile.Report, complete bool) error {
	if len(report.Findings) > 0 {
		t := newTable(c.out, "FINDING", "KEY", "DESTINATION", "ACCOUNT", "DETAIL")
		for _, f := range report.Findings {
			t.row(string(f.Kind), f.Key, f.Destination, f.Account, f.Detail)
		}
		if err := t.flush(); err != nil {
			return err
		}
		say(c.out, "\n")
	}
	for _, u := range report.Unread {
		say(c.out, "%s\n", plain(fmt.Sprintf("%s could not read %s (charges in the period: %d): %s", u.Destination, u.Account, u.Rows, u.Error)))
	}
	if complete {
		say(c.out, "Since %s: rows %d, intents %d, findings %d\n", report.Since.Format(time.RFC3339), report.Rows, report.Intents, len(report.Findings))
	}
	return nil
}
