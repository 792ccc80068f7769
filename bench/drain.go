package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/outbox-dispatcher/dispatcher/bench/internal/hook"
	"github.com/outbox-dispatcher/dispatcher/bench/internal/receiver"
	"github.com/outbox-dispatcher/dispatcher/bench/internal/report"
	"github.com/outbox-dispatcher/dispatcher/bench/internal/usage"
)

const (
	rate        report.Metric = "messages/s"
	peakRSS     report.Metric = "peak RSS, MB"
	walBytes    report.Metric = "WAL bytes/message"
	senderCPU   report.Metric = "contender CPU s"
	postgresCPU report.Metric = "PostgreSQL CPU s"
	receiverCPU report.Metric = "receiver CPU s"
)

var drainColumns = []report.Metric{rate, peakRSS, walBytes, senderCPU, postgresCPU, receiverCPU}

// sink is where messages end up.
type sink interface {
	// Progress is how many have arrived, and any fault so far.
	Progress() (int, error)
	Began() time.Time
	// Verify fails unless each had exactly one effect.
	Verify() error
}

// backlog describes a drain. Only count is required.
type backlog struct {
	count     int
	delay     time.Duration // the receiver's
	inFlight  int
	processes int
}

// drain measures a backlog of webhooks in a new database.
func (l *lab) drain(b backlog) measure {
	return func(ctx context.Context, c contender) (report.Figures, error) {
		db, err := l.newDatabase(ctx, c)
		if err != nil {
			return nil, err
		}
		defer l.drop(ctx, db)
		return l.drainWebhooks(ctx, c, db, b)
	}
}

func (l *lab) drainWebhooks(ctx context.Context, c contender, db *database, b backlog) (report.Figures, error) {
	j := job{batch: db.take(b.count), databaseURL: db.url, inFlight: b.inFlight}
	r, err := receiver.Start(ctx, j.first, j.count, b.delay)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	j.to = destination{"webhook", r.URL(), r.Secret()}
	if c.store != nil {
		if err := c.store.load(ctx, db, j.batch, hook.BodySQL); err != nil {
			return nil, err
		}
	}
	return l.timeDrain(ctx, c, db, j, cmp.Or(b.processes, 1), r)
}

// timeDrain runs a contender on a loaded database. The clock runs from the
// first arrival until the last result is recorded.
func (l *lab) timeDrain(ctx context.Context, c contender, db *database, j job, processes int, s sink) (report.Figures, error) {
	if err := db.settle(ctx); err != nil {
		return nil, err
	}
	before, err := l.readMeters(ctx, db)
	if err != nil {
		return nil, err
	}
	f, err := l.launch(ctx, c, j, processes)
	if err != nil {
		return nil, err
	}
	defer f.kill()
	if err := f.awaitRecorded(ctx, c, db, s, j.count); err != nil {
		return nil, err
	}
	elapsed := time.Since(s.Began())

	after, err := l.readMeters(ctx, db)
	if err != nil {
		return nil, err
	}
	figures := report.Figures{rate: float64(j.count) / elapsed.Seconds(), receiverCPU: after.ownCPU - before.ownCPU}
	if figures[senderCPU], figures[peakRSS], err = f.cost(); err != nil {
		return nil, err
	}
	if c.store != nil {
		figures[walBytes] = float64(after.wal-before.wal) / float64(j.count)
		figures[postgresCPU] = after.postgresCPU - before.postgresCPU
	}
	return figures, f.finish(ctx, c, db, s)
}

// meters are running totals. The receiver is this process's only work during a drain.
type meters struct {
	wal                 int
	postgresCPU, ownCPU float64
}

func (l *lab) readMeters(ctx context.Context, db *database) (meters, error) {
	own, ownErr := usage.CPU(os.Getpid())
	postgres, postgresErr := usage.FamilyCPU(l.postmaster)
	wal, walErr := db.number(ctx, `SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint`)
	return meters{wal, postgres, own}, errors.Join(ownErr, postgresErr, walErr)
}

func (f fleet) awaitArrivals(ctx context.Context, s sink, count int) error {
	return f.await(ctx, "delivery", func() (int, error) {
		got, err := s.Progress()
		return count - got, err
	})
}

func (f fleet) awaitRecorded(ctx context.Context, c contender, db *database, s sink, count int) error {
	if err := f.awaitArrivals(ctx, s, count); err != nil || c.store == nil {
		return err
	}
	return f.await(ctx, "recording", func() (int, error) { return db.number(ctx, c.store.busySQL) })
}

// finish stops the contender, and checks the sink's account and the database's.
func (f fleet) finish(ctx context.Context, c contender, db *database, s sink) error {
	if err := errors.Join(f.stop(), s.Verify()); err != nil || c.store == nil {
		return err
	}
	sent, err := db.number(ctx, c.store.sentSQL)
	if err == nil && sent != db.next {
		return f.explain(fmt.Errorf("%d of %d messages are recorded as sent", sent, db.next))
	}
	return err
}
