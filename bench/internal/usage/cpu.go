package usage

import (
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

const ticksPerSecond = 100

// CPU is the seconds that a process has used, without its children. It reads the
// scheduler's clock, in nanoseconds: /proc would round each process down by up to 20 ms.
func CPU(pid int) (float64, error) {
	// The number that clock_getcpuclockid(3) gives on Linux.
	const schedulerClock = 2
	var used unix.Timespec
	if err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &used); err != nil {
		return 0, fmt.Errorf("read the CPU time of process %d: %w", pid, err)
	}
	return time.Duration(used.Nano()).Seconds(), nil
}

// FamilyCPU is the seconds used by a process and its children, living or ended.
// Linux gives the sum for the ended ones to within 20 ms.
func FamilyCPU(pid int) (float64, error) {
	for range 100 {
		before, err := stat(pid)
		if err != nil {
			return 0, err
		}
		living, err := livingCPU(pid)
		if err != nil {
			return 0, err
		}
		after, err := stat(pid)
		if err != nil {
			return 0, err
		}
		// A child that ended meanwhile may have been counted or not, so count again.
		if ended := after.CUTime + after.CSTime; ended == before.CUTime+before.CSTime {
			return living + float64(ended)/ticksPerSecond, nil
		}
	}
	return 0, errors.New("processes end too often for their CPU time to be added up")
}

func livingCPU(pid int) (seconds float64, _ error) {
	all, err := procfs.AllProcs()
	if err != nil {
		return 0, err
	}
	if seconds, err = CPU(pid); err != nil {
		return 0, err
	}
	for _, process := range all {
		// A process that cannot be read has just ended.
		if s, err := process.Stat(); err == nil && s.PPID == pid {
			if used, err := CPU(s.PID); err == nil {
				seconds += used
			}
		}
	}
	return seconds, nil
}
