package main

import (
	"strings"
	"testing"
)

func TestCatchUpAfterTwoWeeksDownIsBoundedAndOldestFirst(t *testing.T) {
	s := newRunnerSite(t)
	s.configure("jobs:\n  export: {schedule: '0 2 * * *'}\n")
	catchUp := func(script string, flags ...string) result {
		args := append([]string{"job", "catch-up", "export", "--since", "2025-03-01T00:00:00Z"}, flags...)
		return s.run(append(args, "--", "sh", "-c", `echo "$DISPATCHER_PERIOD"; `+script)...)
	}
	s.ok("job", "catch-up", "export", "--", "false").expect(0, "Nothing to catch up")
	s.ok("job", "run", "export", "--period", "2025-03-02", "--", "true")

	listed := s.ok("job", "catch-up", "export", "--since", "2025-03-01T00:00:00Z", "--limit", "14", "--dry-run").expect(0, "2025-03-15", "More periods")
	if strings.Count(listed.Stdout, "missed") != 14 || strings.Contains(listed.Stdout, "2025-03-02") {
		t.Fatal(listed)
	}
	catchUp("exit 1", "--dry-run").expect(0)
	catchUp("", "--limit", "0").expect(2, "--limit")
	catchUp("", "--output", "one.csv").expect(2, "{period}")
	s.expectLedger("2025-03-02 done 1")

	if r := catchUp(`[ "$DISPATCHER_PERIOD" != 2025-03-03 ] || exit 7`).expect(7, "stopped at period 2025-03-03"); r.Stdout != "2025-03-01\n2025-03-03\n" {
		t.Fatal(r)
	}
	if r := catchUp("", "--limit", "2").expect(0, "More periods"); r.Stdout != "2025-03-03\n2025-03-04\n" {
		t.Fatal(r)
	}
	s.expectLedger("2025-03-01 done 1, 2025-03-02 done 1, 2025-03-03 done 2, 2025-03-04 done 1")
}
