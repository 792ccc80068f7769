package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/outbox-dispatcher/dispatcher/internal/duration"
)

// random gives all the contenders of a round the same numbers, and each round other ones.
func (l *lab) random() *rand.Rand { return rand.New(rand.NewPCG(uint64(l.round), 0)) }

// arrivals are the times of a Poisson process, given that it has just its
// expected number of events: independent and uniform over the span.
func arrivals(random *rand.Rand, perSecond int, span time.Duration) []time.Duration {
	times := make([]time.Duration, max(1, int(span.Seconds()*float64(perSecond))))
	for i := range times {
		times[i] = time.Duration(random.Int64N(int64(span)))
	}
	slices.Sort(times)
	return times
}

// insert is when a producer began to commit message n, and when it heard that it had.
type insert struct {
	n                int
	began, committed time.Time
}

// offer starts an insert at each of these times from now, whatever has become
// of the earlier ones. A wait for a connection is part of the insert.
func (v *live) offer(ctx context.Context, times []time.Duration) ([]insert, error) {
	b := v.db.take(len(times))
	inserts := make([]insert, len(times))
	group, producing := errgroup.WithContext(ctx)
	start := time.Now()
	for i, at := range times {
		if wait := time.Until(start.Add(at)); wait > 0 && !duration.Sleep(producing, wait) {
			break
		}
		group.Go(func() error {
			began := time.Now()
			err := v.produce(producing, b.first+i)
			inserts[i] = insert{b.first + i, began, time.Now()}
			return err
		})
	}
	return inserts, errors.Join(group.Wait(), ctx.Err())
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

// checkWaking commits one message, and fails unless that notifies the channel, if
// there is one. A peer that had fallen back to polling would be too easy to beat.
func (v *live) checkWaking(ctx context.Context, channel string) error {
	if channel == "" {
		return v.produce(ctx, v.db.take(1).first)
	}
	listener, err := pgx.Connect(ctx, v.db.url)
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close(ctx) }()
	if _, err := listener.Exec(ctx, "LISTEN "+pgx.Identifier{channel}.Sanitize()); err != nil {
		return err
	}
	if err := v.produce(ctx, v.db.take(1).first); err != nil {
		return err
	}
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if _, err := listener.WaitForNotification(waiting); err != nil {
		return fmt.Errorf("an insert did not notify %s: %w", channel, err)
	}
	return nil
}
