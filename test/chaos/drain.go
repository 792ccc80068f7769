//go:build unix

package main

import (
	"context"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/duration"
)

// patience is how long the drain waits without progress. What is left then is
// for the judge to report.
const patience = 45 * time.Second

type openRow struct {
	Key, Code string
	State     dedupe.State
	Blocks    bool
}

const selectOpen = `
	WITH unfinished AS MATERIALIZED (SELECT * FROM outbox.messages WHERE state IN ('pending', 'processing', 'unknown') AND destination <> 'invoices')
	SELECT dedupe_key, coalesce(error_code, ''), state,
	       coalesce(id < max(id) FILTER (WHERE state = 'pending' AND ordering_key IS NOT NULL)
	                     OVER (PARTITION BY ordering_key), false)
	FROM unfinished`

// drain waits until only unknown messages that had no effect are left. Such a
// message blocks its ordering key until a person resolves it, so drain plays
// that person. It returns the causes of those it resolved, by key.
// If there is other work to wait for, settleOther says how much is left.
func (s *site) drain(ctx context.Context, settleOther func(ctx context.Context, resolved map[string]string) (int, error)) (map[string]string, error) {
	resolved := map[string]string{}
	duration.Sleep(ctx, settle) // After this, the providers' records show every request made under faults.
	// The books take several reads, and a scheduled retry can slip between them. So one quiet round is not enough.
	wasQuiet := false
	for fewest, progress := -1, time.Now(); time.Since(progress) < patience; duration.Sleep(ctx, 500*time.Millisecond) {
		rows, err := query[openRow](ctx, s.db.url(), selectOpen)
		if err != nil {
			return nil, err
		}
		waiting := 0
		for _, r := range rows {
			switch {
			case r.State != dedupe.StateUnknown || s.providers.unadopted(r.Key):
				waiting++
			case r.Blocks:
				waiting++
				if changed, err := s.resolve(ctx, r.Key); err != nil {
					return nil, err
				} else if changed {
					resolved[r.Key] = r.Code
				}
			}
		}
		if settleOther != nil {
			unsettled, err := settleOther(ctx, resolved)
			if err != nil {
				return nil, err
			}
			waiting += unsettled
		}
		if waiting == 0 && wasQuiet {
			break
		}
		if wasQuiet = waiting == 0; fewest < 0 || waiting < fewest {
			fewest, progress = waiting, time.Now()
		}
	}
	return resolved, nil
}

// unresolve keeps the operator's help from hiding an unknown from the count.
func unresolve(ledger map[string]row, resolved map[string]string) {
	for key, cause := range resolved {
		if resolvedRow, present := ledger[key]; present {
			resolvedRow.State, resolvedRow.Code = dedupe.StateUnknown, cause
			ledger[key] = resolvedRow
		}
	}
}

// settleInvoices resolves the invoices' unknown messages that had no effect, since others wait for
// them. It returns how much is left to happen: events to deliver, and whatever the judge would find now.
func (w *world) settleInvoices(ctx context.Context, resolved map[string]string) (unsettled int, err error) {
	b, err := w.readBooks(ctx, resolved)
	if err != nil {
		return 0, err
	}
	abandoned := false
	for _, f := range b.files {
		for _, r := range f.rows {
			if _, done := resolved[r.Key]; done || r.State != dedupe.StateUnknown {
				continue
			}
			unsettled++
			if !b.agrees(f, r) {
				abandoned = abandoned || (r.Kind != "charge" && r.Code == "invalid_payload")
				continue
			}
			if changed, err := w.resolve(ctx, r.Key); err != nil {
				return 0, err
			} else if changed {
				resolved[r.Key] = r.Code
			}
		}
	}
	if abandoned {
		// A released daemon makes a follow-up in doubt unknown, with no further look. If
		// this does not settle it, the judge says so.
		_ = w.daemons[0].command(ctx, "reconcile").Run()
	}
	v := newVerdict()
	v.judgeInvoices(b)
	err = w.courier.check(ctx, &v)
	return unsettled + v.total() + int(w.courier.owed.Load()), err
}

// unadopted reports whether a look should find an unknown message. One with
// several effects stays unknown by design.
func (p *providers) unadopted(key string) bool {
	return p.resend.Effects(key)+p.mailroom.resend.Received(recipientOf(key))+len(p.stripe.Intents(key)) == 1
}

func (s *site) resolve(ctx context.Context, key string) (bool, error) {
	rows, err := query[struct{ Changed bool }](ctx, s.db.url(),
		"SELECT outbox.resolve($1, 'failed', 'the provider has no record of it', 'chaos', NULL)", key)
	return err == nil && rows[0].Changed, err
}
