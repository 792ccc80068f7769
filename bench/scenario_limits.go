package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http/httptest"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/bench/internal/hook"
	"github.com/outbox-dispatcher/dispatcher/bench/internal/report"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

const (
	chargingProcesses = 3
	// generousLimits are all checked for every charge, and stop none.
	generousLimits = `max_amount: {usd: 50000}, max_total: {usd: 100000000000}, repeat_window: 20d`
	// payingCustomers have 50 finished charges each, made over historyDays.
	payingCustomers = 100_000
	historyDays     = 500
)

func limitsPlan(l *lab) plan {
	const (
		neither, before = "neither", "neither, released"
		both, long      = "limits and a feed", "limits and a feed, with history"
		neitherLong     = "neither, with history"
	)
	count := l.rows(30_000)
	fresh := func(limited bool) measure {
		return func(ctx context.Context, c contender) (report.Figures, error) {
			db, err := l.newDatabase(ctx, c)
			if err != nil {
				return nil, err
			}
			defer l.drop(ctx, db)
			return l.charge(ctx, c, db, count, limited)
		}
	}
	afterHistory := func(limited bool) measure {
		return func(ctx context.Context, c contender) (report.Figures, error) {
			db, err := l.withCharges(ctx)
			if err != nil {
				return nil, err
			}
			figures, err := l.charge(ctx, c, db, count, limited)
			if err != nil {
				return nil, err
			}
			// The next run starts with no limits and no feed, and reads the recent charges anew if it sets them.
			if _, err := db.pool.Exec(ctx, `SELECT outbox.unsubscribe('books');
				TRUNCATE outbox.registrations, outbox.money_rules, outbox.recent_charges, outbox.spending`); err != nil {
				return nil, err
			}
			// Otherwise autovacuum would do this during somebody else's run.
			return figures, db.settle(ctx)
		}
	}
	return plan{
		title: report.Sprintf("%d processes make %d charges, with and without limits and a feed, and behind %d finished charges",
			chargingProcesses, count, l.rows(historyRows)),
		columns: drainColumns,
		charted: []report.Metric{rate},
		entrants: []entrant{
			{neither, dispatcher, fresh(false)},
			{both, dispatcher, fresh(true)},
			{neitherLong, dispatcher, afterHistory(false)},
			{long, dispatcher, afterHistory(true)},
			{before, released, fresh(false)},
		},
		targets: []report.Target{
			{Metric: rate, Of: both, Against: neither, Must: 0.5, Aim: 1},
			{Metric: rate, Of: long, Against: neitherLong, Must: 0.5, Aim: 1},
			{Metric: rate, Of: long, Against: both, Must: 0.85, Aim: 1},
			{Metric: rate, Of: neither, Against: before, Must: 0.85, Aim: 1},
		},
	}
}

// chargeOf gives the customer and the amount of charge n. No two charges are alike.
func (l *lab) chargeOf() (customer, amount string) {
	customers := l.rows(payingCustomers)
	return fmt.Sprintf(`'cus_' || n %% %d`, customers), fmt.Sprintf(`1000 + n / %d`, customers)
}

func (l *lab) chargePayload() string {
	customer, amount := l.chargeOf()
	return `json_build_object('amount', ` + amount + `, 'currency', 'usd', 'customer', ` + customer + `, 'payment_method', 'pm_card_visa')`
}

// charge drains a backlog of charges. If limited, a consumer takes their outcomes meanwhile.
func (l *lab) charge(ctx context.Context, c contender, db *database, count int, limited bool) (report.Figures, error) {
	s := &providerSink{provider: fakestripe.New(fakestripe.Options{}), batch: db.take(count)}
	if err := c.store.load(ctx, db, s.batch, l.chargePayload()); err != nil {
		return nil, err
	}
	server := httptest.NewServer(s)
	defer server.Close()
	j := job{batch: s.batch, databaseURL: db.url, to: destination{"stripe", server.URL, "sk_test_bench"}}
	if !limited {
		return l.timeDrain(ctx, c, db, j, chargingProcesses, s)
	}

	j.settings = generousLimits
	if _, err := db.pool.Exec(ctx, `SELECT outbox.subscribe('books', ARRAY[$1])`, destinationName); err != nil {
		return nil, err
	}
	consuming, stop := context.WithCancel(ctx)
	defer stop()
	consumed := make(chan error, 1)
	go func() { consumed <- consume(consuming, db, count) }()
	figures, err := l.timeDrain(ctx, c, db, j, chargingProcesses, s)
	if err != nil {
		return nil, err
	}
	defer time.AfterFunc(time.Minute, stop).Stop()
	if err := <-consumed; err != nil {
		return nil, err
	}
	counted, err := db.number(ctx, `SELECT count(*) FROM outbox.recent_charges WHERE counted`)
	if err == nil && counted < count {
		err = fmt.Errorf("the limits counted %d of %d charges", counted, count)
	}
	return figures, err
}

// consume takes outcomes as an application would, until it has a number of them.
func consume(ctx context.Context, db *database, count int) error {
	const most, pause = 500, 50 * time.Millisecond
	for taken := 0; taken < count; {
		n, err := db.number(ctx, `SELECT count(*) FROM outbox.take_outcomes('books', $1)`, most)
		if err != nil {
			return errors.Join(fmt.Errorf("the feed gave %d of %d outcomes", taken, count), err)
		}
		if taken += n; n < most {
			time.Sleep(pause)
		}
	}
	return nil
}

// withCharges is withHistory for a history of paid charges. Those older than the
// retention are erased already, so that no run is spent on erasing them.
func (l *lab) withCharges(ctx context.Context) (*database, error) {
	if l.charges != nil {
		return l.charges, nil
	}
	db, err := l.newDatabase(ctx, dispatcher)
	if err != nil {
		return nil, err
	}
	l.charges = db
	total, start := l.rows(historyRows), time.Now()
	log.Print(report.Sprintf("inserting %d finished charges", total))
	customer, amount := l.chargeOf()
	// One chunk after another, so that ids follow age as they do in a real ledger.
	const chunk = 100_000
	for db.next < total {
		b := db.take(min(chunk, total-db.next))
		err := pgx.BeginFunc(ctx, db.pool, func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, `SET LOCAL session_replication_role = replica`); err != nil {
				return err
			}
			_, err := tx.Exec(ctx, `
				WITH made AS (
					SELECT n, nextval(pg_get_serial_sequence('outbox.messages', 'id')) AS id, now() - make_interval(days => $5) * (1 - n / $4::float8) AS at
					FROM `+numbersSQL+`
				), sent AS (
					INSERT INTO outbox.messages (id, dedupe_key, destination, payload, state, attempts, created_at, sent_at, finished_at, provider_id)
					OVERRIDING SYSTEM VALUE
					SELECT id, `+hook.KeySQL+`, $3, CASE WHEN at > now() - interval '29 days' THEN `+l.chargePayload()+` END, 'sent', 1, at, at, at, 'pi_' || n FROM made
				), tried AS (
					INSERT INTO outbox.journal (message_id, at, attempt, duration_ms, http_status, kind, outcome) SELECT id, at, 1, 2, 200, 'attempt', 'sent' FROM made
				)
				INSERT INTO outbox.charges (message_id, amount, currency, customer, account) SELECT id, `+amount+`, 'usd', `+customer+`, '' FROM made`,
				b.first, b.count, destinationName, total, historyDays)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	log.Printf("inserted them in %s", time.Since(start).Round(time.Second))
	return db, nil
}
