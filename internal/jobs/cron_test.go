package jobs_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/jobs"
)

func TestFormsOfOtherSchedulersFireWhenTheyDoThere(t *testing.T) {
	t.Parallel()
	for schedule, want := range map[string]string{
		"0 12 L * *":            "month: 01-31 12:00, 02-29 12:00, 03-31 12:00",
		"0 12 L-2 * ?":          "month: 01-29 12:00, 02-27 12:00, 03-29 12:00",
		"0 12 15,L * *":         "week: 01-15 12:00, 01-31 12:00, 02-15 12:00",
		"0 12 LW 4,9,12 *":      "month: 04-28 12:00, 09-29 12:00, 12-29 12:00",
		"0 12 1W * *":           "month: 01-03 12:00, 02-01 12:00, 03-01 12:00",
		"0 9 * * SUN#1":         "month: 01-02 09:00, 02-06 09:00, 03-05 09:00",
		"0 9 ? * 7#2":           "month: 01-09 09:00, 02-13 09:00, 03-12 09:00",
		"0 9 * * mon#1,mon#3":   "week: 01-03 09:00, 01-17 09:00, 02-07 09:00",
		"0 9 * * 5L":            "month: 01-28 09:00, 02-25 09:00, 03-31 09:00",
		"0 9 * * FRIL":          "month: 01-28 09:00, 02-25 09:00, 03-31 09:00",
		"0 9 * * fri#L":         "month: 01-28 09:00, 02-25 09:00, 03-31 09:00",
		"0 9 * * 6-7":           "day: 01-01 09:00, 01-02 09:00, 01-08 09:00",
		"0 9 * April Monday":    "week: 04-03 09:00, 04-10 09:00, 04-17 09:00",
		"*/60 * * * *":          "hour: 01-01 01:00, 01-01 02:00, 01-01 03:00",
		"0/60 * * * ?":          "hour: 01-01 01:00, 01-01 02:00, 01-01 03:00",
		"*/90 * * * *":          "hour: 01-01 01:00, 01-01 02:00, 01-01 03:00",
		"5-10/30,45/15 * * * *": "minute: 01-01 00:05, 01-01 00:45, 01-01 01:05",
		"0 */24 * * *":          "day: 01-02 00:00, 01-03 00:00, 01-04 00:00",
		"0 0 */31 * *":          "month: 02-01 00:00, 03-01 00:00, 04-01 00:00",
		"0 9 1 */12 *":          "month: 01-01 09:00, 01-01 09:00, 01-01 09:00",
		"0 9 * * mon-fri/5":     "week: 01-03 09:00, 01-10 09:00, 01-17 09:00",
	} {
		job := define(t, schedule, "UTC", "")
		var times []string
		for at := job.Next(instant(t, "2028-01-01T00:00:00Z")); len(times) < 3; at = job.Next(at) {
			times = append(times, at.Format("01-02 15:04"))
		}
		if got := fmt.Sprintf("%s: %s", job.Schedule.Unit(), strings.Join(times, ", ")); got != want {
			t.Errorf("%s gives %s; want %s", schedule, got, want)
		}
	}
}

func TestLastDayOfTheMonthIsDueOnceWhenTheClocksChangeOnIt(t *testing.T) {
	t.Parallel()
	job := define(t, "30 2 L * *", "Europe/Berlin", jobs.Month)
	for period, want := range map[string]string{"2024-03": "2024-03-31T03:00:00+02:00", "2027-10": "2027-10-31T02:30:00+02:00"} {
		at, _ := job.ScheduledAt(period)
		if at.Format(time.RFC3339) != want || job.Period(job.Next(at)) == period {
			t.Errorf("%s is due at %v, and then at %v", period, at, job.Next(at))
		}
	}
}

func TestRefusedScheduleNamesItsFieldAndNothingOfTheParser(t *testing.T) {
	t.Parallel()
	internals := regexp.MustCompile(`strconv|parse|option|spec\b|descriptor|hash|Do[mw]`)
	for schedule, want := range map[string]string{
		"60 * * * *":              `the minute cannot be "60"; write 0 to 59`,
		"*/0 * * * *":             `the minute cannot be "*/0"`,
		"0-99/100 * * * *":        `the minute cannot be "0-99/100"`,
		"H * * * *":               `the minute cannot be "h"`,
		"0 9,25 * * *":            `the hour cannot be "25"`,
		"0 0 L/2 * *":             `the day of the month cannot be "l/2"`,
		"0 0 32W * *":             `the day of the month cannot be "32w"`,
		"0 0 1 smarch *":          `the month cannot be "smarch"`,
		"0 0 * * sun#6":           `the day of the week cannot be "sun#6"`,
		"0 0 * * L":               `the day of the week cannot be "l"`,
		"0 0 12 * * ?":            "it has 6 fields",
		"0 2 * *":                 "too few fields",
		"":                        "too few fields",
		"@reboot":                 "@reboot has no fixed times",
		"@every 5m":               "@every has no fixed times",
		"@manual":                 "@manual has no fixed times",
		"CRON_TZ=UTC 0 2 * * *":   "set timezone",
		"0 0 30W 2 *":             "never fires",
		"0 0 * 2 sun#5":           "decades apart",
		strings.Repeat("1,", 600): "too long",
	} {
		if _, err := jobs.ParseSchedule(schedule); err == nil || !strings.Contains(err.Error(), want) || internals.MatchString(err.Error()) {
			t.Errorf("%.40q: got %v; want %q", schedule, err, want)
		}
	}
}

func TestScheduleThatMayNotMeanWhatItSaysGetsAWarning(t *testing.T) {
	t.Parallel()
	for schedule, want := range map[string]string{
		"0 9 1-7 * */7":         `write "0 9 * * SUN#1" in the configuration, with period: day`,
		"0 9 8-14,22-28 1 */7":  `"0 9 * 1 SUN#2,SUN#4"`,
		"0 9 */100,1-7 * MON":   `"0 9 * * MON#1"`,
		"0 9 29-31 * */6":       `"0 9 * * SUN#5,SAT#5"`,
		"0 9 */2 * mon":         "put * in one of the two day fields",
		"0 9 25-31 * */7":       "put * in one of the two day fields",
		"*/90 * * * *":          "as the minute, */90 matches only 0",
		"0 0 */45 * *":          "as the day of the month, */45 matches only 1",
		"0 9 1-7 * sun":         "",
		"0 9 */2 * *":           "",
		"0 9 * * */2":           "",
		"0 9 1-7 * */1":         "",
		"0 9 * * SUN#1":         "",
		"*/60 */24 */31 */12 *": "",
		"@weekly":               "",
	} {
		got := strings.Join(define(t, schedule, "UTC", jobs.Day).Warnings(), "\n")
		if !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("%s: got %q; want %q", schedule, got, want)
		}
	}
}
