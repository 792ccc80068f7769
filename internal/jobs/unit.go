package jobs

import (
	"fmt"
	"time"
)

// Unit is the length of a job's periods.
type Unit string

// Minutes and hours are named in UTC, which keeps them distinct when the clocks
// go back. The others are named by the calendar of the job's zone.
const (
	Minute Unit = "minute" // 2026-10-23T14:05Z
	Hour   Unit = "hour"   // 2026-10-23T14Z
	Day    Unit = "day"    // 2026-10-23
	Week   Unit = "week"   // 2026-W43, by ISO 8601
	Month  Unit = "month"  // 2026-10
)

const weekForm = "%04d-W%02d"

var layouts = map[Unit]string{Minute: "2006-01-02T15:04Z", Hour: "2006-01-02T15Z", Day: time.DateOnly, Month: "2006-01"}

func (u Unit) inUTC() bool { return u == Minute || u == Hour }

// slot identifies the unit that contains t by its first clock reading, written
// as UTC so that arithmetic on it meets no clock change.
func (u Unit) slot(t time.Time, zone *time.Location) time.Time {
	year, month, day := t.In(zone).Date()
	switch u {
	case Minute:
		return t.UTC().Truncate(time.Minute)
	case Hour:
		return t.UTC().Truncate(time.Hour)
	case Week:
		day -= (int(t.In(zone).Weekday()) + 6) % 7
	case Month:
		day = 1
	case Day:
	}
	return time.Date(year, month, day, 0, 0, 0, 0, time.UTC)
}

func (u Unit) add(slot time.Time, n int) time.Time {
	switch u {
	case Minute:
		return slot.Add(time.Duration(n) * time.Minute)
	case Hour:
		return slot.Add(time.Duration(n) * time.Hour)
	case Week:
		n *= 7
	case Month:
		return slot.AddDate(0, n, 0)
	case Day:
	}
	return slot.AddDate(0, 0, n)
}

func (u Unit) label(slot time.Time) string {
	if u == Week {
		year, week := slot.ISOWeek()
		return fmt.Sprintf(weekForm, year, week)
	}
	return slot.Format(layouts[u])
}

// parse is the inverse of label.
func (u Unit) parse(label string) (slot time.Time, ok bool) {
	var err error
	if u == Week {
		var year, week int
		_, err = fmt.Sscanf(label, weekForm, &year, &week)
		// 4 January is always in week 1.
		slot = u.add(u.slot(time.Date(year, 1, 4, 0, 0, 0, 0, time.UTC), time.UTC), week-1)
	} else {
		slot, err = time.Parse(layouts[u], label)
	}
	return slot, err == nil && u.label(slot) == label
}
