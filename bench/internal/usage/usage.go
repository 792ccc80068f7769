// Package usage reads what processes cost from Linux.
package usage

import (
	"fmt"
	"os"
	"runtime"

	"github.com/prometheus/procfs"
)

// Parent is the process that started pid.
func Parent(pid int) (int, error) {
	s, err := stat(pid)
	return s.PPID, err
}

func stat(pid int) (procfs.ProcStat, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return procfs.ProcStat{}, err
	}
	return process.Stat()
}

// Memory is a process's resident megabytes, now and at their peak. The peak in
// a child's rusage would not do: it starts at its parent's.
func Memory(pid int) (now, peak float64, err error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0, 0, err
	}
	status, err := process.NewStatus()
	return float64(status.VmRSS) / 1e6, float64(status.VmHWM) / 1e6, err
}

// Hardware describes this machine in a line.
func Hardware() (string, error) {
	fs, err := procfs.NewDefaultFS()
	if err != nil {
		return "", fmt.Errorf("the benchmark needs Linux's /proc: %w", err)
	}
	memory, err := fs.Meminfo()
	if err != nil {
		return "", err
	}
	if memory.MemTotalBytes == nil {
		return "", fmt.Errorf("MemTotal in /proc/meminfo: %w", os.ErrNotExist)
	}
	model := runtime.GOARCH
	if cpus, err := fs.CPUInfo(); err == nil && len(cpus) > 0 && cpus[0].ModelName != "" {
		model = cpus[0].ModelName
	}
	return fmt.Sprintf("%d cores (%s), %.0f GiB", runtime.NumCPU(), model, float64(*memory.MemTotalBytes)/(1<<30)), nil
}
