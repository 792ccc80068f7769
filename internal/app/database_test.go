package app_test

import (
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/receiver"
	"github.com/outbox-dispatcher/dispatcher/internal/localpg"
	"github.com/outbox-dispatcher/dispatcher/internal/ops"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/secret"
)

func privateServer(t *testing.T, settings map[string]string) *localpg.Server {
	t.Helper()
	server, err := localpg.Start(t.Context(), localpg.Options{Settings: settings})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Stop() })
	return server
}

// reconnect gives the test itself fresh connections, straight to a server.
func reconnect(r *apptest.Rig, server *localpg.Server) {
	store, err := outbox.Open(r.T.Context(), outbox.Options{URL: secret.New(server.URL()), Schema: r.Store.Schema()})
	r.Must(err)
	r.T.Cleanup(store.Close)
	r.Store = store
}

func awaitReadiness(r *apptest.Rig, d *apptest.Daemon, want int) {
	r.T.Helper()
	r.Until(fmt.Sprint("/readyz answers ", want), func() bool {
		status, _ := r.Get(d.URL + "/readyz")
		return status == want
	})
}

// dbLink is the network between the daemons and the database. A connection
// keeps the route that it was opened on.
type dbLink struct{ route atomic.Pointer[dbRoute] }

type dbRoute struct {
	address string
	// silent swallows all traffic, and closes nothing.
	silent atomic.Bool
}

// linkDatabase puts a link before the daemons started from now on.
func linkDatabase(r *apptest.Rig) *dbLink {
	listener, err := new(net.ListenConfig).Listen(r.T.Context(), "tcp", "127.0.0.1:0")
	r.Must(err)
	r.T.Cleanup(func() { _ = listener.Close() })
	link, direct := &dbLink{}, r.Config.Database.URL.Reveal()
	link.leadTo(r, direct)
	linked, err := url.Parse(direct)
	r.Must(err)
	linked.Host = listener.Addr().String()
	r.Config.Database.URL = secret.New(linked.String())

	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			route := link.route.Load()
			server, err := new(net.Dialer).DialContext(r.T.Context(), "tcp", route.address)
			if err != nil {
				_ = client.Close()
				continue
			}
			go route.carry(client, server)
			go route.carry(server, client)
		}
	}()
	return link
}

func (l *dbLink) leadTo(r *apptest.Rig, databaseURL string) {
	target, err := url.Parse(databaseURL)
	r.Must(err)
	l.route.Store(&dbRoute{address: target.Host})
}

func (route *dbRoute) carry(from, to net.Conn) {
	defer func() { _ = to.Close() }()
	for buffer := make([]byte, 32<<10); ; {
		n, err := from.Read(buffer)
		if !route.silent.Load() {
			_, _ = to.Write(buffer[:n]) // The other direction's read reports a failure.
		}
		if err != nil {
			return
		}
	}
}

func TestDaemonLeavesAReadOnlyServerAfterAFailover(t *testing.T) {
	t.Parallel()
	old := privateServer(t, nil)
	r := apptest.New(t, apptest.Options{DatabaseURL: old.URL()})
	standby, err := old.StartStandby(t.Context())
	r.Must(err)
	t.Cleanup(func() { _ = standby.Stop() })
	link := linkDatabase(r)
	d := r.Start()
	r.Enqueue("before", apptest.Email, apptest.EmailPayload)
	r.Await("before", dedupe.StateSent)
	awaitReadiness(r, d, http.StatusOK)

	// The old server stays up and keeps its connections.
	r.Exec(`ALTER SYSTEM SET default_transaction_read_only = on`)
	r.Exec(`SELECT pg_reload_conf()`)
	awaitReadiness(r, d, http.StatusServiceUnavailable)
	if status, _ := r.Get(d.URL + "/healthz"); status != http.StatusOK {
		t.Errorf("/healthz answers %d, which would cause a restart", status)
	}

	r.Must(standby.Promote(t.Context()))
	reconnect(r, standby)
	r.Enqueue("after", apptest.Email, apptest.EmailPayload)
	link.leadTo(r, standby.URL())
	r.Await("after", dedupe.StateSent)
	awaitReadiness(r, d, http.StatusOK)
	if n := r.Resend.Calls(fakeresend.OpSend); n != 2 {
		t.Errorf("%d requests for two emails", n)
	}
}

func TestSilentDatabaseBlocksNeitherShutdownNorRecovery(t *testing.T) {
	r := newRig(t)
	// The request must outlast the second daemon's start, however busy the machine is.
	r.Settings(apptest.Email).Timeout, r.Config.LeaseMargin = 20*time.Second, 2*time.Second
	direct := r.Config.Database.URL.Reveal()
	link := linkDatabase(r)
	// The link goes silent between the request and the record of its result.
	release := make(chan struct{})
	r.Resend.SetFaults(func(fakeresend.Call) fakeresend.Fault { return fakeresend.Fault{Until: release} })
	leaving := r.Start()
	r.Enqueue("k", apptest.Email, apptest.EmailPayload)
	r.Until("the request arrives", func() bool { return r.Resend.Calls(fakeresend.OpSend) > 0 })
	staying := r.Start()
	link.route.Load().silent.Store(true)
	close(release)

	var stopped atomic.Bool
	go func() {
		leaving.Stop()
		stopped.Store(true)
	}()
	awaitReadiness(r, staying, http.StatusServiceUnavailable)
	r.Until("the shutdown returns", stopped.Load)
	if row := r.Row("k"); row.State != dedupe.StatePending || !strings.Contains(leaving.Log(), "results unrecorded") {
		t.Errorf("the result should be unrecorded and the log say so, but the row is %+v", row)
	}

	// Only new connections work, so the old ones have to meet a deadline.
	link.leadTo(r, direct)
	r.Await("k", dedupe.StateSent)
	awaitReadiness(r, staying, http.StatusOK)
	if n := r.Resend.Effects("k"); n != 1 {
		t.Errorf("%d emails", n)
	}
}

