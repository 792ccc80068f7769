package main

import (
	"strings"
	"testing"

	cron "github.com/netresearch/go-cron"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
)

func TestLastDayFirstSundayAndWholeHourSchedulesAreRunAndWatched(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.configure(`jobs:
  close: {schedule: "0 12 L * *"}
  sunday: {schedule: "0 9 * * SUN#1"}
  hourly: {schedule: "*/60 * * * *"}
`)
	for job, want := range map[string]string{
		"close": "2024-02 2024-02-29T12:00:00Z", "sunday": "2024-03 2024-03-03T09:00:00Z", "hourly": "2024-03-10T08Z 2024-03-10T08:00:00Z",
	} {
		s.ok("job", "run", job, "--at", "2024-03-10T08:30:00Z", "--", "sh", "-c", `echo "$DISPATCHER_PERIOD $DISPATCHER_SCHEDULED_AT"`).expect(0, want)
	}

	s.ok("run", "--drain")
	s.ok("job", "list").expect(0, "0 12 l * *", "0 9 * * sun#1", "*/60 * * * *")
	for _, recorded := range apptest.Value[[]string](s.Rig, `SELECT array_agg(schedule) FROM outbox.jobs`) {
		if _, err := cron.ParseStandard(recorded); err != nil {
			t.Errorf("the first release's status would fail on %q: %v", recorded, err)
		}
	}

	// A restart keeps the gaps, and a new schedule starts afresh.
	s.Exec(`UPDATE outbox.jobs SET expected_since = now() - interval '70 days' WHERE name <> 'hourly'`)
	s.configure(`jobs: {close: {schedule: "0 12 L * *"}, sunday: {schedule: "0 9 * * SUN#2"}}`)
	s.ok("run", "--drain")
	if got := s.sql(`SELECT DISTINCT job FROM outbox.job_alerts WHERE kind = 'missed'`); got != "close" {
		t.Errorf("the jobs with gaps are %q", got)
	}
}

func TestScheduleThatACrontabReadsDifferentlyIsWarnedOfAndKeepsItsMeaning(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.configure(`jobs: {report: {schedule: "0 9 1-7 * */7"}}`)
	const suggested = "0 9 * * SUN#1"
	catchUp := func() result {
		return s.ok("job", "catch-up", "report", "--dry-run", "--since", "2025-06-01T00:00:00Z", "--limit", "2")
	}
	catchUp().expect(0, suggested, "period: day", "2025-06-01 ", "2025-06-02 ")
	s.ok("check").expect(0, "warning", suggested)
	s.ok("run", "--drain")
	s.Exec(`UPDATE outbox.jobs SET expected_since = now() - interval '14 days'`)
	s.ok("run", "--drain").expect(0, suggested)

	s.configure(`jobs: {report: {schedule: "` + suggested + `", period: day}}`)
	if r := catchUp().expect(0, "2025-06-01 ", "2025-07-06 "); strings.Contains(r.Stderr, "Warning") {
		t.Errorf("the suggested schedule is warned of too: %s", r)
	}
}
