package dispatch

import (
	"log/slog"
	"time"
)

// outage follows a database call that may keep failing. It logs when the failures
// start, now and then while they last, and when they end. It is a backoff.BackOff.
type outage struct {
	log *slog.Logger
	// call names the call in the log.
	call          string
	shortestRetry time.Duration

	since, logged time.Time
}

// note takes the error of each try, or nil.
func (o *outage) note(err error, now time.Time) {
	switch {
	case err == nil && !o.since.IsZero():
		o.log.Info("the database is back", "task", o.call, "after", o.lasted(now).Round(time.Millisecond))
		o.Reset()
	case err != nil && now.Sub(o.logged) > outageLogEvery:
		o.log.Error("a database call failed; trying again", "task", o.call, "error", err)
		o.logged = now
		if o.since.IsZero() {
			o.since = now
		}
	}
}

func (o *outage) lasted(now time.Time) time.Duration {
	if o.since.IsZero() {
		return 0
	}
	return now.Sub(o.since)
}

// NextBackOff grows with the length of the outage and not with the number of tries,
// because workers that wake the claimer can cause many tries in a short one.
func (o *outage) NextBackOff() time.Duration {
	return growingSleep(o.lasted(time.Now()), o.shortestRetry, longestRetry)
}

// Reset forgets the outage.
func (o *outage) Reset() { o.since, o.logged = time.Time{}, time.Time{} }
