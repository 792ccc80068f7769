package jobs

import (
	"errors"
	"math/bits"
	"strings"
	"time"
	_ "time/tzdata" // A minimal container has no zone files.

	cron "github.com/netresearch/go-cron"
)

// searchYears spans the longest wait for 29 February.
const searchYears = 9

// Schedule is a cron expression.
type Schedule struct {
	text string
	// spec works on wall-clock readings written as UTC, so that what happens at
	// a clock change is decided here alone.
	spec *cron.SpecSchedule
	// fixed means that it names times of day, rather than "every so often".
	fixed bool
}

// ParseSchedule reads five cron fields, or a name such as @daily.
func ParseSchedule(text string) (Schedule, error) {
	fields := strings.Fields(strings.ToLower(text))
	spec, err := parseCron(fields)
	if err != nil {
		return Schedule{}, err
	}
	// Given both a day of the month and a day of the week, cron fires on either.
	spec.Location, spec.MaxSearchYears, spec.DowOrDom = time.UTC, searchYears, true
	s := Schedule{text: strings.Join(fields, " "), spec: spec, fixed: values(spec.Hour) < 24}
	if len(fields) == len(cronFields) && (fields[minuteField][0] == '*' || fields[hourField][0] == '*') {
		s.fixed = false
	}
	if spec.Next(sampleFrom).IsZero() {
		return Schedule{}, errors.New("it never fires, since none of its months has that day; correct the day or the month")
	}
	// A fifth Sunday in February comes every 28 years, which is further than next searches.
	for from := sampleFrom; from.Before(sampleTo); from = from.AddDate(searchYears, 0, 0) {
		if spec.Next(from).IsZero() {
			return Schedule{}, errors.New("its firings are decades apart, since its months seldom have that day; correct the day or the month")
		}
	}
	return s, nil
}

// values counts what a field matches. The top bit only marks a star.
func values(field uint64) int { return bits.OnesCount64(field << 1) }

func (s Schedule) String() string { return s.text }

// The calendar repeats every 28 years.
var sampleFrom, sampleTo = time.Date(2001, 1, 1, 0, 0, 0, 0, time.UTC), time.Date(2029, 1, 1, 0, 0, 0, 0, time.UTC)

// Unit is the longest unit that gives every firing a period of its own.
func (s Schedule) Unit() Unit {
	switch {
	case values(s.spec.Minute) > 1:
		return Minute
	case values(s.spec.Hour) > 1:
		return Hour
	case s.oncePer(Month):
		return Month
	case s.oncePer(Week):
		return Week
	}
	return Day
}

func (s Schedule) oncePer(u Unit) bool {
	var last time.Time
	for t := s.spec.Next(sampleFrom); !t.IsZero() && t.Before(sampleTo); t = s.spec.Next(t) {
		slot := u.slot(t, time.UTC)
		if slot.Equal(last) {
			return false
		}
		last = slot
	}
	return true
}

// next is the first firing after t, or zero. Clock changes follow Vixie cron: a
// fixed time that is skipped fires as the clocks jump, and one that is repeated
// fires the first time. Other schedules fire whenever the clock shows a match.
func (s Schedule) next(t time.Time, zone *time.Location) time.Time {
	t = t.UTC()
	// Each turn searches one stretch of time in which the zone's offset is constant.
	for within, after := t, t; within.Year() <= t.Year()+searchYears; {
		offset := offsetAt(within, zone)
		start, end := within.In(zone).ZoneBounds()
		if !end.IsZero() && !end.After(within) {
			end = within.Add(time.Hour) // ZoneBounds ends a leap year a day early.
		}
		wall := s.spec.Next(after.Add(offset))
		if wall.IsZero() {
			break
		}
		at := wall.Add(-offset)
		if end.IsZero() || at.Before(end) {
			repeated := !start.IsZero() && at.Before(start.Add(offsetAt(start.Add(-time.Second), zone)-offset))
			if !s.fixed || !repeated {
				return at
			}
			after = at
			continue
		}
		end = end.UTC()
		if s.fixed && wall.Before(end.Add(offsetAt(end, zone))) {
			// Where the clocks jump to midnight, the firing must stay in its own day.
			if at = end; at.In(zone).Day() != wall.Day() {
				at = end.Add(-time.Second)
			}
			if at.After(t) {
				return at
			}
		}
		within, after = end, end.Add(-time.Second)
	}
	return time.Time{}
}

func offsetAt(t time.Time, zone *time.Location) time.Duration {
	_, seconds := t.In(zone).Zone()
	return time.Duration(seconds) * time.Second
}

// ParseZone reads an IANA time zone name.
func ParseZone(name string) (*time.Location, error) {
	if strings.EqualFold(name, "UTC") {
		return time.UTC, nil
	}
	if strings.EqualFold(name, "Local") {
		return nil, errors.New("the local zone differs between machines; name one, such as Europe/Berlin")
	}
	for _, spelling := range []string{name, capitalized(name)} {
		if zone, err := time.LoadLocation(spelling); err == nil {
			return zone, nil
		}
	}
	return nil, errors.New("unknown time zone; write an IANA name, such as Europe/Berlin or UTC")
}

func capitalized(name string) string {
	letters := []byte(strings.ToLower(name))
	for i, c := range letters {
		if c >= 'a' && c <= 'z' && (i == 0 || letters[i-1] == '/' || letters[i-1] == '_') {
			letters[i] -= 'a' - 'A'
		}
	}
	return string(letters)
}
