//go:build unix

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/duration"
	"github.com/outbox-dispatcher/dispatcher/internal/localpg"
)

// span is the time whose commits a restore has lost.
type span struct{ from, to time.Time }

// restore takes a backup, lets the work go on, and then loses the primary. It recovers as docs/recovery.md says.
func (w *world) restore(ctx context.Context, loses time.Duration) error {
	backup, err := w.db.primary.Load().StartStandby(ctx)
	if err != nil {
		return err
	}
	// Nothing protects an email whose row is lost, so only invoices are inserted from here on.
	w.lasting.Lock()
	defer w.lasting.Unlock()
	if err := w.mail(ctx, true); err != nil {
		return errors.Join(err, backup.Stop())
	}
	// A webhook that passed its send_before after the backup would be cancelled, although it had arrived.
	duration.Sleep(ctx, hurry)
	lost := span{from: time.Now()}
	if err := w.db.detach(ctx, backup); err != nil {
		return errors.Join(err, backup.Stop())
	}
	// The backup has these emails, and none of the batches in which they now go.
	if err := execute(ctx, w.db.url(), releaseMailing); err != nil {
		return errors.Join(err, backup.Stop())
	}
	duration.Sleep(ctx, loses)
	w.awaitBatchSince(ctx, lost.from)

	w.serving.Lock()
	defer w.serving.Unlock()
	for _, d := range w.fleet() {
		defer d.halt()()
	}
	old := w.db.primary.Load()
	if err := old.Crash(); err != nil {
		return errors.Join(err, backup.Stop())
	}
	lost.to = time.Now()
	w.faultLog.Printf("database 0: the commits of the last %s are lost", lost.to.Sub(lost.from).Round(time.Millisecond))
	w.restores = append(w.restores, lost)

	err = w.recoverOn(ctx, backup, lost)
	w.watchedFrom.Store(time.Now().Add(noticeTime).Unix())
	w.db.primary.Store(backup)
	w.faultLog.Print("database 0: restored")
	select {
	case w.courier.again <- lost.from:
	case <-ctx.Done():
	}
	return errors.Join(err, old.Stop())
}

// awaitRestore returns once no restore is under way. One can take longer than the plan allows.
func (w *world) awaitRestore() {
	w.lasting.RLock()
	defer w.lasting.RUnlock()
}

// recoverOn prepares the restored database, before anything else can reach it.
func (w *world) recoverOn(ctx context.Context, restored *localpg.Server, lost span) error {
	entries := w.clerk.since(lost.from)
	if err := correctAgain(ctx, restored.URL(), entries); err != nil {
		return err
	}
	if err := execute(ctx, restored.URL(), releaseMailing); err != nil {
		return err
	}
	w.lookFirst.Store(true)
	if err := w.configure(); err != nil {
		return err
	}

	doubted, err := w.reconcileAfterRestore(ctx, w.configuration(restored.URL(), false))
	if err != nil {
		return err
	}
	w.tally.add(doubtedByRestore, doubted)

	// Before the daemons start, so that no scheduled retry overtakes a void that was lost.
	inserted, err := putAgain(ctx, restored.URL(), entries)
	w.tally.add(lostByRestore, inserted)
	return err
}

// reconcileAfterRestore returns how many messages the command put in doubt.
func (s *site) reconcileAfterRestore(ctx context.Context, configuration string) (doubted int, err error) {
	d := s.newDaemon(s.binary, "restore")
	if err := os.WriteFile(d.config, []byte(configuration), 0o600); err != nil {
		return 0, err
	}
	// It exits 1 if a look fails, as some do here. The daemons take those up.
	out, err := d.command(ctx, "reconcile", "--after-restore", "--json").Output()
	var result struct {
		PutInDoubt map[string]int `json:"put_in_doubt"`
	}
	if json.Unmarshal(out, &result) != nil || result.PutInDoubt == nil {
		return 0, fmt.Errorf("dispatcher reconcile --after-restore printed %q: %w", out, err)
	}
	for _, n := range result.PutInDoubt {
		doubted += n
	}
	return doubted, nil
}
