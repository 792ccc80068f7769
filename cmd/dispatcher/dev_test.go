package main

import (
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/config"
)

const (
	devReady    = `Ready\. Ctrl-C`
	devDatabase = `Database: +(\S+)\n`
	devMetrics  = `Metrics: +(\S+)\n`
)

// tripwire returns the address of a server that fails the test if anything connects to it.
func tripwire(t *testing.T) string {
	var connections atomic.Int32
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Config.ConnState = func(net.Conn, http.ConnState) { connections.Add(1) }
	server.Start()
	t.Cleanup(func() {
		if server.Close(); connections.Load() > 0 {
			t.Error("something connected to an address that it must leave alone")
		}
	})
	return server.Listener.Addr().String()
}

func TestDevWorksAloneAndLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	// If this fails, the default address is taken already, which serves as well.
	if taken, err := new(net.ListenConfig).Listen(t.Context(), "tcp", config.Default().Listen); err == nil {
		defer taken.Close()
	}
	user, elsewhere := newShell(t), tripwire(t)
	dev := newShell(t, "DISPATCHER_LISTEN=", "DISPATCHER_CONFIG=missing.yaml", "DATABASE_URL=postgres://"+elsewhere+"/real",
		"STRIPE_SECRET_KEY="+apptest.StripeKey, "RESEND_API_KEY="+apptest.ResendKey, "HTTP_PROXY=http://"+elsewhere,
		"PGSERVICE=missing", "PGOPTIONS=-c default_transaction_read_only=on").start("dev")
	dev.await(devReady)
	dev.await(`sample/charge: .*reply is lost on purpose`)
	dev.await(`1 email, 1 webhook, and 1 charge from 2 requests`)
	url := dev.await(devDatabase)
	if status, page := (&apptest.Rig{T: t}).Get(dev.await(devMetrics)); !strings.Contains(page, `{destination="billing",outcome="sent"} 1`) {
		t.Errorf("the metrics gave %d:\n%s", status, page)
	}

	suggestion := dev.await(`(?ms)^(?:psql|'[^'\n]*/psql') .*^SQL$`)
	user.spawn("sh", "-c", suggestion).wait().expect(0, "INSERT 0 1")
	dev.await(`hello/1: accepted "It works"`)
	user.spawn("sh", "-c", suggestion).wait().expect(0, "INSERT 0 0")

	user.psql(url, `SELECT outbox.enqueue('bad', 'billing', '{"amount": 19.99}')`)
	dev.await(`level=WARN.*bad.*amount`)
	user.psql(url, `SELECT outbox.enqueue('bulk/' || i, 'crm', '{}') FROM generate_series(1, 500) i`)
	dev.await(`\.\.\. and \d+ more`)

	data := user.psql(url, "SHOW data_directory")
	pid, err := strconv.Atoi(user.psql(url, `SELECT split_part(pg_read_file('postmaster.pid'), E'\n', 1)`))
	if err != nil {
		t.Fatal(err)
	}
	end := dev.signal(syscall.SIGINT).wait().expect(0, "The database is deleted")
	if strings.Contains(end.Stderr, "fsync") || strings.Count(end.Stdout, "hello/1: ") != 1 {
		t.Errorf("wanted one email and no fsync warning: %s", end)
	}
	if _, err := os.Stat(filepath.Dir(data)); !os.IsNotExist(err) {
		t.Errorf("%s is still there: %v", data, err)
	}
	if syscall.Kill(pid, 0) == nil {
		t.Error("PostgreSQL still runs")
	}
	if files, err := os.ReadDir(dev.cmd.Dir); err != nil || len(files) > 0 {
		t.Errorf("the working folder holds %v: %v", files, err)
	}
}

func TestDevDoesNotMoveFromAChosenAddress(t *testing.T) {
	t.Parallel()
	taken := tripwire(t)
	newShell(t, "DISPATCHER_LISTEN="+taken).run("dev").expect(1, taken, "DISPATCHER_LISTEN")
}

func TestDevSaysWhenItHasNoPostgreSQL(t *testing.T) {
	t.Parallel()
	newShell(t, "DISPATCHER_PG_BIN="+t.TempDir()).run("dev").expect(1, "DISPATCHER_PG_BIN must name the bin folder")
}
