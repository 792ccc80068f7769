package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/outbox-dispatcher/dispatcher/bench/internal/hook"
	"github.com/outbox-dispatcher/dispatcher/bench/internal/receiver"
	"github.com/outbox-dispatcher/dispatcher/bench/internal/report"
	"github.com/outbox-dispatcher/dispatcher/internal/duration"
)

const (
	tenantSlots = 1024
	// quietEndpoints are those of the tenant that is measured.
	quietEndpoints = 10

	onsetP99   report.Metric = "p99 at the onset, ms"
	timeoutP99 report.Metric = "p99 at the timeouts, ms"
	slotsHeld  report.Metric = "neighbours' share of slots"
	theirCalls report.Metric = "neighbours' requests"
)

// neighbours are the tenants that the measured one shares a process with.
type neighbours struct {
	name string
	// tenants divide the endpoints between them. Each publishes so many events, all at once.
	tenants, events int
	reply           time.Duration
	status          int
}

// tenantsRun is the size of a run.
type tenantsRun struct {
	endpoints int
	timeout   time.Duration
}

// messages is how many the measured tenant commits in a time.
func (tenantsRun) messages(d time.Duration) int { return int(d.Seconds() * healthyRate) }

// span is long enough for the neighbours' requests to time out twice.
func (r tenantsRun) span() time.Duration { return r.timeout * 8 / 3 }

// window is how long the onset, and the first timeouts, are measured for.
func (r tenantsRun) window() time.Duration { return r.timeout / 5 }

func tenantsPlan(l *lab) plan {
	// Under a shorter timeout, the measured tenant's own requests might fail.
	run := tenantsRun{endpoints: max(l.rows(2000), 20), timeout: max(l.span(15*time.Second), time.Second)}
	c := dispatcher.with(fmt.Sprintf("endpoints: {allow_networks: [127.0.0.0/8], max_in_flight: %d, timeout: %s}", tenantSlots, run.timeout))
	all := []neighbours{
		{"idle", 1, 0, 0, http.StatusOK},
		{"one tenant's hang", 1, 1, time.Hour, http.StatusOK},
		{"five tenants' hang", 5, 1, time.Hour, http.StatusOK},
		{"one tenant's are slow", 1, 10, run.timeout / 5, http.StatusOK},
		{"one tenant's fail at once", 1, 1, 0, http.StatusInternalServerError},
		{"one tenant's are fast, with a backlog", 1, 10, 0, http.StatusOK},
	}
	idle, hang := all[0].name, all[1].name
	p := plan{
		title: report.Sprintf("One tenant's webhooks, at %d a second for %s, beside other tenants' %d endpoints",
			healthyRate, run.span().Round(time.Millisecond), run.endpoints),
		columns: []report.Metric{p99, onsetP99, timeoutP99, p50, slowest, slotsHeld, theirCalls, peakRSS},
		charted: []report.Metric{p99},
		targets: []report.Target{
			// A slow baseline would flatter the ratios.
			{Metric: p99, Of: idle, AtMost: true, Must: 30},
			{Metric: p99, Of: hang, Against: idle, AtMost: true, Must: 2},
			{Metric: onsetP99, Of: hang, Against: idle, AtMost: true, Aim: 2},
			{Metric: timeoutP99, Of: hang, Against: idle, AtMost: true, Aim: 2},
			{Metric: slotsHeld, Of: hang, Must: 0.85},
		},
	}
	for _, n := range all {
		p.entrants = append(p.entrants, entrant{n.name, c, func(ctx context.Context, c contender) (report.Figures, error) {
			return l.share(ctx, c, run, n)
		}})
	}
	for _, n := range all[2:] {
		p.targets = append(p.targets, report.Target{Metric: p99, Of: n.name, Against: idle, AtMost: true, Aim: 2})
	}
	return p
}

