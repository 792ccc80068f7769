package jobs

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	cron "github.com/netresearch/go-cron"
)

const cronForm = `write five fields (minute, hour, day of month, month, day of week), such as "0 2 * * *"`

var parser = cron.MustNewParser(cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor | cron.Extended)

// The places of the five fields.
const (
	minuteField = iota
	hourField
	dayField
	monthField
	weekdayField
)

var cronFields = [...]struct {
	name string
	// first is the least value, and cycle is how many values there are.
	first, cycle int
	takes        string
}{
	minuteField:  {"minute", 0, 60, "0 to 59, as in 5, 0-30, 0,30 or */15"},
	hourField:    {"hour", 0, 24, "0 to 23, as in 9, 9-17, 9,21 or */6"},
	dayField:     {"day of the month", 1, 31, "1 to 31, as in 1, 1-7 or 1,15, or L for the last day, or 15W for the weekday nearest the 15th"},
	monthField:   {"month", 1, 12, "1 to 12 or JAN to DEC, as in 1, JAN-JUN or */3"},
	weekdayField: {"day of the week", 0, 7, "0 to 7 or SUN to SAT, as in MON-FRI, or SUN#1 for the first Sunday, or 5L for the last Friday"},
}

// parseCron reads an expression that is in lower case. Its errors are our own, since
// the library's speak of its options and functions.
func parseCron(fields []string) (*cron.SpecSchedule, error) {
	text := strings.Join(fields, " ")
	switch {
	case len(text) > cron.MaxSpecLength:
		return nil, errors.New("it is too long; write ranges and steps, such as 0-30 or */5, in place of lists")
	case strings.Contains(text, "tz="):
		return nil, errors.New("a schedule has no zone of its own; set timezone instead")
	case strings.HasPrefix(text, "@"):
		if spec := parseSpec(text); spec != nil {
			return spec, nil
		}
		return nil, fmt.Errorf("%s has no fixed times; use @hourly, @daily, @weekly, @monthly or @yearly, or %s", fields[0], cronForm)
	case len(fields) > len(cronFields):
		return nil, fmt.Errorf("it has %d fields; %s, with no seconds, year or command", len(fields), cronForm)
	case len(fields) < len(cronFields):
		return nil, errors.New("it has too few fields; " + cronForm)
	}
	plain := make([]string, len(fields))
	for place, field := range fields {
		items := strings.Split(field, ",")
		for i, item := range items {
			if items[i] = respell(place, item); item != "" && !accepted(place, items[i]) {
				return nil, fmt.Errorf("the %s cannot be %q; write %s", cronFields[place].name, item, cronFields[place].takes)
			}
		}
		plain[place] = strings.Join(items, ",")
	}
	spec := parseSpec(strings.Join(plain, " "))
	if spec == nil {
		return nil, errors.New("not a cron schedule; " + cronForm)
	}
	return spec, nil
}

// parseSpec returns nil for what the library refuses, or what has no fixed times.
func parseSpec(text string) *cron.SpecSchedule {
	parsed, _ := parser.Parse(text)
	spec, _ := parsed.(*cron.SpecSchedule)
	return spec
}

// accepted reports whether the library takes one item of a field's list.
func accepted(place int, item string) bool {
	fields := []string{"*", "*", "*", "*", "*"}
	fields[place] = item
	return parseSpec(strings.Join(fields, " ")) != nil
}

var (
	longName = regexp.MustCompile(`sunday|monday|tuesday|wednesday|thursday|friday|saturday|` +
		`january|february|march|april|june|july|august|september|october|november|december`)
	lastWeekday = regexp.MustCompile(`^([0-7]|[a-z]{3})l$`)
	// stepped captures a range, its start, and its step.
	stepped = regexp.MustCompile(`^(([*?]|\d+|[a-z]{3})(?:-\w+)?)/0*([1-9]\d{0,8})$`)
)

// respell writes an item that other schedulers take in the way that the library does.
func respell(place int, item string) string {
	item = longName.ReplaceAllStringFunc(item, func(name string) string { return name[:3] })
	if place == weekdayField {
		item = lastWeekday.ReplaceAllString(item, "$1#l")
	}
	// The library refuses a step that reaches past its range. Cron takes the range's first value.
	if m := stepped.FindStringSubmatch(item); m != nil && !accepted(place, item) && accepted(place, m[1]+"/1") {
		if m[2] == "*" || m[2] == "?" {
			return strconv.Itoa(cronFields[place].first)
		}
		return m[2]
	}
	return item
}

// olderReleasesRead reports whether every release can parse an expression.
func olderReleasesRead(text string) bool {
	_, err := cron.ParseStandard(text)
	return err == nil
}
