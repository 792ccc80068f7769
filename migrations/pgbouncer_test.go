//go:build pgbouncer

package migrations

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
)

func TestPgBouncerInTransactionModeCarriesConcurrentMigrations(t *testing.T) {
	t.Parallel()
	direct := connect(t, pgtest.Database(t))
	pooled := startPgBouncer(t, direct.Config())

	var total atomic.Int64
	var group sync.WaitGroup
	for range 10 {
		group.Go(func() {
			applied, err := Up(t.Context(), pooled, "outbox")
			if err != nil {
				t.Error(err)
			}
			total.Add(int64(applied))
		})
	}
	group.Wait()

	if total.Load() != Latest() {
		t.Errorf("the calls applied %d migrations together, want %d", total.Load(), Latest())
	}
	if describe(t, direct, "outbox") != reference(t) {
		t.Error("the schema differs from that of a direct run")
	}
	if query[bool](t, direct, `
		SELECT EXISTS (SELECT FROM pg_locks JOIN pg_database d ON d.oid = database
		               WHERE locktype = 'advisory' AND datname = current_database())`) {
		t.Error("a pooled connection still holds a lock")
	}
}

// startPgBouncer pools two server connections, so that clients must share them.
func startPgBouncer(t *testing.T, target *pgx.ConnConfig) *pgx.ConnConfig {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	port := listener.Addr().(*net.TCPAddr).Port
	_ = listener.Close()

	settings := fmt.Sprintf(`[databases]
pooled = host=%s port=%d dbname=%s user=%s password='%s'
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 2
`, target.Host, target.Port, target.Database, target.User, target.Password, port)
	if os.Geteuid() == 0 {
		settings += "user = nobody\n"
	}
	path := filepath.Join(t.TempDir(), "pgbouncer.ini")
	if err := os.WriteFile(path, []byte(settings), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), "pgbouncer", path)
	if err := cmd.Start(); err != nil {
		t.Fatalf("this test needs pgbouncer on PATH: %v", err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })

	pooled := parse(t, fmt.Sprintf("postgres://anyone@127.0.0.1:%d/pooled?sslmode=disable", port))
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		conn, err := pgx.ConnectConfig(t.Context(), pooled)
		if err == nil {
			_ = conn.Close(t.Context())
			return pooled
		}
		if time.Now().After(deadline) {
			t.Fatalf("pgbouncer did not start: %v", err)
		}
	}
}
