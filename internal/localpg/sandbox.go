package localpg

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
)

// janitorScript cleans up, whether we ask for it or are killed: either closes
// its standard input. It then quits the rest of its process group, waits for
// the last holder of the pipe on descriptor 3 to exit, and deletes the folder.
const janitorScript = `
trap '' HUP INT QUIT TERM
read -r _
kill -s QUIT 0
kill -s CONT 0
read -r _ <&3
rm -rf -- "$1"
`

// sandbox is a temporary folder and a process group that both end with this
// process. Being a group of its own, it does not hear the terminal's Ctrl-C,
// so the database outlives the orderly shutdown of its clients.
type sandbox struct {
	dir     string
	account *account // nil unless we are root
	janitor *exec.Cmd
	running *os.File // inherited by every process started here
	close   func() error
}

// account is the user that PostgreSQL runs as, since it refuses to run as root.
type account struct{ uid, gid uint32 }

func newSandbox(ctx context.Context) (*sandbox, error) {
	account, err := unprivilegedAccount()
	if err != nil {
		return nil, err
	}
	// Root's TMPDIR is often closed to other users.
	var failures error
	for _, parent := range []string{os.TempDir(), "/tmp", "/var/tmp"} {
		box, err := newSandboxIn(ctx, parent, account)
		if err == nil || ctx.Err() != nil {
			return box, err
		}
		failures = errors.Join(failures, err)
	}
	return nil, fmt.Errorf("no usable temporary folder; set TMPDIR to one that all users can enter: %w", failures)
}

func newSandboxIn(ctx context.Context, parent string, account *account) (*sandbox, error) {
	parent, err := filepath.Abs(parent)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(parent, "dispatcher-pg-")
	if err != nil {
		return nil, err
	}
	box := &sandbox{dir: dir, account: account}
	if err := box.startJanitor(ctx); err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	if err := box.makeDataDir(ctx); err != nil {
		return nil, errors.Join(err, box.close())
	}
	return box, nil
}

func (b *sandbox) startJanitor(ctx context.Context) error {
	watched, running, err := os.Pipe()
	if err != nil {
		return err
	}
	defer func() { _ = watched.Close() }()

	b.running = running
	b.janitor = exec.CommandContext(context.WithoutCancel(ctx), "/bin/sh", "-c", janitorScript, "localpg", b.dir)
	b.janitor.Env = []string{"PATH=/usr/bin:/bin:" + os.Getenv("PATH")}
	b.janitor.ExtraFiles = []*os.File{watched}
	b.janitor.SysProcAttr = processAttributes(0, nil)
	lifeline, err := b.janitor.StdinPipe()
	if err == nil {
		err = b.janitor.Start()
	}
	if err != nil {
		return errors.Join(err, running.Close())
	}
	b.close = sync.OnceValue(func() error {
		if err := errors.Join(running.Close(), lifeline.Close(), b.janitor.Wait()); err != nil {
			return fmt.Errorf("remove %s: %w", b.dir, err)
		}
		return nil
	})
	return nil
}

func (b *sandbox) makeDataDir(ctx context.Context) error {
	if err := errors.Join(os.Chmod(b.dir, 0o711), os.Mkdir(b.dataDir(), 0o700), b.handOver(b.dataDir())); err != nil {
		return err
	}
	_, err := b.run(ctx, nil, "/bin/sh", "-c", `cd "$0"`, b.dataDir())
	return err
}

func (b *sandbox) dataDir() string { return filepath.Join(b.dir, "data") }

// handOver gives a file or a tree to the account that PostgreSQL runs as.
func (b *sandbox) handOver(root string) error {
	if b.account == nil {
		return nil
	}
	return filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return os.Lchown(path, int(b.account.uid), int(b.account.gid))
	})
}

// run runs a program to its end and returns what it printed.
func (b *sandbox) run(ctx context.Context, env []string, program string, args ...string) (string, error) {
	p, err := b.start(env, program, args...)
	if err != nil {
		return "", err
	}
	select {
	case <-ctx.Done():
		p.quit()
		return "", ctx.Err()
	case <-p.exited:
	}
	if p.err != nil {
		return "", fmt.Errorf("%s: %w: %s", program, p.err, p.output())
	}
	return p.output(), nil
}

// start starts a program with a fresh environment, so that neither the
// caller's PG* variables nor its secrets reach PostgreSQL.
func (b *sandbox) start(env []string, program string, args ...string) (*process, error) {
	log, err := os.CreateTemp(b.dir, filepath.Base(program)+"-*.log")
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()

	env = append([]string{"LC_ALL=C", "TZ=UTC"}, env...)
	for _, name := range []string{"PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"} {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	cmd := &exec.Cmd{
		Path:        program,
		Args:        append([]string{program}, args...),
		Env:         env,
		Dir:         b.dir,
		Stdout:      log,
		Stderr:      log,
		ExtraFiles:  []*os.File{b.running},
		SysProcAttr: processAttributes(b.janitor.Process.Pid, b.account),
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &process{cmd: cmd, logPath: log.Name(), exited: make(chan struct{})}
	go func() {
		p.err = cmd.Wait()
		close(p.exited)
	}()
	return p, nil
}

// process is a program started in a sandbox.
type process struct {
	cmd     *exec.Cmd
	logPath string
	exited  chan struct{}
	err     error // set before exited is closed
}

func (p *process) pid() int { return p.cmd.Process.Pid }

// quit sends what PostgreSQL calls an immediate shutdown, and waits. Unlike
// SIGKILL it releases the server's shared memory.
func (p *process) quit() {
	_ = p.cmd.Process.Signal(syscall.SIGQUIT) // fails only if it has exited already
	<-p.exited
}

func (p *process) output() string {
	content, err := os.ReadFile(p.logPath)
	if err != nil {
		return err.Error()
	}
	return strings.TrimSpace(string(content))
}