func (l *lab) share(ctx context.Context, c contender, run tenantsRun, n neighbours) (report.Figures, error) {
	db, err := l.newDatabase(ctx, c)
	if err != nil {
		return nil, err
	}
	defer l.drop(ctx, db)
	count := run.messages(run.span())
	v := &live{db: db, produce: db.produceForQuietTenant}
	if v.receiver, err = receiver.Start(ctx, 0, healthyRate+count, 0); err != nil {
		return nil, err
	}
	defer v.receiver.Close()
	theirs := &neighbourServer{neighbours: n}
	server := httptest.NewServer(theirs)
	defer server.Close()
	if _, err := db.pool.Exec(ctx, `
		INSERT INTO outbox.endpoints (id, secret, url, tenant)
		SELECT 'ep_quiet_' || n, $1::text, $2::text, 'quiet' FROM generate_series(0, $3::integer - 1) n
		UNION ALL
		SELECT 'ep_' || n, $1, $4::text, 'neighbour ' || n % $5::integer FROM generate_series(1, $6::integer) n`,
		v.receiver.Secret(), v.receiver.URL(), quietEndpoints, server.URL, n.tenants, run.endpoints); err != nil {
		return nil, err
	}
	if err := db.settle(ctx); err != nil {
		return nil, err
	}
	if v.fleet, err = l.launch(ctx, c, job{databaseURL: db.url}, 1); err != nil {
		return nil, err
	}
	defer v.fleet.kill()
	if err := v.warmUp(ctx, quietEndpoints+run.endpoints); err != nil {
		return nil, err
	}

	// The neighbours publish as the measured messages begin.
	var publishing errgroup.Group
	publishing.Go(func() error {
		_, err := db.pool.Exec(ctx, `
			INSERT INTO outbox.events (dedupe_key, type, tenant, data)
			SELECT t || '/' || e, 'invoice.paid', 'neighbour ' || t, '{}'
			FROM generate_series(0, $1::integer - 1) t, generate_series(1, $2::integer) e`, n.tenants, n.events)
		return err
	})
	delays, reached, err := v.stream(ctx, count, healthyRate)
	if err := errors.Join(err, publishing.Wait()); err != nil {
		return nil, err
	}
	figures := latencyFigures(delays, reached)
	window := run.messages(run.window())
	figures[onsetP99] = quantile(delays[:window], 0.99)
	figures[timeoutP99] = quantile(delays[run.messages(run.timeout):][:window], 0.99)
	calls, most := theirs.counts()
	figures[theirCalls], figures[slotsHeld] = float64(calls), float64(most)/tenantSlots
	if n.events > 0 && calls == 0 {
		return nil, v.fleet.explain(errors.New("the neighbours were not served"))
	}
	_, figures[peakRSS], err = v.fleet.cost()
	return figures, errors.Join(err, v.receiver.Verify())
}

func (db *database) produceForQuietTenant(ctx context.Context, n int) error {
	_, err := db.pool.Exec(ctx, `INSERT INTO outbox.messages (dedupe_key, destination, payload) VALUES ($1, 'ep_quiet_' || $2::integer, $3)`,
		hook.Key(n), n%quietEndpoints, hook.Body(n))
	return err
}

// neighbourServer answers for all the neighbours' endpoints.
type neighbourServer struct {
	neighbours
	mu                    sync.Mutex
	calls, inFlight, most int
}

func (s *neighbourServer) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	_, _ = io.Copy(io.Discard, req.Body)
	s.mu.Lock()
	s.calls, s.inFlight, s.most = s.calls+1, s.inFlight+1, max(s.most, s.inFlight+1)
	s.mu.Unlock()

	duration.Sleep(req.Context(), s.reply)
	w.WriteHeader(s.status)

	s.mu.Lock()
	s.inFlight--
	s.mu.Unlock()
}

// counts returns the requests so far, and the most that were in flight at once.
func (s *neighbourServer) counts() (calls, most int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls, s.most
}
