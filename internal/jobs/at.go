package jobs

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// MaxSkew is how far a scheduler's clock may run ahead of the database's.
const MaxSkew = time.Minute

// An epoch's unit shows in its length, for any time from 2001 to 2160.
var (
	epochSeconds = regexp.MustCompile(`^\d{10}$`)
	epochMillis  = regexp.MustCompile(`^\d{13}$`)
	cronJobName  = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]*-(\d{8})$`)
)

// ParseAt reads the time that a scheduler says a run is for: RFC 3339, epoch
// seconds or milliseconds, or the name of a Job made by a Kubernetes CronJob,
// which ends in epoch minutes.
func ParseAt(text string) (time.Time, error) {
	text = strings.TrimSpace(text)
	number := func(digits string) int64 {
		n, _ := strconv.ParseInt(digits, 10, 64) // The patterns admit only what fits.
		return n
	}
	if epochSeconds.MatchString(text) {
		return time.Unix(number(text), 0).UTC(), nil
	}
	if epochMillis.MatchString(text) {
		return time.UnixMilli(number(text)).UTC(), nil
	}
	if name := cronJobName.FindStringSubmatch(strings.ToLower(text)); name != nil {
		// As minutes, a date such as 20261023 would be a moment in 2008.
		if at := time.Unix(number(name[1])*60, 0).UTC(); at.Year() >= 2020 {
			return at, nil
		}
	}
	if at, err := time.Parse(time.RFC3339, strings.Replace(strings.ToUpper(text), " ", "T", 1)); err == nil {
		return at, nil
	}
	return time.Time{}, fmt.Errorf("%.80q is not a time; give RFC 3339 with its zone (2026-10-23T02:00:00Z), "+
		"epoch seconds or milliseconds, or the name that a CronJob gave its Job (billing-29878680)", text)
}

// CheckAt refuses a time that has not come. Its period would be marked done
// early, and the real run would then do nothing.
func CheckAt(at, now time.Time) error {
	if at.After(now.Add(MaxSkew)) {
		return fmt.Errorf("%s is in the future: the database's clock says %s",
			at.Format(time.RFC3339), now.UTC().Format(time.RFC3339))
	}
	return nil
}
