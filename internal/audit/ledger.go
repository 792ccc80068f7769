package audit

import (
	"context"
	"slices"
	"unicode/utf8"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/stripe"
)

// readLedger files a destination's rows of the period, and the charges of any age that its sent follow-ups name.
func (a *audit) readLedger(ctx context.Context, destination string) error {
	a.places[place{destination, ""}] += 0
	var followed []string
	err := a.store.BilledSince(ctx, destination, a.result.Since, func(rows []outbox.Billed, accounts []string) {
		for _, account := range accounts {
			a.places[place{destination, account}] += 0
		}
		for _, billed := range rows {
			row := a.file(billed)
			if row.FollowUp.Kind == "" {
				a.places[placeOf(row)]++
				a.result.Rows++
				continue
			}
			if a.result.FollowUps++; row.State == dedupe.StateSent {
				d := a.open(dedupe.WireKey(row.FollowUp.ChargeKey))
				d.followUps = append(d.followUps, row)
				if d.row == nil {
					followed = append(followed, row.FollowUp.ChargeKey)
				}
			}
		}
		a.done.Rows += len(rows)
		a.progress(a.done)
	})
	if err != nil {
		return err
	}
	if err := a.readRows(ctx, followed); err != nil {
		return err
	}
	for _, key := range followed {
		if row := a.dossiers[dedupe.WireKey(key)].row; row != nil && a.sources[row.Destination] != nil {
			a.places[placeOf(row)]++
		}
	}
	return nil
}

// file puts a refund in its case, and a charge in its dossier. If no charge is stored, the payload describes it.
func (a *audit) file(row outbox.Billed) *outbox.Billed {
	payload, wire := row.Payload, dedupe.WireKey(row.Key)
	row.Payload = nil
	if row.FollowUp.Kind != "" {
		if row.FollowUp.Kind == senders.KindRefund {
			a.openCase(wire).row = &row
		}
		return &row
	}
	if s := a.sources[row.Destination]; s != nil && payload != nil {
		if prepared, err := s.sender.Prepare(row.Key, payload); err == nil && prepared.Charge != nil {
			row.Charge = outbox.Charge(*prepared.Charge)
		} else {
			row.Charge.Customer = stripe.CustomerIn(payload)
		}
	}
	a.open(wire).row = &row
	return &row
}

func (a *audit) rereadRows(ctx context.Context, wires []string) error {
	var keys, hashes []string
	for _, wire := range wires {
		d, c := a.dossiers[wire], a.cases[wire]
		switch {
		case d != nil && d.row != nil:
			keys = append(keys, d.row.Key)
		case c != nil && c.row != nil:
			keys = append(keys, c.row.Key)
		case dedupe.IsHashed(wire):
			hashes = append(hashes, dedupe.HashOf(wire))
		default:
			if key := dedupe.KeyOf(wire); storable(key) {
				keys = append(keys, key)
			}
		}
	}
	if len(hashes) > 0 {
		long, err := a.store.KeysByHash(ctx, hashes)
		if err != nil {
			return err
		}
		keys = append(keys, long...)
	}
	return a.readRows(ctx, keys)
}

func (a *audit) readRows(ctx context.Context, keys []string) error {
	for batch := range slices.Chunk(keys, outbox.AuditBatch) {
		rows, err := a.store.BilledByKey(ctx, batch)
		if err != nil {
			return err
		}
		for _, row := range rows {
			a.file(row)
		}
	}
	return nil
}

// storable reports whether PostgreSQL accepts a text. Anyone can put any bytes in a billing_key.
func storable(text string) bool { return utf8.ValidString(text) && !slices.Contains([]byte(text), 0) }
