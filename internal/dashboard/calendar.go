package dashboard

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/jobs"
)

// calendarRow is the periods of one hour, day, month or year, oldest first.
type calendarRow struct {
	Heading string
	Squares []square
}

// square shows one period.
type square struct {
	jobs.Period
	// Number is its minute, hour, day, week or month, and Within the hour, day, month or year around that.
	Number, Within string
	Link           string
	Chosen         bool
}

// datedLabel splits a period's label, such as 2026-10-23T14Z, before its last number.
var datedLabel = regexp.MustCompile(`^(\d{4}(?:-\d\d){0,2}(?:T\d\d)?)(?:-W?|T|:)(\d\d)Z?$`)

// Squares is oldest first. A period whose label is no date is within the day when it ran.
func (g jobGrid) Squares() []square {
	all := make([]square, len(g.Periods))
	for i, p := range g.Periods {
		s := square{Period: p, Link: link("/job", "name", g.Name, "period", p.Period), Chosen: p.Period == g.Chosen}
		if parts := datedLabel.FindStringSubmatch(p.Period); parts != nil {
			s.Within, s.Number = parts[1], parts[2]
			if day, hour, ofMinutes := strings.Cut(s.Within, "T"); ofMinutes {
				s.Within = day + " " + hour + ":00"
			}
		} else if p.Run != nil {
			s.Within = p.Run.StartedAt.UTC().Format(time.DateOnly)
		}
		all[i] = s
	}
	return all
}

// Calendar puts the squares in dated rows, with the newest row first.
func (g jobGrid) Calendar() (rows []calendarRow) {
	for _, s := range g.Squares() {
		if len(rows) == 0 || rows[len(rows)-1].Heading != s.Within {
			rows = append(rows, calendarRow{Heading: s.Within})
		}
		last := &rows[len(rows)-1]
		last.Squares = append(last.Squares, s)
	}
	slices.Reverse(rows)
	return rows
}
