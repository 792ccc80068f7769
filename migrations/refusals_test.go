package migrations

import (
	"fmt"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
)

func TestOnlyDifferentSubjectsMakeARunAndOnlyATriedProbeEndsIt(t *testing.T) {
	t.Parallel()
	admin := connect(t, pgtest.Database(t))
	mustApply(t, admin.Config(), "outbox", Latest())
	first := connectAs(t, grantAsFirstRelease(t, admin, "outbox")[Dispatcher])
	execute(t, admin, "INSERT INTO outbox.lanes (destination, type) VALUES ('billing', 'stripe')")

	refusal := func(kind, subject, more string) string {
		return fmt.Sprintf(`"accepted": false, "refusals": [{"kind": %q, "subject": %q, "trips_at": 2, "hold_for": 1 %s}]`, kind, subject, more)
	}
	const passed = `"probe": "passed", `
	for _, step := range []struct {
		name, report string
		older, held  bool
	}{
		{name: "one refusal", report: refusal("x", "ana", "")},
		{name: "the same subject", report: refusal("x", "ana", "")},
		{name: "another kind", report: refusal("y", "bo", "")},
		{name: "an accepted request", report: `"accepted": true, "succeeded": true`},
		{name: "a new run", report: refusal("x", "bo", "")},
		{name: "a look that succeeds", report: `"accepted": false, "succeeded": true`},
		{name: "a second subject", report: refusal("x", "cy", ""), held: true},
		{name: "a probe that only looked", report: passed + `"accepted": false, "succeeded": true`, held: true},
		{name: "a probe that was rejected", report: passed + refusal("y", "di", `, "probe": true`), held: true},
		{name: "a probe declined alike", report: passed + refusal("x", "di", `, "probe": true, "declined": true`), held: true},
		{name: "a probe declined otherwise", report: passed + refusal("z", "di", `, "probe": true, "declined": true`)},
		{name: "the run again", report: refusal("z", "ed", ""), held: true},
		{name: "a probe of the first release", report: passed + `"succeeded": true`, older: true},
	} {
		conn := admin
		if step.older {
			conn = first
		}
		execute(t, conn, `SELECT outbox.record('{}', '{}', '{}', '{}', '{}', '{}', '[]', '[{"destination": "billing", `+step.report+`}]')`)
		if held := query[bool](t, admin, "SELECT held_since IS NOT NULL FROM outbox.lanes"); held != step.held {
			t.Fatalf("after %s, held is %v", step.name, held)
		}
	}
}
