package usage

import (
	"os"
	"os/exec"
	"testing"
)

func TestAChildsTimeCountsWhileItLivesAndAfterItEnds(t *testing.T) {
	must := func(seconds float64, err error) float64 {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return seconds
	}
	children := func() float64 { return must(FamilyCPU(os.Getpid())) - must(CPU(os.Getpid())) }
	before := children()

	child := exec.CommandContext(t.Context(), "sh", "-c", `while :; do :; done`)
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	// An ended child's time is rounded down to ticks, so it must use well over two of them.
	const work = 0.1
	for used := 0.0; used < work; {
		used = must(CPU(child.Process.Pid))
	}
	if got := children() - before; got < work/2 {
		t.Errorf("a living child used %g s, and %g s were counted", work, got)
	}
	_ = child.Process.Kill()
	_ = child.Wait()
	want := (child.ProcessState.UserTime() + child.ProcessState.SystemTime()).Seconds()
	if got := children() - before; got < want-work/2 || got > want+work/2 {
		t.Errorf("an ended child used %g s, and %g s were counted", want, got)
	}
}
