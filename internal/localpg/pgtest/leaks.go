package pgtest

import (
	"fmt"
	"os"
	"testing"

	"go.uber.org/goleak"
)

// MainWithoutLeaks is Main, but also fails if a goroutine outlives the tests.
func MainWithoutLeaks(m *testing.M) int {
	// A failed test may stop before its clean-up, and those leaks would hide the failure.
	if code := Main(m); code != 0 {
		return code
	}
	if err := goleak.Find(); err != nil {
		fmt.Fprintln(os.Stderr, "pgtest:", err)
		return 1
	}
	return 0
}
