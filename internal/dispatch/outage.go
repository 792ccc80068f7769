package dispatch

import (
	"log/slog"
	"time"
)

// outage logs a recurring error when it starts, now and then while it lasts,
// and when it ends.
type outage struct {
	since, logged time.Time
}

func (o *outage) note(log *slog.Logger, task string, err error) {
	switch {
	case err == nil && !o.since.IsZero():
		log.Info("the database is back", "task", task, "after", time.Since(o.since).Round(time.Millisecond))
		*o = outage{}
	case err != nil && time.Since(o.logged) > 30*time.Second:
		log.Error("a database call failed; trying again", "task", task, "error", err)
		o.logged = time.Now()
		if o.since.IsZero() {
			o.since = o.logged
		}
	}
}

func (o *outage) lasted() time.Duration {
	if o.since.IsZero() {
		return 0
	}
	return time.Since(o.since)
}
