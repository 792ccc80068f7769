//go:build unix

package main

import (
	"context"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgxpool"
)

// world is everything that a fault can strike.
type world struct {
	*site
	daemons [processes]*daemon
	// released runs only during its fault.
	released *daemon
	// links has one for each process, and last the producers'. steady is never stalled.
	links  [processes + 1]*link
	steady *link

	clerk    *clerk
	operator *operator
	courier  *courier
	mailings mailings

	// A restore locks lasting from its backup on, and serving once the primary is to go. So what is
	// written under the first is never lost, and what is written under the second is on record by then.
	lasting, serving sync.RWMutex
	restores         []span
	// watchedFrom is when the watchdogs can report again after a restore, in Unix seconds.
	watchedFrom atomic.Int64

	// rings means that producers ring. The counts are of the faults that struck a process which listened.
	rings                            bool
	killedListeners, frozenListeners atomic.Int64

	// meddled counts the rows that the application's faults have met.
	meddled atomic.Int64
	// strangers counts the daemons with other settings that started, and were not refused.
	strangers int
}

// install writes each process's configuration and sets up the database.
func (w *world) install(ctx context.Context, released string, bills []invoice) (err error) {
	for i := range w.links {
		if w.links[i], err = newLink(ctx, w.db.url, nil); err != nil {
			return err
		}
	}
	if w.steady, err = newLink(ctx, w.db.url, nil); err != nil {
		return err
	}
	for i := range w.daemons {
		w.daemons[i] = w.newDaemon(w.binary, processName(i))
	}
	w.released = w.newDaemon(released, "released")
	if err := w.configure(); err != nil {
		return err
	}
	if err := w.daemons[0].migrate(ctx); err != nil {
		return err
	}
	if err := execute(ctx, w.db.url(), unarranged+";"+witness+";"+mailWitness); err != nil {
		return err
	}
	if !w.rings {
		if err := w.forget(ctx); err != nil {
			return err
		}
	}
	w.clerk, w.operator, w.courier = &clerk{world: w}, newOperator(w, bills), newCourier(w)
	w.clerk.pool, err = pgxpool.New(ctx, w.steady.url()+"&pool_max_conns=6")
	return err
}

func (w *world) configure() error {
	for i, d := range w.daemons {
		if err := os.WriteFile(d.config, []byte(w.configuration(w.links[i].url()+"&application_name="+processName(i), false)), 0o600); err != nil {
			return err
		}
	}
	// The first release often fails to start where the default is serializable, and so would do little.
	const options = "&application_name=released&default_transaction_isolation=read%20committed"
	return os.WriteFile(w.released.config, []byte(w.configuration(w.steady.url()+options, true)), 0o600)
}

func processName(i int) string { return fmt.Sprint("process-", i) }

func (w *world) fleet() []*daemon { return append([]*daemon{w.released}, w.daemons[:]...) }
