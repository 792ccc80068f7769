package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/outbox-dispatcher/dispatcher/bench/internal/hook"
	"github.com/outbox-dispatcher/dispatcher/bench/internal/report"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

const (
	emailSQL = `json_build_object('from', 'reports@acme.test', 'to', 'user' || n || '@acme.test',
		'subject', 'Your week', 'text', repeat('x', 400))`
	chargeSQL = `json_build_object('amount', 1999, 'currency', 'usd', 'customer', 'cus_' || n, 'payment_method', 'pm_card_visa')`
)

// provider is a fake that counts real effects by key.
type provider interface {
	http.Handler
	AllEffects() map[string]int
}

func providersPlan(l *lab) plan {
	count := l.rows(20_000)
	emails := func(ctx context.Context, c contender) (report.Figures, error) {
		return l.drainTo(ctx, c, fakeresend.New(fakeresend.Options{}), destination{kind: "resend", secret: "re_bench"}, emailSQL, count)
	}
	charges := func(ctx context.Context, c contender) (report.Figures, error) {
		return l.drainTo(ctx, c, fakestripe.New(fakestripe.Options{}), destination{kind: "stripe", secret: "sk_test_bench"}, chargeSQL, count)
	}
	return plan{
		title:    report.Sprintf("Drain %d emails or charges to the fakes, with no rate limit", count),
		columns:  drainColumns,
		charted:  []report.Metric{rate},
		entrants: []entrant{{"emails", dispatcher, emails}, {"charges", dispatcher, charges}},
	}
}

func (l *lab) drainTo(ctx context.Context, c contender, fake provider, to destination, payloadSQL string, count int) (report.Figures, error) {
	db, err := l.newDatabase(ctx, c)
	if err != nil {
		return nil, err
	}
	defer l.drop(ctx, db)
	s := &providerSink{provider: fake, batch: db.take(count)}
	if err := c.store.load(ctx, db, s.batch, payloadSQL); err != nil {
		return nil, err
	}
	server := httptest.NewServer(s)
	defer server.Close()
	to.url = server.URL
	return l.timeDrain(ctx, c, db, job{batch: s.batch, databaseURL: db.url, to: to}, 1, s)
}

// providerSink makes a fake into a sink.
type providerSink struct {
	provider provider
	batch    batch
	began    atomic.Pointer[time.Time]
	posts    atomic.Int64
}

func (s *providerSink) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodPost {
		s.began.CompareAndSwap(nil, new(time.Now()))
		s.posts.Add(1)
	}
	s.provider.ServeHTTP(w, r)
}

func (s *providerSink) Progress() (int, error) { return int(s.posts.Load()), nil }

func (s *providerSink) Began() time.Time { return *s.began.Load() }

func (s *providerSink) Verify() error {
	effects := s.provider.AllEffects()
	for i := range s.batch.count {
		if key := hook.Key(s.batch.first + i); effects[key] != 1 {
			return fmt.Errorf("%s had %d effects", key, effects[key])
		}
	}
	return nil
}
