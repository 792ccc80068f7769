// Package duration reads and writes lengths of time as people do, days included, and waits for them.
package duration

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Day is always 24 hours, whatever the clocks do.
const Day = 24 * time.Hour

const maxLength = 64

// The errors do not quote the input, which could be a misplaced secret.
var (
	errSyntax   = errors.New("not a duration: write a number and a unit (ms, s, m, h or d), such as 250ms, 30s or 1d12h")
	errNoUnit   = errors.New("a duration needs a unit: add ms, s, m, h or d, as in 30s")
	errPositive = errors.New("a duration must be greater than zero")
	errTooLong  = errors.New("too long: a duration can be at most 106751d")
)

var term = regexp.MustCompile(`^(\d+\.?\d*|\.\d+)\s*([a-zµμ]*)\s*`)

// Parse reads a positive duration such as "250ms", "1.5h" or "1d12h". Letter
// case and spaces do not matter.
func Parse(text string) (time.Duration, error) {
	text = strings.TrimSpace(text)
	if len(text) > maxLength {
		return 0, errSyntax
	}
	rest, negative := strings.CutPrefix(strings.ToLower(text), "-")
	var total time.Duration
	for first := true; first || rest != ""; first = false {
		m := term.FindStringSubmatch(rest)
		if m == nil {
			return 0, errSyntax
		}
		rest = rest[len(m[0]):]
		if m[2] == "" && rest != "" {
			return 0, errSyntax
		}
		d, err := parseTerm(m[1], m[2])
		if err != nil {
			return 0, err
		}
		if d > math.MaxInt64-total {
			return 0, errTooLong
		}
		total += d
	}
	if negative || total == 0 {
		return 0, errPositive
	}
	return total, nil
}

func parseTerm(number, unit string) (time.Duration, error) {
	scale := time.Duration(1)
	switch unit {
	case "":
		if strings.Trim(number, "0.") == "" {
			return 0, errPositive
		}
		return 0, errNoUnit
	case "d":
		unit, scale = "h", 24
	case "h", "m", "s", "ms", "us", "µs", "μs", "ns":
	default:
		return 0, errSyntax
	}
	// The syntax is known to be good, so only overflow is left to fail.
	d, err := time.ParseDuration(number + unit)
	if err != nil || d > math.MaxInt64/scale {
		return 0, errTooLong
	}
	return d * scale, nil
}

// Format writes d briefly, dropping what is smaller than its two largest units:
// "250ms", "1.5s", "1m20s", "1d12h". Parse reads the result for any positive d.
func Format(d time.Duration) string {
	switch {
	case d < 0:
		return "-" + Format(-max(d, -math.MaxInt64))
	case d >= Day:
		return twoUnits(d, Day, "d", time.Hour, "h")
	case d >= time.Hour:
		return twoUnits(d, time.Hour, "h", time.Minute, "m")
	case d >= time.Minute:
		return twoUnits(d, time.Minute, "m", time.Second, "s")
	case d >= time.Second:
		return d.Truncate(100 * time.Millisecond).String()
	case d >= time.Millisecond:
		return d.Truncate(time.Millisecond).String()
	case d >= time.Microsecond:
		return strconv.FormatInt(d.Microseconds(), 10) + "us"
	default:
		return d.String()
	}
}

func twoUnits(d, large time.Duration, largeName string, small time.Duration, smallName string) string {
	text := fmt.Sprintf("%d%s", d/large, largeName)
	if n := d % large / small; n > 0 {
		text += fmt.Sprintf("%d%s", n, smallName)
	}
	return text
}

// longestSetting is low enough that settings can be added up without overflow.
const longestSetting = 36500 * Day

// ParseSetting is Parse for a setting of the configuration, which has an upper limit.
func ParseSetting(text string) (time.Duration, error) {
	d, err := Parse(text)
	if d > longestSetting {
		return 0, fmt.Errorf("too long; the most is %s", Format(longestSetting))
	}
	return d, err
}
