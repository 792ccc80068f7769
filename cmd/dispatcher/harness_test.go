package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
)

var binDir string

func TestMain(m *testing.M) {
	var err error
	if binDir, err = os.MkdirTemp("", "dispatcher-bin-"); err != nil {
		panic(err)
	}
	code := pgtest.Main(m)
	_ = os.RemoveAll(binDir)
	os.Exit(code)
}

var build = sync.OnceValues(func() ([]byte, error) {
	return exec.CommandContext(context.Background(), "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", binDir, ".").CombinedOutput()
})

// otherBinary replaces the working tree's program, to show that a test fails on a release.
var otherBinary = os.Getenv("TEST_DISPATCHER_BINARY")

// binary is the path of the real program, built once for all tests.
func binary(t testing.TB) string {
	t.Helper()
	if otherBinary != "" {
		return otherBinary
	}
	if output, err := build(); err != nil {
		t.Fatalf("go build: %v\n%s", err, output)
	}
	return filepath.Join(binDir, "dispatcher")
}

// shell runs programs as a user would, with none of the test's own settings.
type shell struct {
	t testing.TB
	// Env holds NAME=value pairs, of which the last wins.
	Env        []string
	Dir, Stdin string
}

func newShell(t testing.TB, env ...string) *shell {
	s := &shell{t: t, Dir: t.TempDir(), Env: []string{"DISPATCHER_LISTEN=127.0.0.1:0"}}
	for _, name := range []string{"PATH", "HOME", "TMPDIR", "XDG_CACHE_HOME", "LD_LIBRARY_PATH", "DISPATCHER_PG_BIN"} {
		if value, ok := os.LookupEnv(name); ok {
			s.Env = append(s.Env, name+"="+value)
		}
	}
	s.Env = append(s.Env, env...)
	return s
}

// write saves a file in the shell's folder, and returns its path.
func (s *shell) write(name, content string) string {
	s.t.Helper()
	path := filepath.Join(s.Dir, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		s.t.Fatal(err)
	}
	return path
}

// start starts the dispatcher.
func (s *shell) start(args ...string) *process {
	s.t.Helper()
	return s.spawn(binary(s.t), args...)
}

// run runs the dispatcher to its end.
func (s *shell) run(args ...string) result {
	s.t.Helper()
	return s.start(args...).wait()
}

// ok is run for a command that must succeed.
func (s *shell) ok(args ...string) result {
	s.t.Helper()
	return s.run(args...).expect(0)
}

// psql runs SQL that must succeed, and returns its rows with no decoration.
func (s *shell) psql(url, sql string) string {
	s.t.Helper()
	return strings.TrimSpace(s.spawn(pgtest.Psql(s.t), "-XAt", "-v", "ON_ERROR_STOP=1", "-c", sql, url).wait().expect(0).Stdout)
}

// spawn starts any program, in a process group that the test's clean-up ends.
func (s *shell) spawn(program string, args ...string) *process {
	s.t.Helper()
	p := &process{t: s.t, cmd: exec.CommandContext(s.t.Context(), program, args...), exited: make(chan struct{})}
	p.cmd.Env, p.cmd.Dir = s.Env, s.Dir
	p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = strings.NewReader(s.Stdin), &p.stdout, &p.stderr
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	p.cmd.Cancel = func() error { return syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL) }
	p.cmd.WaitDelay = 5 * time.Second
	if err := p.cmd.Start(); err != nil {
		s.t.Fatal(err)
	}
	go func() {
		_ = p.cmd.Wait() // The exit code is in ProcessState.
		close(p.exited)
	}()
	s.t.Cleanup(func() {
		<-p.exited
		for _, secret := range []string{apptest.ResendKey, apptest.StripeKey, apptest.WebhookSecret} {
			if strings.Contains(p.output(), secret) {
				s.t.Errorf("%q printed the secret %s", p.cmd.Args, secret)
			}
		}
	})
	return p
}

type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *transcript) Write(b []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(b)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// process is a running program. The test fails if it prints one of the rig's secrets.
type process struct {
	// building is extra patience for a command that first compiles.
	building       time.Duration
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr transcript
	exited         chan struct{}
}

func (p *process) output() string { return p.stdout.String() + p.stderr.String() }

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// signal goes to the whole process group, as a terminal's does.
func (p *process) signal(signal syscall.Signal) *process {
	p.t.Helper()
	if err := syscall.Kill(-p.cmd.Process.Pid, signal); err != nil {
		p.t.Fatalf("signalling %q: %v\n%s", p.cmd.Args, err, p.output())
	}
	return p
}

// freeze returns once every thread has stopped. Some run on for a moment after the signal.
func (p *process) freeze() {
	p.t.Helper()
	p.signal(syscall.SIGSTOP)
	var status syscall.WaitStatus
	if _, err := syscall.Wait4(p.cmd.Process.Pid, &status, syscall.WUNTRACED, nil); err != nil || status.Exited() {
		p.t.Fatalf("%q did not stop: %v\n%s", p.cmd.Args, err, p.output())
	}
}

// await waits for output that matches, and returns the pattern's last group.
func (p *process) await(pattern string) string {
	p.t.Helper()
	wanted := regexp.MustCompile(pattern)
	for deadline := time.Now().Add(apptest.Patience + p.building); ; time.Sleep(10 * time.Millisecond) {
		hopeless := !p.running() || time.Now().After(deadline)
		if match := wanted.FindStringSubmatch(p.output()); match != nil {
			return match[len(match)-1]
		}
		if hopeless {
			p.t.Fatalf("%q never printed %s:\n%s", p.cmd.Args, pattern, p.output())
		}
	}
}

// url waits for "dispatcher run" to start, and returns where it serves HTTP.
func (p *process) url() string {
	p.t.Helper()
	return "http://" + p.await(`msg=started .*listen=(\S+)`)
}

func (p *process) wait() result {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(apptest.Patience + p.building):
		p.t.Fatalf("%q did not end:\n%s", p.cmd.Args, p.output())
	}
	return result{p.t, p.cmd.Args, p.stdout.String(), p.stderr.String(), p.cmd.ProcessState.ExitCode()}
}

// result is how a program ended. Code is -1 if a signal killed it.
type result struct {
	t              testing.TB
	args           []string
	Stdout, Stderr string
	Code           int
}

func (r result) String() string {
	return fmt.Sprintf("%q exited %d\nstdout:\n%s\nstderr:\n%s", r.args, r.Code, r.Stdout, r.Stderr)
}

// expect ends the test unless the exit code is right and each text was printed.
func (r result) expect(code int, texts ...string) result {
	r.t.Helper()
	if r.Code != code {
		r.t.Fatalf("wanted exit %d: %s", code, r)
	}
	for _, text := range texts {
		if !strings.Contains(r.Stdout+r.Stderr, text) {
			r.t.Fatalf("wanted %q: %s", text, r)
		}
	}
	return r
}

// decode reads the output of a command that was given --json.
func decode[T any](r result) (value T) {
	r.t.Helper()
	if err := json.Unmarshal([]byte(r.Stdout), &value); err != nil {
		r.t.Fatalf("%v: %s", err, r)
	}
	return value
}
