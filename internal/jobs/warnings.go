package jobs

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	cron "github.com/netresearch/go-cron"
)

// Warnings says where the job's schedule may not mean what its author thinks.
func (j Job) Warnings() (all []string) {
	fields := strings.Fields(j.Schedule.text)
	if len(fields) != len(cronFields) {
		return nil
	}
	for _, problem := range []string{j.eitherDay(fields), longStep(fields)} {
		if problem != "" {
			all = append(all, fmt.Sprintf("job %s: %q %s", j.Name, j.Schedule.text, problem))
		}
	}
	return all
}

// starBit is the library's mark on a field that is a bare star.
const starBit = 1 << 63

// eitherDay explains a schedule on which schedulers disagree. With two day fields
// that both restrict, a day must match either. But a crontab asks for both if one of
// them starts with a star, as */7 does.
func (j Job) eitherDay(fields []string) string {
	spec := j.Schedule.spec
	if (spec.Dom|spec.Dow)&starBit != 0 || (fields[dayField][0] != '*' && fields[weekdayField][0] != '*') {
		return ""
	}
	const problem = "is due on each day that matches either day field, but a crontab runs it only on days that match both. " +
		"The other days then count as missed, and catch-up runs them. "
	weekdays := nthWeekdays(spec)
	if weekdays == "" {
		return problem + "If a crontab starts it, put * in one of the two day fields, there and here"
	}
	fields = slices.Clone(fields)
	fields[dayField], fields[weekdayField] = "*", weekdays
	// Without a period, the new schedule would be labelled by the month, and keys built from the labels would change.
	return problem + fmt.Sprintf("For a crontab's meaning, write %q in the configuration, with period: %s to keep the periods' names",
		strings.Join(fields, " "), j.Unit)
}

// nthWeekdays writes the days that match both day fields in the form SUN#1. It
// returns "" unless the days of the month are whole weeks, such as 1-7 or 15-21.
func nthWeekdays(spec *cron.SpecSchedule) string {
	if len(spec.DomConstraints)+len(spec.DowConstraints) > 0 {
		return ""
	}
	const firstWeek, wholeMonth uint64 = 1<<8 - 2, 1<<32 - 2
	var items []string
	for week := range 5 {
		days := (firstWeek << (7 * week)) & wholeMonth
		if spec.Dom&days == 0 {
			continue
		}
		if spec.Dom&days != days {
			return ""
		}
		for day := time.Sunday; day <= time.Saturday; day++ {
			if spec.Dow&(1<<day) != 0 {
				items = append(items, fmt.Sprintf("%s#%d", strings.ToUpper(day.String()[:3]), week+1))
			}
		}
	}
	return strings.Join(items, ",")
}

// longStep explains a step such as */90 in the minute, which reads as "every 90 minutes".
func longStep(fields []string) string {
	for place, field := range cronFields {
		text, isStep := strings.CutPrefix(fields[place], "*/")
		if step, _ := strconv.Atoi(text); isStep && step > field.cycle {
			return fmt.Sprintf("has a step that does not carry over: as the %s, */%d matches only %d. If that is what you mean, write %[3]d",
				field.name, step, field.first)
		}
	}
	return ""
}