// skewClock moves the time that SQL sees. The stand-ins are in pg_catalog, so
// they reach functions with a fixed search_path too.
func skewClock(t *testing.T, server *localpg.Server, by time.Duration) {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), server.URL())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close(t.Context()) }()
	for name, volatility := range map[string]string{"now": "STABLE", "statement_timestamp": "STABLE", "clock_timestamp": "VOLATILE"} {
		if _, err := conn.Exec(t.Context(), fmt.Sprintf(`
			ALTER FUNCTION pg_catalog.%[1]s() RENAME TO true_%[1]s;
			CREATE FUNCTION pg_catalog.%[1]s() RETURNS timestamptz %s RETURN true_%[1]s() + interval '%[3]f s'`,
			name, volatility, by.Seconds())); err != nil {
			t.Fatal(err)
		}
	}
}

func TestDueTimesAndLeasesFollowTheDatabasesClock(t *testing.T) {
	t.Parallel()
	for _, skew := range []time.Duration{10 * time.Minute, -10 * time.Minute} {
		t.Run(skew.String(), func(t *testing.T) {
			server := privateServer(t, nil)
			skewClock(t, server, skew)
			r := apptest.New(t, apptest.Options{DatabaseURL: server.URL()})
			release := make(chan struct{})
			r.Receiver.SetFaults(func(c receiver.Call) receiver.Fault {
				if c.Attempt == 1 {
					return receiver.Fault{Hang: release, Status: http.StatusInternalServerError}
				}
				return receiver.Fault{}
			})
			r.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, send_after, send_before)
				SELECT key, 'email', $1::text::json, now() + since::interval, now() + until::interval
				FROM (VALUES ('open', '-1 min', '5 min'), ('early', '5 min', '1 h'), ('late', '-1 h', '-1 min')) v (key, since, until)`,
				apptest.EmailPayload)
			r.Enqueue("retried", apptest.CRM, "1")
			d := r.Start()

			r.Until("a request is in flight", func() bool { return r.Receiver.Stats().InFlight > 0 })
			left := apptest.Value[time.Duration](r, `SELECT due_at - now() FROM outbox.queue WHERE destination = 'crm'`)
			if left <= 0 || left > r.Settings(apptest.CRM).Timeout+r.Config.LeaseMargin {
				t.Errorf("the lease has %v left", left)
			}
			close(release)
			r.Await("retried", dedupe.StateSent)
			r.Await("open", dedupe.StateSent)
			r.Await("late", dedupe.StateCancelled)
			r.Until("the log warns", func() bool { return strings.Contains(d.Log(), "off the database's") })
			d.Stop()
			if mails, hooks := r.Resend.Calls(fakeresend.OpSend), r.Receiver.Stats().Requests; mails != 1 || hooks != 2 {
				t.Errorf("%d email requests and %d webhook requests", mails, hooks)
			}

			warnings, err := ops.Warnings(t.Context(), r.Store, func() time.Time { return time.Now().Add(skew) })
			if err != nil || strings.Contains(strings.Join(warnings, "\n"), "clock") {
				t.Errorf("a clock that agrees gives %q, %v", warnings, err)
			}
		})
	}
}

func TestClaimAndAttemptSurviveACrashWithSynchronousCommitOff(t *testing.T) {
	t.Parallel()
	// Nothing but a commit that asks for it writes the log during this test.
	server := privateServer(t, map[string]string{"synchronous_commit": "off", "wal_writer_delay": "10s", "bgwriter_lru_maxpages": "0"})
	r := apptest.New(t, apptest.Options{DatabaseURL: server.URL()})
	r.Exec(`CHECKPOINT`)
	arrived, release := make(chan struct{}, 10), make(chan struct{})
	defer close(release)
	r.Receiver.SetFaults(func(receiver.Call) receiver.Fault {
		arrived <- struct{}{}
		return receiver.Fault{Hang: release}
	})
	r.Resend.SetFaults(func(fakeresend.Call) fakeresend.Fault {
		arrived <- struct{}{}
		return fakeresend.Fault{Until: release}
	})
	r.Start()

	for i, destination := range []string{apptest.CRM, apptest.Email} {
		r.Enqueue(destination, destination, apptest.EmailPayload)
		r.Until("the request arrives", func() bool { return len(arrived) > i })
		const leaseSQL = `SELECT coalesce(min((lease_id, attempts, started_at)::text), 'no row') FROM outbox.queue WHERE destination = $1`
		before := apptest.Value[string](r, leaseSQL, destination)
		r.Must(server.Crash())
		r.Must(server.Restart(t.Context()))
		reconnect(r, server)
		if after := apptest.Value[string](r, leaseSQL, destination); after != before {
			t.Fatalf("the lease for %s was %s, and after the crash is %s", destination, before, after)
		}
	}
}
