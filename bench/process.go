package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/outbox-dispatcher/dispatcher/bench/internal/usage"
	"github.com/outbox-dispatcher/dispatcher/internal/duration"
)

// patience is how long a run may make no progress before it fails.
const patience = time.Minute

// process is a running contender.
type process struct {
	cmd    *exec.Cmd
	output bytes.Buffer
	exited chan struct{}
	err    error // set before exited is closed
}

// fleet is the processes of one run.
type fleet []*process

// launch starts count processes on a job. They get a fresh environment, so
// that no real credential or proxy reaches them.
func (l *lab) launch(ctx context.Context, c contender, j job, count int) (fleet, error) {
	binary, err := l.binary(ctx, c)
	if err != nil {
		return nil, err
	}
	arguments, err := c.arguments(l, j)
	if err != nil {
		return nil, err
	}
	env := []string{"DATABASE_URL=" + j.databaseURL, "WEBHOOK_URL=" + j.to.url, "WEBHOOK_SECRET=" + j.to.secret}
	for _, name := range []string{"GOGC", "GOMEMLIMIT", "GOMAXPROCS", "GODEBUG"} {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	var f fleet
	for range count {
		p := &process{cmd: exec.CommandContext(ctx, binary, arguments...), exited: make(chan struct{})}
		p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr = env, &p.output, &p.output
		if err := p.cmd.Start(); err != nil {
			f.kill()
			return nil, err
		}
		go func() {
			p.err = p.cmd.Wait()
			close(p.exited)
		}()
		f = append(f, p)
	}
	return f, nil
}

func (f fleet) kill() {
	for _, p := range f {
		_ = p.cmd.Process.Kill() // fails only if it has exited already
		<-p.exited
	}
}

// stop asks for an orderly shutdown, and fails if there is none.
func (f fleet) stop() error {
	for _, p := range f {
		if err := p.cmd.Process.Signal(syscall.SIGTERM); err != nil {
			return f.explain(err)
		}
		select {
		case <-p.exited:
		case <-time.After(patience):
			return f.explain(errors.New("it did not shut down"))
		}
		if p.err != nil {
			return f.explain(p.err)
		}
	}
	return nil
}

// explain ends the processes and adds their last words to err.
func (f fleet) explain(err error) error {
	const tail = 2000
	f.kill()
	for _, p := range f {
		err = fmt.Errorf("%w\n%s", err, p.output.Bytes()[max(0, p.output.Len()-tail):])
	}
	return err
}

// await polls until nothing remains. It fails if a process ends or the number stalls.
func (f fleet) await(ctx context.Context, what string, remaining func() (int, error)) error {
	last, changed := 0, time.Now()
	for {
		left, err := remaining()
		switch {
		case err != nil:
			return f.explain(err)
		case left <= 0:
			return nil
		case left != last:
			last, changed = left, time.Now()
		case time.Since(changed) > patience:
			return f.explain(fmt.Errorf("%s stalled for %s with %d to go", what, patience, left))
		}
		if !duration.Sleep(ctx, 5*time.Millisecond) {
			return ctx.Err()
		}
		for _, p := range f {
			select {
			case <-p.exited:
				return f.explain(fmt.Errorf("it ended early: %s", p.cmd.ProcessState))
			default:
			}
		}
	}
}

// cost is the CPU seconds of all the processes, and the peak megabytes of the largest.
func (f fleet) cost() (cpu, peak float64, _ error) {
	for _, p := range f {
		seconds, cpuErr := usage.CPU(p.cmd.Process.Pid)
		_, megabytes, memoryErr := usage.Memory(p.cmd.Process.Pid)
		if err := errors.Join(cpuErr, memoryErr); err != nil {
			return 0, 0, f.explain(err)
		}
		cpu, peak = cpu+seconds, max(peak, megabytes)
	}
	return cpu, peak, nil
}
