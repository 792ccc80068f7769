package main

import (
	"strings"
	"testing"
)

func TestRunningAPeriodEarlyIsWarnedOf(t *testing.T) {
	s := newRunnerSite(t)
	s.configure("jobs:\n  export: {schedule: '0 2 * * *'}\n")
	if r := s.ok("job", "run", "export", "--period", "2025-03-02", "--", "true"); strings.Contains(r.Stderr, "has not come") {
		t.Fatal(r)
	}
	s.ok("job", "run", "export", "--period", "2125-03-02", "--", "true").expect(0, "WARN", "has not come")
	s.expectLedger("2025-03-02 done 1, 2125-03-02 done 1")
}

func TestStoppingWhatACommandLeftBehindIsWarnedOf(t *testing.T) {
	s := newRunnerSite(t)
	if r := s.ok("job", "run", "export", "--period", "a", "--", "sh", "-c", "true & wait"); strings.Contains(r.Stderr, "left behind") {
		t.Fatal(r)
	}
	s.ok("job", "run", "export", "--period", "b", "--", "sh", "-c", "sleep 600 &").expect(0, "WARN", "left behind")
	s.expectLedger("a done 1, b done 1")
}
