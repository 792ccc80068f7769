//go:build unix

package localpg

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

// childVariable makes the test binary a small program that owns a server.
const childVariable = "LOCALPG_TEST_CHILD"

func TestMain(m *testing.M) {
	if os.Getenv(childVariable) == "" {
		os.Exit(m.Run())
	}
	if err := ownServer(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// ownServer starts a server, and after an interrupt uses it once more and stops it.
func ownServer() error {
	ctx := context.Background()
	interrupted, stop := signal.NotifyContext(ctx, os.Interrupt)
	defer stop()
	server, err := Start(ctx, Options{})
	if err != nil {
		return err
	}
	fmt.Println(server.URL(), server.sandbox.dir)
	<-interrupted.Done()
	_, err = server.query(ctx, "SELECT")
	return errors.Join(err, server.Stop())
}

func startChild(t *testing.T, env ...string) (child *exec.Cmd, url, dir string) {
	t.Helper()
	child = exec.CommandContext(t.Context(), os.Args[0])
	child.Env = append(append(os.Environ(), childVariable+"=1"), env...)
	child.SysProcAttr = processAttributes(0, nil)
	child.Stderr = os.Stderr
	stdout, err := child.StdoutPipe()
	if err == nil {
		err = child.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	line, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		t.Fatalf("the child started no server: %v", err)
	}
	url, dir, _ = strings.Cut(strings.TrimSpace(line), " ")
	return child, url, dir
}

func mustStart(t *testing.T, options Options) *Server {
	t.Helper()
	server, err := Start(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	stopAtEnd(t, server)
	return server
}

func stopAtEnd(t *testing.T, server *Server) {
	t.Cleanup(func() {
		if err := server.Stop(); err != nil {
			t.Error(err)
		}
	})
}

func run(t *testing.T, url, sql string) error {
	conn, err := pgx.Connect(t.Context(), url)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(t.Context()) }()
	_, err = conn.Exec(t.Context(), sql)
	return err
}

func mustRun(t *testing.T, url, sql string) {
	t.Helper()
	if err := run(t, url, sql); err != nil {
		t.Fatal(err)
	}
}

func wantAnswer(t *testing.T, server *Server, sql, want string) {
	t.Helper()
	if got, err := server.query(t.Context(), sql); err != nil || got != want {
		t.Errorf("%s = %q, %v; want %q", sql, got, err, want)
	}
}

func wantGone(t *testing.T, url, dir string) {
	t.Helper()
	if _, err := os.Stat(dir); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("%s is still there (%v)", dir, err)
	}
	if run(t, url, "SELECT") == nil {
		t.Error("the server still answers")
	}
}

func TestServerIsPrivateAndStopLeavesNothing(t *testing.T) {
	t.Parallel()
	server := mustStart(t, Options{Durable: true, Settings: map[string]string{"max_connections": "17", "listen_addresses": "localhost"}})
	mustRun(t, server.URL(), "SELECT")
	for name, want := range map[string]string{
		"listen_addresses": "127.0.0.1", "unix_socket_directories": "", "server_encoding": "UTF8",
		"fsync": "on", "max_connections": "17",
	} {
		wantAnswer(t, server, "SHOW "+name, want)
	}
	if run(t, strings.Replace(server.URL(), server.password, "wrong", 1), "SELECT") == nil {
		t.Error("a wrong password was accepted")
	}
	if err := server.Stop(); err != nil {
		t.Fatal(err)
	}
	wantGone(t, server.URL(), server.sandbox.dir)
}

func TestServerEndsWithAKilledParent(t *testing.T) {
	t.Parallel()
	child, url, dir := startChild(t)
	mustRun(t, url, "SELECT")
	if err := child.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	_ = child.Wait()

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_ = waitUntil(ctx, func() (bool, error) {
		_, err := os.Stat(dir)
		return err != nil, nil
	})
	wantGone(t, url, dir)
}

func TestCtrlCLeavesTheServerToItsParentInAnyEnvironment(t *testing.T) {
	t.Parallel()
	private := t.TempDir()
	if err := os.Chmod(private, 0o700); err != nil {
		t.Fatal(err)
	}
	child, url, dir := startChild(t, "TMPDIR="+private, "PGDATA="+private, "PGSERVICE=absent", "PGOPTIONS=-c absent=1")
	// A terminal signals the whole process group.
	if err := syscall.Kill(-child.Process.Pid, syscall.SIGINT); err != nil {
		t.Fatal(err)
	}
	if err := child.Wait(); err != nil {
		t.Errorf("the parent could not use the server after Ctrl-C: %v", err)
	}
	wantGone(t, url, dir)
	if left, err := os.ReadDir(private); err != nil || len(left) > 0 {
		t.Errorf("TMPDIR holds %v (%v)", left, err)
	}
}

func TestBadSettingIsNamed(t *testing.T) {
	t.Parallel()
	_, err := Start(t.Context(), Options{Settings: map[string]string{"no_such_setting": "1"}})
	if err == nil || !strings.Contains(err.Error(), "no_such_setting") {
		t.Fatalf("Start = %v, want an error that names the setting", err)
	}
}

func TestCommitsSurviveACrashAndAFailover(t *testing.T) {
	t.Parallel()
	primary := mustStart(t, Options{})
	mustRun(t, primary.URL(), "CREATE TABLE kept AS SELECT 1 AS n; CREATE UNLOGGED TABLE lost AS SELECT 1 AS n")
	if err := primary.Crash(); err != nil {
		t.Fatal(err)
	}
	if run(t, primary.URL(), "SELECT") == nil {
		t.Fatal("the crashed server answers")
	}
	if err := primary.Restart(t.Context()); err != nil {
		t.Fatal(err)
	}
	// Only crash recovery empties an unlogged table.
	wantAnswer(t, primary, "SELECT count(*) FROM lost", "0")

	standby, err := primary.StartStandby(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	stopAtEnd(t, standby)
	wantAnswer(t, standby, "SHOW transaction_read_only", "on")
	mustRun(t, primary.URL(), "INSERT INTO kept VALUES (2)")
	if err := errors.Join(primary.Crash(), standby.Promote(t.Context())); err != nil {
		t.Fatal(err)
	}
	mustRun(t, standby.URL(), "INSERT INTO kept VALUES (3)")
	wantAnswer(t, standby, "SELECT array_agg(n ORDER BY n) FROM kept", "{1,2,3}")
}
