package jobs

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// order is what a runner tells its guard. Each replaces the last.
type order struct {
	// Group is the process group to kill, or 0.
	Group int
	// Within is how long the group may live without another order, or 0 for no limit.
	Within time.Duration
	// Litter names temporary files.
	Litter []string
}

// Guard runs in a second process, so that the command is stopped even if the
// runner is killed or frozen. It kills the command's group when the lease runs out
// or the runner's pipe closes, and then removes the temporary files.
func Guard(from io.Reader) {
	orders := make(chan order)
	go func() {
		defer close(orders)
		for decoder := json.NewDecoder(from); ; {
			var o order
			if decoder.Decode(&o) != nil {
				return
			}
			orders <- o
		}
	}()
	var last order
	var expired <-chan time.Time
	for open := true; open; {
		var next order
		select {
		case <-expired:
			open = false
		case next, open = <-orders:
		}
		if open {
			if last, expired = next, nil; last.Within > 0 {
				expired = time.After(last.Within)
			}
		}
	}
	if last.Group > 1 {
		_ = syscall.Kill(-last.Group, syscall.SIGKILL)
	}
	for _, name := range last.Litter {
		_ = os.Remove(name)
	}
}

// guard is the runner's end of a Guard.
type guard struct {
	cmd    *exec.Cmd
	pipe   io.WriteCloser
	litter []string
}

func startGuard(argv, litter []string) (*guard, error) {
	g := &guard{cmd: exec.Command(argv[0], argv[1:]...), litter: litter} //nolint:noctx // It must outlive the runner.
	// Its own session, so that a signal to the runner's group spares it.
	g.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	var err error
	if g.pipe, err = g.cmd.StdinPipe(); err == nil {
		err = g.cmd.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("starting the process that guards the command: %w", err)
	}
	g.watch(0, time.Time{})
	return g, nil
}

// watch has a group killed at a deadline, which is zero for none.
func (g *guard) watch(group int, deadline time.Time) {
	o := order{Group: group, Litter: g.litter}
	if !deadline.IsZero() {
		o.Within = max(time.Until(deadline), 1)
	}
	// Without its guard, a runner that lives still stops the command itself.
	_ = json.NewEncoder(g.pipe).Encode(o)
}

func (g *guard) dismiss() {
	_ = g.pipe.Close()
	_ = g.cmd.Wait()
}
