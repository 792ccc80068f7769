//go:build release

package release

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// command prepares a run of the version, with none of the developer's settings.
func (v version) command(ctx context.Context, env []string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, v.binary, args...)
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "DISPATCHER_LISTEN=127.0.0.1:0"}, env...)
	return cmd
}

// result is how a command ended.
type result struct {
	code           int
	stdout, stderr string
}

func (v version) run(t *testing.T, env []string, args ...string) result {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := v.command(ctx, env, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil || !cmd.ProcessState.Exited() {
		t.Fatalf("%s %q: %v\n%s", v.name, args, err, &stderr)
	}
	return result{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// env points a version at the site. Each version reaches the same providers by
// an address of its own, which shows who sent a request.
func (s *site) env(v version, as role) []string {
	s.t.Helper()
	if s.configs[v] == "" {
		s.configs[v] = filepath.Join(s.dir, v.name+".yaml")
		config := strings.ReplaceAll(current.read(s.t, "test/release/testdata/site.yaml"), "PROVIDERS", s.serve(s.t, v.name))
		must(s.t, os.WriteFile(s.configs[v], []byte(config), 0o600))
	}
	return []string{
		"DISPATCHER_CONFIG=" + s.configs[v], "DATABASE_URL=" + as.url, "WEBHOOK_SECRET=" + webhookSecret, "ADMIN_TOKEN=" + adminToken,
	}
}

// ok runs a command that must succeed.
func (s *site) ok(v version, as role, args ...string) {
	s.t.Helper()
	if r := v.run(s.t, s.env(v, as), args...); r.code != 0 {
		s.t.Fatalf("%s %q exited %d:\n%s%s", v.name, args, r.code, r.stdout, r.stderr)
	}
}

// daemon is a running "dispatcher run".
type daemon struct {
	t       *testing.T
	name    string
	cmd     *exec.Cmd
	logFile string
	address string
}

var (
	listening = regexp.MustCompile(`listen=(\S+)\s`)
	sqlState  = regexp.MustCompile(`SQLSTATE (\w{5})`)
	// A migration's locks can cause these: a lock timeout, a cancelled statement and a deadlock.
	passingErrors = []string{"55P03", "57014", "40P01"}
)

// start runs a daemon under the dispatcher role, and returns once it listens.
func (s *site) start(v version) *daemon {
	s.t.Helper()
	log, err := os.CreateTemp(s.dir, "*.log")
	must(s.t, err)
	defer log.Close()
	d := &daemon{t: s.t, name: v.name, cmd: v.command(s.t.Context(), s.env(v, s.dispatcher), "run"), logFile: log.Name()}
	d.cmd.Stdout, d.cmd.Stderr = log, log
	must(s.t, d.cmd.Start())
	s.t.Cleanup(func() {
		if d.cmd.ProcessState == nil { // The test ended early, and its context has killed the daemon.
			_ = d.cmd.Wait()
			s.t.Log(d)
		}
	})
	var match []string
	if !eventually(func() bool { match = listening.FindStringSubmatch(d.log()); return match != nil }) {
		s.t.Fatalf("the %s daemon did not start", v.name)
	}
	d.address = match[1]
	return d
}

func (d *daemon) log() string {
	content, err := os.ReadFile(d.logFile)
	must(d.t, err)
	return string(content)
}

func (d *daemon) String() string { return fmt.Sprintf("the %s daemon logged:\n%s", d.name, d.log()) }

// stop also reads the log for SQL errors. A daemon survives a missing right or
// function in its periodic work, so nothing else would show one.
func (d *daemon) stop() {
	d.t.Helper()
	must(d.t, d.cmd.Process.Signal(syscall.SIGTERM))
	if err := d.cmd.Wait(); err != nil {
		d.t.Fatalf("%v; %s", err, d)
	}
	for _, match := range sqlState.FindAllStringSubmatch(d.log(), -1) {
		if !slices.Contains(passingErrors, match[1]) {
			d.t.Fatalf("a statement failed with %s; %s", match[0], d)
		}
	}
}
