//go:build unix

package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"
)

// world is everything that a fault can strike.
type world struct {
	db        *database
	providers *providers
	daemons   [processes]*daemon
	// links has one for each process, and last the producers'.
	links    [processes + 1]*link
	faultLog *log.Logger
	dir      string
	// meddled counts the rows that the application's faults have met.
	meddled atomic.Int64
	// strangers counts the daemons with other settings that started, and were not refused.
	strangers int
}

// run leaves its folder behind if it fails.
func run(ctx context.Context, o options) error {
	fmt.Printf("chaos -seed %d -messages %d -faults %d", o.seed, o.messages, o.faults)
	if o.sabotage != "" {
		fmt.Print(" -sabotage ", o.sabotage)
	}
	fmt.Println()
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
	binary, err := build(ctx, dir, sabotages[o.sabotage])
	if err != nil {
		return err
	}
	defer os.Remove(binary)
	faultLog, err := os.Create(filepath.Join(dir, "faults.log"))
	if err != nil {
		return err
	}
	defer faultLog.Close()

	w := &world{dir: dir, faultLog: log.New(faultLog, "", log.Ltime|log.Lmicroseconds|log.LUTC)}
	if w.db, err = startDatabase(ctx); err != nil {
		return err
	}
	defer w.db.stop()
	if w.providers, err = startProviders(o.seed); err != nil {
		return err
	}
	defer w.providers.close()
	if err := w.install(ctx, dir, binary); err != nil {
		return err
	}

	r, err := w.play(ctx, o, fail)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	} else if err != nil {
		return err
	}
	r.print(os.Stdout)
	if err = r.conclude(os.Stdout, o.sabotage); err != nil {
		if dumpErr := dumpJournal(ctx, w.db.url(), filepath.Join(dir, "journal.csv")); dumpErr != nil {
			fmt.Fprintln(os.Stderr, "The journal could not be saved:", dumpErr)
		}
	}
	return err
}

// install writes each process's configuration and sets up the database.
func (w *world) install(ctx context.Context, dir, binary string) (err error) {
	for i := range w.links {
		if w.links[i], err = newLink(ctx, w.db); err != nil {
			return err
		}
	}
	for i := range w.daemons {
		name := filepath.Join(dir, fmt.Sprint("process-", i))
		w.daemons[i] = &daemon{binary: binary, config: name + ".yaml", logs: name}
		if err := os.WriteFile(name+".yaml", []byte(configuration(w.links[i].url(), w.providers)), 0o600); err != nil {
			return err
		}
	}
	if out, err := w.daemons[0].command(ctx, "migrate").CombinedOutput(); err != nil {
		return fmt.Errorf("dispatcher migrate: %w\n%s", err, out)
	}
	if err := execute(ctx, w.db.url(), unarranged); err != nil {
		return err
	}
	return w.forget(ctx)
}

// play produces under faults, lets the dispatchers finish in peace, and judges.
func (w *world) play(ctx context.Context, o options, fail func(error)) (_ *report, err error) {
	messages := workload(o.seed, o.messages)
	faults, length := plan(o.seed, o.faults)
	fmt.Printf("The faults will take about %s.\n", length.Round(time.Second))

	serving, stopServing := context.WithCancel(ctx)
	var services, producing sync.WaitGroup
	defer services.Wait()
	defer stopServing()
	services.Go(func() { w.providers.bank(serving, messages) })
	watched := newLookout()
	services.Go(func() { w.watch(serving, watched) })
	for _, d := range w.daemons {
		services.Go(func() {
			if err := d.supervise(serving); err != nil {
				fail(err)
			}
		})
	}

	r, start := &report{providers: w.providers}, time.Now()
	producing.Go(func() {
		if err := r.production.run(ctx, w.links[processes].url(), o.seed, messages, length); err != nil {
			fail(err)
		}
	})
	producing.Go(func() {
		if err := w.remember(ctx); err != nil {
			fail(err)
		}
	})
	r.faults = w.injectAll(ctx, faults, fail)
	producing.Wait()
	for d := range w.providers.weather {
		w.providers.weather[d].clear()
	}
	r.underFaults = time.Since(start)
	if r.backlog, err = countPending(ctx, w.db.url()); err != nil {
		return nil, err
	}

	resolved, err := w.drain(ctx)
	if err != nil {
		return nil, err
	}
	r.draining = time.Since(start) - r.underFaults
	stopServing()
	services.Wait()

	ledger, err := readLedger(ctx, w.db.url())
	if err != nil {
		return nil, err
	}
	// The operator's help does not hide an unknown from the count.
	for key, cause := range resolved {
		resolvedRow := ledger[key]
		resolvedRow.State, resolvedRow.Code = "unknown", cause
		ledger[key] = resolvedRow
	}
	r.resolved = len(resolved)
	r.verdict = judge(append(messages, forgotten), ledger, w.providers.effects())
	r.stuck, r.meddled, r.strangers = watched.judge(&r.verdict), int(w.meddled.Load()), w.strangers
	r.reasons = watched.reasons
	if n := r.production.readded.Load(); n > 0 {
		r.find(lost, "", "reruns added %d rows whose commits had been acknowledged", n)
	}
	if n := w.providers.receiver.Stats().BadSignatures; n > 0 {
		r.find(mismatch, "", "%d webhooks had a bad signature", n)
	}
	r.evidence, err = readEvidence(ctx, w.db.url())
	return r, err
}
