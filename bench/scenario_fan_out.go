package main

import (
	"context"
	"fmt"
	"time"

	"github.com/outbox-dispatcher/dispatcher/bench/internal/report"
)

const (
	insertTime  report.Metric = "insert ms"
	walMB       report.Metric = "WAL MB"
	storedMB    report.Metric = "stored MB"
	temporaryMB report.Metric = "temporary files MB"
)

// fanOut is one statement that inserts events of about a size, for a tenant with so many endpoints.
type fanOut struct{ events, kib, endpoints int }

func fanOutPlan(l *lab) plan {
	p := plan{
		title:   "One statement that inserts events, with nothing sending",
		columns: []report.Metric{insertTime, walMB, storedMB, temporaryMB},
	}
	for _, f := range []fanOut{{1, 1, l.rows(1000)}, {1, 1024, l.rows(1000)}, {l.rows(10_000), 1, 1}} {
		name := report.Sprintf("%d × %d KiB to %d", f.events, f.kib, f.endpoints)
		run := func(ctx context.Context, c contender) (report.Figures, error) { return l.timeFanOut(ctx, c, f) }
		p.entrants = append(p.entrants, entrant{name, dispatcher, run}, entrant{name + ", released", released, run})
	}
	return p
}

func (l *lab) timeFanOut(ctx context.Context, c contender, f fanOut) (report.Figures, error) {
	db, err := l.newDatabase(ctx, c)
	if err != nil {
		return nil, err
	}
	defer l.drop(ctx, db)
	if _, err := db.pool.Exec(ctx, `INSERT INTO outbox.endpoints (url) SELECT 'https://hooks.acme.test' FROM generate_series(1, $1)`, f.endpoints); err != nil {
		return nil, err
	}
	// Lines of 64 bytes, half of them random, compress to a little over half.
	var data string
	if err := db.pool.QueryRow(ctx, `SELECT json_agg(json_build_object('id', md5(i::text), 'amount', 100000 + i))::text
		FROM generate_series(1, $1) i`, f.kib*1024/64).Scan(&data); err != nil {
		return nil, err
	}
	if err := db.settle(ctx); err != nil {
		return nil, err
	}

	// One connection does it all, since a backend reports its own temporary files.
	conn, err := db.pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Release()
	type written struct{ wal, stored, temporary float64 }
	read := func() (w written, err error) {
		if _, err := conn.Exec(ctx, `SELECT pg_stat_force_next_flush()`); err != nil {
			return w, err
		}
		err = conn.QueryRow(ctx, `SELECT (pg_current_wal_insert_lsn() - '0/0') / 1e6, pg_database_size(datid) / 1e6, temp_bytes / 1e6
			FROM pg_stat_database WHERE datname = current_database()`).Scan(&w.wal, &w.stored, &w.temporary)
		return w, err
	}
	before, err := read()
	if err != nil {
		return nil, err
	}
	start := time.Now()
	if _, err := conn.Exec(ctx, `INSERT INTO outbox.events (dedupe_key, type, data)
		SELECT 'invoice-paid/' || i, 'invoice.paid', $2::text::json FROM generate_series(1, $1) i`, f.events, data); err != nil {
		return nil, err
	}
	took := time.Since(start)
	after, err := read()
	if err != nil {
		return nil, err
	}

	queued, err := db.number(ctx, `SELECT count(*) FROM outbox.queue`)
	if want := f.events * f.endpoints; err == nil && queued != want {
		err = fmt.Errorf("%d messages are queued, want %d", queued, want)
	}
	return report.Figures{
		insertTime:  took.Seconds() * 1000,
		walMB:       after.wal - before.wal,
		storedMB:    after.stored - before.stored,
		temporaryMB: after.temporary - before.temporary,
	}, err
}
