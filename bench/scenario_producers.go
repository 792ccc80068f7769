package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/outbox-dispatcher/dispatcher/bench/internal/report"
)

func producersPlan(l *lab) plan {
	const bare = "bare table"
	span := l.span(10 * time.Second)
	run := func(ctx context.Context, c contender) (report.Figures, error) { return l.timeProducers(ctx, c, span) }
	return plan{
		title:    report.Sprintf("%d producers, one row per transaction, for %s with nothing sending", producerConnections, span),
		columns:  []report.Metric{offered, walBytes, postgresCPU},
		charted:  []report.Metric{offered},
		entrants: append(each(run, dispatcher, riverQueue), entrant{bare, loop, run}),
		targets: []report.Target{
			{Metric: offered, Of: dispatcher.name, Against: bare, Must: 0.6, Aim: 0.9},
			{Metric: offered, Of: dispatcher.name, Against: riverQueue.name},
		},
	}
}

func (l *lab) timeProducers(ctx context.Context, c contender, span time.Duration) (report.Figures, error) {
	db, err := l.newDatabase(ctx, c)
	if err != nil {
		return nil, err
	}
	defer l.drop(ctx, db)
	commit, err := c.store.producer(l, db)
	if err != nil {
		return nil, err
	}
	var made atomic.Int64
	produceFor := func(d time.Duration) error {
		end := time.Now().Add(d)
		group, ctx := errgroup.WithContext(ctx)
		for range producerConnections {
			group.Go(func() (err error) {
				for err == nil && time.Now().Before(end) {
					err = commit(ctx, int(made.Add(1)))
				}
				return err
			})
		}
		return group.Wait()
	}

	// Opens the connections and prepares their statements.
	if err := produceFor(500 * time.Millisecond); err != nil {
		return nil, err
	}
	if err := db.settle(ctx); err != nil {
		return nil, err
	}
	before, err := l.readMeters(ctx, db)
	if err != nil {
		return nil, err
	}
	warmUp, start := made.Load(), time.Now()
	if err := produceFor(span); err != nil {
		return nil, err
	}
	elapsed, count := time.Since(start), float64(made.Load()-warmUp)
	after, err := l.readMeters(ctx, db)
	if err != nil {
		return nil, err
	}

	rows, err := db.number(ctx, c.store.rowsSQL)
	if err == nil && rows != int(made.Load()) {
		err = fmt.Errorf("%d commits left %d rows", made.Load(), rows)
	}
	return report.Figures{
		offered:     count / elapsed.Seconds(),
		walBytes:    float64(after.wal-before.wal) / count,
		postgresCPU: after.postgresCPU - before.postgresCPU,
	}, err
}
