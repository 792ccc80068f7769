package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/outbox-dispatcher/dispatcher/bench/internal/report"
)

const (
	producedRows = 80_000

	deliveredMeanwhile report.Metric = "deliveries/s meanwhile"
)

func producersPlan(l *lab) plan {
	const bare = "bare table"
	return plan{
		title:    report.Sprintf("%d producers commit %d rows, one per transaction, with nothing sending", producerConnections, l.rows(producedRows)),
		rounds:   headlineRounds,
		columns:  []report.Metric{offered, walBytes, postgresEach},
		charted:  []report.Metric{offered},
		entrants: append(each(l.produceAlone, dispatcher, released, riverQueue), entrant{bare, loop, l.produceAlone}),
		targets:  append(producerTargets(bare), report.Target{Metric: offered, Of: dispatcher.name, Against: riverQueue.name}),
	}
}

// liveProducersPlan shows what producers pay for a running daemon: for waking it,
// and for sharing the database and the cores with its work.
func liveProducersPlan(l *lab) plan {
	const bare = "bare table, nothing sending"
	return plan{
		title:    report.Sprintf("%d producers commit %d rows, one per transaction, while a daemon delivers them", producerConnections, l.rows(producedRows)),
		rounds:   headlineRounds,
		columns:  []report.Metric{offered, deliveredMeanwhile, walBytes, postgresEach},
		charted:  []report.Metric{offered},
		entrants: append(each(l.produceLive, dispatcher, released), entrant{bare, loop, l.produceAlone}),
		// A daemon could leave more to the producers by falling behind, so its deliveries are compared too.
		targets: append(producerTargets(bare), report.Target{Metric: deliveredMeanwhile, Of: dispatcher.name, Against: released.name}),
	}
}

func producerTargets(bare string) []report.Target {
	return []report.Target{
		{Metric: offered, Of: dispatcher.name, Against: released.name, Must: 0.95},
		{Metric: offered, Of: dispatcher.name, Against: bare, Aim: 0.6},
		{Metric: offered, Of: released.name, Against: bare},
	}
}

// producerRows are how many rows a run commits before its clock starts, and after.
func (l *lab) producerRows() (warmUp, timed int) {
	return l.rows(producedRows / 20), l.rows(producedRows)
}

func (l *lab) produceAlone(ctx context.Context, c contender) (report.Figures, error) {
	db, err := l.newDatabase(ctx, c)
	if err != nil {
		return nil, err
	}
	defer l.drop(ctx, db)
	commit, err := c.store.producer(l, db)
	if err != nil {
		return nil, err
	}
	warmUp, timed := l.producerRows()
	// Opens the connections and prepares their statements.
	if err := errors.Join(flood(ctx, commit, db.take(warmUp)), db.settle(ctx)); err != nil {
		return nil, err
	}
	figures, err := l.timeFlood(ctx, db, commit, timed)
	if err != nil {
		return nil, err
	}
	rows, err := db.number(ctx, c.store.rowsSQL)
	if err == nil && rows != db.next {
		err = fmt.Errorf("%d commits left %d rows", db.next, rows)
	}
	return figures, err
}

func (l *lab) produceLive(ctx context.Context, c contender) (report.Figures, error) {
	warmUp, timed := l.producerRows()
	return l.live(ctx, c, session{messages: warmUp + timed, body: func(ctx context.Context, v *live) (report.Figures, error) {
		if err := flood(ctx, v.produce, v.db.take(warmUp)); err != nil {
			return nil, err
		}
		// The daemon has nothing left to do when the clock starts, so the producers have to wake it.
		if err := v.fleet.awaitRecorded(ctx, c, v.db, v.receiver, v.db.next); err != nil {
			return nil, err
		}
		if err := v.db.settle(ctx); err != nil {
			return nil, err
		}
		earlier := v.db.next
		figures, err := l.timeFlood(ctx, v.db, v.produce, timed)
		if err != nil {
			return nil, err
		}
		delivered, err := v.receiver.Progress()
		figures[deliveredMeanwhile] = figures[offered] * float64(delivered-earlier) / float64(timed)
		return figures, err
	}})
}

func (l *lab) timeFlood(ctx context.Context, db *database, commit produce, count int) (report.Figures, error) {
	before, err := l.readMeters(ctx, db)
	if err != nil {
		return nil, err
	}
	start := time.Now()
	if err := flood(ctx, commit, db.take(count)); err != nil {
		return nil, err
	}
	elapsed := time.Since(start)
	after, err := l.readMeters(ctx, db)
	return report.Figures{
		offered:      float64(count) / elapsed.Seconds(),
		walBytes:     float64(after.wal-before.wal) / float64(count),
		postgresEach: 1000 * (after.postgresCPU - before.postgresCPU) / float64(count),
	}, err
}

// flood commits a batch from all the producers at once, each as fast as it can.
func flood(ctx context.Context, commit produce, b batch) error {
	var taken atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for range producerConnections {
		group.Go(func() error {
			for i := int(taken.Add(1)); i <= b.count; i = int(taken.Add(1)) {
				if err := commit(ctx, b.first+i-1); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}
