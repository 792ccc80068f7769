//go:build unix

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"
)

// run leaves its folder behind if it fails.
func run(ctx context.Context, o options) error {
	fmt.Println(o)
	dir, err := os.MkdirTemp("", "chaos-")
	if err != nil {
		return err
	}
	if err := runIn(ctx, dir, o); err != nil {
		return fmt.Errorf("%w\nThe run's files are in %s", err, dir)
	}
	return os.RemoveAll(dir)
}

func runIn(ctx context.Context, dir string, o options) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	root, err := sourceRoot(ctx)
	if err != nil {
		return err
	}
	binary, err := build(ctx, root, dir, sabotages[o.sabotage].edits)
	if err != nil {
		return err
	}
	defer os.Remove(binary)
	faultLog, err := os.Create(filepath.Join(dir, "faults.log"))
	if err != nil {
		return err
	}
	defer faultLog.Close()

	s := &site{dir: dir, binary: binary, faultLog: log.New(faultLog, "", log.Ltime|log.Lmicroseconds|log.LUTC)}
	if s.db, err = startDatabase(ctx, o.rings); err != nil {
		return err
	}
	defer s.db.stop()
	if o.source != "" {
		err = s.runSource(ctx, o, fail)
	} else {
		err = s.runNative(ctx, root, o, fail)
	}
	return cmp.Or(context.Cause(ctx), err)
}

// runNative is the run whose producers write to the ledger itself.
func (s *site) runNative(ctx context.Context, root string, o options, fail func(error)) error {
	released, err := buildReleased(ctx, root)
	if err != nil {
		return err
	}
	w := &world{site: s, rings: o.rings}
	bills := drawInvoices(o.seed, invoiceCount(o.messages))
	if w.providers, err = startProviders(o.seed, bills, &w.tally); err != nil {
		return err
	}
	defer w.providers.close()
	if err := w.install(ctx, released, bills); err != nil {
		return err
	}
	defer w.clerk.pool.Close()

	r, err := w.play(ctx, o, bills, fail)
	if err = cmp.Or(ctx.Err(), err); err != nil {
		return err
	}
	r.print(os.Stdout)
	return w.conclude(ctx, &r.verdict, o.sabotage)
}

// play produces under faults, lets the dispatchers finish in peace, and judges.
func (w *world) play(ctx context.Context, o options, bills []invoice, fail func(error)) (_ *report, err error) {
	messages := workload(o.seed, o.messages)
	faults, length := plan(o.seed, o.faults)
	if brief := sabotages[o.sabotage].brief; brief > 0 {
		faults, length = nil, brief
	}
	faults = slices.DeleteFunc(faults, func(f fault) bool { return slices.Contains(sabotages[o.sabotage].without, f.kind) })
	if o.rings {
		takeTurns(faults)
	}
	fmt.Printf("The faults will take about %s.\n", length.Round(time.Second))
	failOn := func(err error) {
		if err != nil {
			fail(err)
		}
	}

	serving, stopServing := context.WithCancel(ctx)
	var services, producing sync.WaitGroup
	defer services.Wait()
	defer stopServing()
	watched := newLookout()
	services.Go(func() { w.providers.bank(serving, messages) })
	services.Go(func() { w.providers.payers.bank(serving) })
	services.Go(func() { w.courier.run(serving, o.seed) })
	services.Go(func() { w.operator.run(serving) })
	services.Go(func() { w.watch(serving, watched) })
	for _, d := range w.daemons {
		services.Go(func() { failOn(d.supervise(serving)) })
	}

	r, start := &report{providers: w.providers, tally: &w.tally}, time.Now()
	r.production.lasting = w.lasting.RLocker()
	connect := func(int) client { return &ledgerClient{url: w.links[processes].url()} }
	producing.Go(func() { failOn(r.production.run(ctx, connect, o.seed, messages, evenly(length))) })
	newsletter := bulkEmails("news", bulkCount(o.messages))
	producing.Go(func() { failOn(r.production.run(ctx, connect, o.seed, newsletter, evenly(length))) })
	producing.Go(func() { w.clerk.run(ctx, bills, length, fail) })
	stuckFor := forgottenFor
	if o.sabotage != "" && !slices.Contains(sabotages[o.sabotage].causes, stuckUnseen) {
		stuckFor = 0 // The wait would show nothing about this sabotage.
	}
	all := slices.Concat(messages, newsletter)
	if !o.rings {
		all = append(all, forgotten)
		producing.Go(func() { failOn(w.remember(ctx, stuckFor, watched)) })
	}
	r.faults = w.injectAll(ctx, faults, fail)
	producing.Wait()
	w.providers.clearWeather()
	r.underFaults = time.Since(start)
	if r.backlog, err = countPending(ctx, w.db.url()); err != nil {
		return nil, err
	}

	settleInvoices := w.settleInvoices
	if o.sabotage != "" {
		settleInvoices = nil // The books would never come to agree.
	}
	resolved, err := w.drain(ctx, settleInvoices)
	if err != nil {
		return nil, err
	}
	r.draining = time.Since(start) - r.underFaults
	stopServing()
	services.Wait()
	return r, w.assess(ctx, r, slices.Concat(all, w.mailings.all), resolved, watched)
}

// assess completes the report, once everything has stopped.
func (w *world) assess(ctx context.Context, r *report, messages []message, resolved map[string]string, watched *lookout) error {
	ledger, err := readLedger(ctx, w.db.url())
	if err != nil {
		return err
	}
	unresolve(ledger, resolved)
	r.resolved = len(resolved)
	r.verdict = judge(messages, ledger, w.providers.effects())
	r.stuck, r.meddled, r.strangers = watched.judge(&r.verdict), int(w.meddled.Load()), w.strangers
	if w.rings {
		r.judgeRings(int(w.killedListeners.Load()), int(w.frozenListeners.Load()))
	} else if !watched.sawForgotten.Load() {
		r.find(unproven, forgotten.key, "the run never saw it stuck")
	}
	r.reasons, r.inLine = watched.reasons, len(watched.inLine)
	r.production.judge(&r.verdict)
	mail := w.providers.mailroom.record(messages, ledger, w.restores)
	r.judgeBatches(mail)
	mail.count(&w.tally)
	w.tally.add(adoptedBulk, r.adopted[bulk])
	if n := w.providers.receiver.Stats().BadSignatures; n > 0 {
		r.find(mismatch, "", "%d webhooks had a bad signature", n)
	}

	b, err := w.readBooks(ctx, resolved)
	if err != nil {
		return err
	}
	r.judgeInvoices(b)
	b.count(&w.tally)
	w.tally.demand(&r.verdict)
	r.evidence, err = readEvidence(ctx, w.db.url())
	return errors.Join(err, w.courier.check(ctx, &r.verdict), b.save(filepath.Join(w.dir, "invoices.log")))
}
