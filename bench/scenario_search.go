package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"runtime"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/outbox-dispatcher/dispatcher/bench/internal/report"
)

const (
	indexTime report.Metric = "indexing, s"
	indexSize report.Metric = "index, MB"
)

// searchQuestions are about a ledger in which each email has an address of its own, and every tenth a common one in bcc.
// Only the older half has a second common one, so that a search which walks the ledger would be slow.
func searchQuestions() []question {
	const none = "of those that could be searched"
	return []question{
		{"list --recipient USER0@acme.test", "mail/0 "},
		{"list --recipient nobody@acme.test", none},
		{"list --recipient archive@acme.test", "mail/"},
		{"list --recipient former@acme.test", "mail/"},
		{"list --recipient archive@acme.test --state failed", none},
		{"/messages?q=USER0@acme.test", ">mail/0<"},
		{"/messages?q=nobody@acme.test", none},
		{"/messages?q=archive@acme.test", ">mail/"},
	}
}

func searchPlan(l *lab) plan {
	p := plan{
		title:   report.Sprintf("Search by recipient, with %d finished emails", l.rows(historyRows)),
		columns: []report.Metric{answerTime, indexTime, indexSize},
	}
	// The ledger and its index are built once, and dropped after the last run.
	var ledger *searchLedger
	asked := 0
	for _, q := range searchQuestions() {
		p.targets = append(p.targets, report.Target{Metric: answerTime, Of: q.ask, AtMost: true, Must: 200})
		p.entrants = append(p.entrants, entrant{q.ask, dispatcher, func(ctx context.Context, _ contender) (_ report.Figures, err error) {
			if ledger == nil {
				if ledger, err = l.newSearchLedger(ctx); err != nil {
					return nil, err
				}
			}
			took, err := ledger.time(ctx, q)
			if asked++; err != nil || asked == l.rounds*len(searchQuestions()) {
				ledger.daemon.kill()
				l.drop(ctx, ledger.db)
			}
			return report.Figures{answerTime: took, indexTime: ledger.seconds, indexSize: ledger.megabytes}, err
		}})
	}
	return p
}

// searchLedger is a long ledger of emails, and the daemon that has indexed it.
type searchLedger struct {
	operator
	db                 *database
	daemon             fleet
	seconds, megabytes float64
}

const searchConfig = `
database: {url: "${DATABASE_URL}"}
listen: %s
admin_token: %s
destinations:
  email: {type: resend, api_key: re_unused_0123456789, base_url: "${WEBHOOK_URL}"}
`

func (l *lab) newSearchLedger(ctx context.Context) (_ *searchLedger, err error) {
	s := &searchLedger{}
	if s.db, err = l.newDatabase(ctx, dispatcher); err != nil {
		return nil, err
	}
	if err := errors.Join(insertEmails(ctx, s.db, l.rows(historyRows)), s.db.settle(ctx)); err != nil {
		return nil, err
	}
	log.Print("waiting for the daemon to index them")
	start := time.Now()
	if s.operator, s.daemon, err = l.launchOperated(ctx, s.db, searchConfig); err != nil {
		return nil, err
	}
	err = s.daemon.await(ctx, "indexing", func() (int, error) {
		time.Sleep(100 * time.Millisecond) // Asking more often would slow the daemon.
		return s.db.number(ctx, `
			SELECT coalesce((SELECT coalesce(upper(unread * int8multirange(int8range(NULL, $1, '(]'))), 0) FROM outbox.search_progress), $1)`,
			l.rows(historyRows))
	})
	if err != nil {
		return nil, err
	}
	s.seconds = time.Since(start).Seconds()
	size, err := s.db.number(ctx, `SELECT pg_total_relation_size('outbox.search_entries')`)
	s.megabytes = float64(size) / 1e6
	if err = errors.Join(err, s.db.settle(ctx)); err != nil {
		return nil, s.daemon.explain(err)
	}
	return s, nil
}

// time also checks that the answer is whole, since a search that gives up is quick.
func (s *searchLedger) time(ctx context.Context, q question) (milliseconds float64, _ error) {
	answer, took, err := s.timed(ctx, q)
	if err == nil && strings.Contains(answer, "Matches may be missing") {
		err = errors.New("the index is behind")
	}
	if err != nil {
		return 0, s.daemon.explain(fmt.Errorf("%w\n%.2000s", err, answer))
	}
	return took, nil
}

// insertEmails writes emails that were sent over the last week, as a ledger has them before an upgrade.
func insertEmails(ctx context.Context, db *database, total int) error {
	log.Print(report.Sprintf("inserting %d finished emails", total))
	const chunk = 100_000
	group, filling := errgroup.WithContext(ctx)
	group.SetLimit(min(runtime.NumCPU(), 8))
	for db.next < total {
		b := db.take(min(chunk, total-db.next))
		group.Go(func() error {
			var batch pgx.Batch
			// The triggers would only check these rows and queue none of them.
			batch.Queue(`SELECT set_config('session_replication_role', 'replica', true)`)
			batch.Queue(`
				INSERT INTO outbox.messages (dedupe_key, destination, payload, state, attempts, created_at, sent_at, finished_at, provider_id)
				SELECT 'mail/' || n, 'email', json_strip_nulls(json_build_object(
				           'to', 'User' || n || '@acme.test', 'subject', 'Your week', 'text', repeat('Here is your week. ', 8),
				           'bcc', CASE WHEN n % 10 = 1 THEN 'archive@acme.test' WHEN n % 10 = 2 AND n < $3::bigint / 2 THEN 'former@acme.test' END)),
				       'sent', 1, at, at, at, 'email_' || n
				FROM `+numbersSQL+`, LATERAL (SELECT now() - interval '7 days' * (1 - n::float8 / $3::bigint) AS at) t`, b.first, b.count, total)
			return db.pool.SendBatch(filling, &batch).Close()
		})
	}
	return group.Wait()
}
