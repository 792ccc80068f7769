//go:build unix

package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/duration"
)

// daemon keeps one dispatcher process running, as a service manager would.
type daemon struct {
	binary, config string
	// logs is the start of the name of each life's log.
	logs string

	mu      sync.Mutex
	process *os.Process // nil between lives
	killed  bool
}

func (d *daemon) command(ctx context.Context, name string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, d.binary, name, "--config", d.config)
	// No real key, database or proxy of the caller's reaches the process.
	cmd.Env = []string{}
	return cmd
}

// supervise returns an error if a process that had started ends by itself.
func (d *daemon) supervise(ctx context.Context) error {
	for life := 1; ctx.Err() == nil; life++ {
		if err := d.live(ctx, fmt.Sprintf("%s.%03d.log", d.logs, life)); err != nil && ctx.Err() == nil {
			return err
		}
		duration.Sleep(ctx, 300*time.Millisecond)
	}
	return nil
}

func (d *daemon) live(ctx context.Context, logPath string) error {
	log, err := os.Create(logPath)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := d.command(ctx, "run")
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	d.mu.Lock()
	d.process, d.killed = cmd.Process, false
	d.mu.Unlock()

	_ = cmd.Wait() // ProcessState has the outcome.
	d.mu.Lock()
	defer d.mu.Unlock()
	d.process = nil
	if d.killed {
		return nil
	}
	text, err := os.ReadFile(logPath)
	if err != nil {
		return err
	}
	// Exit 1 before the start is the answer to a database that is down.
	if cmd.ProcessState.ExitCode() == 1 && !bytes.Contains(text, []byte("msg=started")) {
		return nil
	}
	return fmt.Errorf("a dispatcher ended by itself (%s); see %s", cmd.ProcessState, logPath)
}

// signal waits for a live process to take the signal, and returns it.
func (d *daemon) signal(ctx context.Context, signal syscall.Signal) (*os.Process, error) {
	for ; ctx.Err() == nil; duration.Sleep(ctx, 20*time.Millisecond) {
		d.mu.Lock()
		process := d.process
		taken := process != nil && !d.killed && process.Signal(signal) == nil
		d.killed = d.killed || (taken && signal == syscall.SIGKILL)
		d.mu.Unlock()
		if taken {
			return process, nil
		}
	}
	return nil, ctx.Err()
}

func (d *daemon) freeze(ctx context.Context, length time.Duration) error {
	process, err := d.signal(ctx, syscall.SIGSTOP)
	if err != nil {
		return err
	}
	duration.Sleep(ctx, length)
	_ = process.Signal(syscall.SIGCONT) // It may have been exiting when it was stopped.
	// Two freezes in a row would act as one that outlasts the key.
	duration.Sleep(ctx, 500*time.Millisecond)
	return nil
}
