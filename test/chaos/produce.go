//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/outbox-dispatcher/dispatcher/internal/duration"
)

// production is what the producers remember of their transactions.
type production struct {
	acknowledged, reruns, unanswered, rolledBack atomic.Int64
	// readded counts rows that a rerun added after their commit was acknowledged.
	// Without it, a rerun would hide the loss of that commit.
	readded atomic.Int64
	// lasting is held for each step. See world.lasting.
	lasting sync.Locker
}

// run inserts the messages evenly over the given time.
func (p *production) run(ctx context.Context, url string, seed uint64, messages []message, over time.Duration) error {
	batches := slices.Collect(slices.Chunk(messages, batchSize))
	start := time.Now()
	var all sync.WaitGroup
	var errs [producers]error
	for n := range producers {
		all.Go(func() {
			w := producer{production: p, url: url, random: rand.New(rand.NewPCG(seed, uint64(10+n)))}
			defer w.hangUp(ctx)
			for b := n; b < len(batches) && errs[n] == nil; b += producers {
				duration.Sleep(ctx, time.Until(start.Add(over/time.Duration(len(batches))*time.Duration(b))))
				earlier := n + producers*w.random.IntN(b/producers+1)
				errs[n] = w.step(ctx, batches[b], batches[earlier])
			}
		})
	}
	all.Wait()
	return errors.Join(errs[:]...)
}

type producer struct {
	*production
	url    string
	random *rand.Rand
	conn   *pgx.Conn
}

func (w *producer) step(ctx context.Context, batch, earlier []message) error {
	w.lasting.Lock()
	defer w.lasting.Unlock()
	if _, err := w.insist(ctx, batch, true); err != nil {
		return err
	}
	w.acknowledged.Add(int64(len(batch)))

	switch n := w.random.IntN(20); {
	case n < 8:
		added, err := w.insist(ctx, earlier, true)
		w.reruns.Add(int64(len(earlier)))
		w.readded.Add(added)
		return err
	case n == 8:
		phantoms := slices.Clone(batch)
		for i := range phantoms {
			phantoms[i].key += "/rolled-back"
		}
		_, err := w.insist(ctx, phantoms, false)
		w.rolledBack.Add(int64(len(phantoms)))
		return err
	}
	return nil
}

// insist repeats a transaction until its end is acknowledged.
func (w *producer) insist(ctx context.Context, batch []message, commit bool) (added int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for {
		if added, err = w.insert(ctx, batch, commit); err == nil {
			return added, nil
		}
		if ctx.Err() != nil {
			return 0, fmt.Errorf("a producer cannot insert: %w", err)
		}
		w.hangUp(ctx)
		duration.Sleep(ctx, 100*time.Millisecond)
	}
}

const insertMessage = `
	INSERT INTO outbox.messages (dedupe_key, destination, payload, priority, ordering_key, send_before)
	VALUES ($1, $2, $3::text::json, $4, nullif($5, ''), CASE WHEN $6 THEN clock_timestamp() + $7::interval END)
	ON CONFLICT (dedupe_key) DO NOTHING`

func (w *producer) insert(ctx context.Context, messages []message, commit bool) (added int64, err error) {
	if w.conn == nil {
		if w.conn, err = pgx.Connect(ctx, w.url); err != nil {
			return 0, err
		}
	}
	tx, err := w.conn.Begin(ctx)
	if err != nil {
		return 0, err
	}
	var batch pgx.Batch
	for _, m := range messages {
		batch.Queue(insertMessage, m.key, destinationNames[m.destination], m.payload, m.priority, m.orderingKey, m.fate == hurried, hurry).
			Exec(func(tag pgconn.CommandTag) error {
				added += tag.RowsAffected()
				return nil
			})
	}
	if err := tx.SendBatch(ctx, &batch).Close(); err != nil {
		return 0, err
	}
	// An application has other work in its transaction, so rows commit out of order.
	duration.Sleep(ctx, 15*time.Millisecond)
	if !commit {
		return 0, tx.Rollback(ctx)
	}
	if err = tx.Commit(ctx); err != nil {
		w.unanswered.Add(1)
	}
	return added, err
}

func (w *producer) hangUp(ctx context.Context) {
	if w.conn != nil {
		_ = w.conn.Close(ctx)
		w.conn = nil
	}
}
