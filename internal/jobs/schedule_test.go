package jobs_test

import (
	"slices"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/jobs"
)

func define(t *testing.T, schedule, zone string, unit jobs.Unit) jobs.Job {
	t.Helper()
	s, err := jobs.ParseSchedule(schedule)
	if err != nil {
		t.Fatal(err)
	}
	z, err := jobs.ParseZone(zone)
	if err != nil {
		t.Fatal(err)
	}
	return jobs.Job{Name: "report", Schedule: s, Zone: z, Unit: unit, Grace: time.Nanosecond}
}

func instant(t *testing.T, text string) time.Time {
	t.Helper()
	at, err := time.Parse(time.RFC3339, text)
	if err != nil {
		t.Fatal(err)
	}
	return at
}

func TestDailyJobIsDueOnceOnEveryDayOfAYearOfClockChanges(t *testing.T) {
	t.Parallel()
	// These change at 02:00, at midnight, into midnight, and by half an hour.
	for _, zone := range []string{"Europe/Berlin", "America/New_York", "America/Havana", "America/Santiago", "America/Nuuk", "Australia/Lord_Howe"} {
		for _, schedule := range []string{"30 2 * * *", "15 2 * * *", "30 1 * * *", "0 0 * * *", "30 23 * * *"} {
			job := define(t, schedule, zone, jobs.Day)
			at := time.Date(2027, 12, 31, 23, 59, 0, 0, job.Zone)
			for day := range 370 {
				before, want := at, time.Date(2028, 1, 1+day, 0, 0, 0, 0, time.UTC).Format(time.DateOnly)
				at = job.Next(at)
				due, _ := job.ScheduledAt(want)
				if job.Period(at) != want || !due.Equal(at) || !job.Latest(at).Equal(at) || (day > 0 && !job.Latest(at.Add(-time.Second)).Equal(before)) {
					t.Fatalf("%s in %s: after %v comes %v, but %s is due at %v", schedule, zone, before, at, want, due)
				}
			}
		}
	}
}

func TestHoursAndMinutesStayDistinctAcrossClockChanges(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		schedule, from string
		unit           jobs.Unit
		want           []string
	}{
		{"30 * * * *", "2026-10-25T00:00:00Z", jobs.Hour, []string{"2026-10-25T00Z", "2026-10-25T01Z", "2026-10-25T02Z"}},
		{"@hourly", "2026-10-24T23:30:00Z", jobs.Hour, []string{"2026-10-25T00Z", "2026-10-25T01Z", "2026-10-25T02Z"}},
		{"30 * * * *", "2026-03-29T00:00:00Z", jobs.Hour, []string{"2026-03-29T00Z", "2026-03-29T01Z", "2026-03-29T02Z"}},
		{"*/30 * * * *", "2026-10-25T00:10:00Z", jobs.Minute, []string{"2026-10-25T00:30Z", "2026-10-25T01:00Z", "2026-10-25T01:30Z"}},
	} {
		job := define(t, tc.schedule, "Europe/Berlin", tc.unit)
		var got []string
		for at := job.Next(instant(t, tc.from)); len(got) < 3; at = job.Next(at) {
			got = append(got, job.Period(at))
		}
		if !slices.Equal(got, tc.want) {
			t.Errorf("%s from %s: got %v", tc.schedule, tc.from, got)
		}
	}
}

func TestPeriodComesFromTheScheduleNotTheStart(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		schedule    string
		offset      int
		start, want string
	}{
		{"55 23 * * *", 0, "2026-10-24T00:02:00+02:00", "2026-10-23"},
		{"30 2 * * *", 0, "2026-03-29T03:00:00+02:00", "2026-03-29"},
		{"30 0 * * *", -1, "2026-03-30T00:30:00+02:00", "2026-03-29"},
		{"0 2 31 * *", -1, "2026-04-15T00:00:00Z", "2026-02"},
		{"0 0 1 * *", -1, "2027-01-01T00:00:00+01:00", "2026-12"},
		{"0 9 * * 7", 0, "2027-01-04T00:00:00Z", "2026-W53"},
		{"0 9 * * mon", -1, "2026-01-05T12:00:00Z", "2026-W01"},
		{"0 0 13 * fri", 0, "2026-10-14T00:00:00Z", "2026-10-13"},
		{"0 0 29 2 *", 0, "2103-01-01T00:00:00Z", "2096-02"},
		{"0 */6 * * *", 0, "2026-10-23T13:00:00+02:00", "2026-10-23T10Z"},
	} {
		job := define(t, tc.schedule, "Europe/Berlin", "")
		job.Unit, job.Offset = job.Schedule.Unit(), tc.offset
		if got := job.Period(job.Latest(instant(t, tc.start))); got != tc.want {
			t.Errorf("%s started at %s: got %s; want %s", tc.schedule, tc.start, got, tc.want)
		}
	}
}

func TestPeriodLabelMustExistInTheJobsUnit(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		unit        jobs.Unit
		label, want string
	}{
		{jobs.Week, " 2026-w53 ", "2026-W53"},
		{jobs.Week, "2027-W53", ""},
		{jobs.Week, "2026-W5", ""},
		{jobs.Day, "2026-02-30", ""},
		{jobs.Month, "2026-10-01", ""},
		{jobs.Hour, "2026-10-23t14", "2026-10-23T14Z"},
		{"", "batch 7", "batch 7"},
		{"", "a\nb", ""},
	} {
		if got, err := (jobs.Job{Unit: tc.unit}).CheckPeriod(tc.label); got != tc.want || (err != nil) != (tc.want == "") {
			t.Errorf("%s %q: got %q, %v", tc.unit, tc.label, got, err)
		}
	}
}
