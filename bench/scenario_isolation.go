package main

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/outbox-dispatcher/dispatcher/bench/internal/hook"
	"github.com/outbox-dispatcher/dispatcher/bench/internal/receiver"
	"github.com/outbox-dispatcher/dispatcher/bench/internal/report"
	"github.com/outbox-dispatcher/dispatcher/internal/duration"
)

const (
	// Endpoints are numbered: first the one with the large backlog, then those
	// that hang, then the healthy.
	allEndpoints     = 10_000
	hangingEndpoints = 100
	firstHealthy     = 1 + hangingEndpoints
	healthyRate      = 200

	hungRequests report.Metric = "requests left hanging"
	backlogSent  report.Metric = "sent from the backlog"
)

// trouble is what the healthy endpoints share a process with. The zero value is none.
type trouble struct {
	backlog, perHanging int
	// reply is how long the endpoint with the backlog takes to answer.
	reply time.Duration
}

func isolationPlan(l *lab) plan {
	const alone, slow, fast = "healthy alone", "backlog to a slow receiver", "backlog to a fast receiver"
	backlog := l.rows(1_000_000)
	// Long enough for requests to time out, and their endpoints to be held.
	span := l.span(40 * time.Second)
	c := dispatcher.with("endpoints: {allow_networks: [127.0.0.0/8]}")
	run := func(t trouble) measure {
		return func(ctx context.Context, c contender) (report.Figures, error) {
			return l.isolate(ctx, c, t, int(span.Seconds()*healthyRate))
		}
	}
	return plan{
		title: report.Sprintf("Healthy endpoints among %d, at %d a second for %s, while %d hang and one has %d rows waiting",
			allEndpoints, healthyRate, span, hangingEndpoints, backlog),
		columns: []report.Metric{p99, p50, slowest, offered, peakRSS, postgresCPU, senderCPU, hungRequests, backlogSent},
		charted: []report.Metric{p99},
		entrants: []entrant{
			{alone, c, run(trouble{})},
			{slow, c, run(trouble{backlog, 100, slowReply})},
			{fast, c, run(trouble{backlog, 100, 0})},
		},
		targets: []report.Target{
			// A slow baseline would flatter the ratios.
			{Metric: p99, Of: alone, AtMost: true, Must: 30},
			{Metric: p99, Of: slow, Against: alone, AtMost: true, Must: 2},
			{Metric: p99, Of: fast, Against: alone, AtMost: true, Must: 2},
			{Metric: peakRSS, Of: slow, AtMost: true, Must: 300},
			{Metric: peakRSS, Of: fast, AtMost: true, Must: 300},
		},
	}
}

func (l *lab) isolate(ctx context.Context, c contender, t trouble, count int) (report.Figures, error) {
	db, err := l.newDatabase(ctx, c)
	if err != nil {
		return nil, err
	}
	defer l.drop(ctx, db)
	v := &live{db: db, produce: db.produceForEndpoint}
	if v.receiver, err = receiver.Start(ctx, 0, healthyRate+count, 0); err != nil {
		return nil, err
	}
	defer v.receiver.Close()

	var hung, drained atomic.Int64
	others := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		_, _ = io.Copy(io.Discard, req.Body)
		if req.URL.Path == "/hang" {
			hung.Add(1)
			<-req.Context().Done()
			return
		}
		time.Sleep(t.reply)
		drained.Add(1)
	}))
	defer others.Close()
	if err := db.loadEndpoints(ctx, t, others.URL, v.receiver); err != nil {
		return nil, err
	}

	if v.fleet, err = l.launch(ctx, c, job{databaseURL: db.url}, 1); err != nil {
		return nil, err
	}
	defer v.fleet.kill()
	if err := v.warmUp(ctx, allEndpoints); err != nil {
		return nil, err
	}
	before, err := l.readMeters(ctx, db)
	if err != nil {
		return nil, err
	}
	delays, reached, err := v.stream(ctx, count, healthyRate)
	if err != nil {
		return nil, err
	}
	after, err := l.readMeters(ctx, db)
	if err != nil {
		return nil, err
	}
	figures := latencyFigures(delays, reached)
	figures[postgresCPU] = after.postgresCPU - before.postgresCPU
	figures[hungRequests], figures[backlogSent] = float64(hung.Load()), float64(drained.Load())
	if t.backlog > 0 && (hung.Load() < hangingEndpoints || drained.Load() == 0) {
		return nil, v.fleet.explain(errors.New("the troubled endpoints were not served"))
	}
	figures[senderCPU], figures[peakRSS], err = v.fleet.cost()
	return figures, errors.Join(err, v.receiver.Verify())
}

// warmUp waits until the process has taken note of each new endpoint, and then sends
// a second's messages. Neither is measured.
func (v *live) warmUp(ctx context.Context, endpoints int) error {
	if err := v.fleet.await(ctx, "start-up", func() (int, error) {
		if !duration.Sleep(ctx, 100*time.Millisecond) {
			return 0, ctx.Err()
		}
		return v.db.number(ctx, `SELECT $1 - count(*) FROM outbox.lanes WHERE type = 'endpoint'`, endpoints)
	}); err != nil {
		return err
	}
	_, _, err := v.stream(ctx, healthyRate, healthyRate)
	return err
}

func (db *database) loadEndpoints(ctx context.Context, t trouble, othersURL string, healthy *receiver.Receiver) error {
	if _, err := db.pool.Exec(ctx, `
		INSERT INTO outbox.endpoints (id, secret, url)
		SELECT 'ep_' || n, $1, CASE WHEN n = 0 THEN $2::text || '/backlog' WHEN n < $3 THEN $2 || '/hang' ELSE $4 END
		FROM generate_series(0, $5::integer - 1) n`,
		healthy.Secret(), othersURL, firstHealthy, healthy.URL(), allEndpoints); err != nil {
		return err
	}
	if _, err := db.pool.Exec(ctx, `
		INSERT INTO outbox.messages (dedupe_key, destination, payload)
		SELECT 'waiting/' || e || '/' || n, 'ep_' || e, '{}'
		FROM generate_series(0, $1::integer) e, generate_series(1, CASE WHEN e = 0 THEN $2::integer ELSE $3::integer END) n`,
		hangingEndpoints, t.backlog, t.perHanging); err != nil {
		return err
	}
	return db.settle(ctx)
}

// produceForEndpoint gives each healthy endpoint a message in turn.
func (db *database) produceForEndpoint(ctx context.Context, n int) error {
	_, err := db.pool.Exec(ctx, `INSERT INTO outbox.messages (dedupe_key, destination, payload) VALUES ($1, 'ep_' || $2::integer, $3)`,
		hook.Key(n), firstHealthy+n%(allEndpoints-firstHealthy), hook.Body(n))
	return err
}
