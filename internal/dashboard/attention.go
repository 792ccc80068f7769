package dashboard

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/jobs"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

const (
	unknownShown  = 5
	concernsShown = 30
	// lateAfter is how long a message may be due before its destination counts as behind.
	lateAfter = 5 * time.Minute
)

// concern is a line of the "needs attention" list.
type concern struct{ Kind, Subject, Why, Link string }

// rank puts possible effects first, then what has stopped, then what is slow.
func (c concern) rank() int {
	return slices.Index([]string{"unknown", "held", "unserved", "failed", "stuck", "missed", "short", "failing", "blocked", "paused", "behind"}, c.Kind)
}

func unknownConcerns(newest []outbox.Summary, total int64) (all []concern) {
	for _, m := range newest {
		why := "It may have had its effect."
		if m.LastError != nil {
			why += " " + sentence(*m.LastError)
		}
		all = append(all, concern{"unknown", m.Key, why, link("/message", "key", m.Key)})
	}
	if more := total - int64(len(newest)); more > 0 {
		all = append(all, concern{"unknown", plural(more, "more message"), "Each may have had its effect.", "/messages?state=unknown"})
	}
	return all
}

func failedConcerns(total int64) []concern {
	if total == 0 {
		return nil
	}
	return []concern{{"failed", plural(total, "message"), "Refused or given up. Nothing more is tried unless you retry.", "/messages?state=failed"}}
}

func laneConcerns(lanes []outbox.Lane) (all []concern) {
	for _, l := range lanes {
		if l.Type == "endpoint" {
			continue
		}
		waiting, pending := plural(l.Pending, "message")+" waiting. ", link("/messages", "destination", l.Destination, "state", "pending")
		switch health := laneHealth(l); {
		case health == "paused":
			all = append(all, concern{health, l.Destination, waiting + "Paused " + relative(*l.PausedAt) + ".", "/destinations"})
		case health == "unserved" && l.Pending+l.Processing > 0:
			all = append(all, concern{health, l.Destination, waiting + "No running dispatcher serves this name.", pending})
		case health == "held":
			all = append(all, concern{health, l.Destination, waiting + sentence(l.HoldReason), "/destinations"})
		case l.Parked > 0 && l.Retrying+l.Unknown+l.Processing > 0:
			all = append(all, concern{"blocked", l.Destination, plural(l.Parked, "message") + " waiting behind another with the same ordering key.", pending})
		case l.OldestDueSeconds > lateAfter.Seconds():
			all = append(all, concern{"behind", l.Destination, waiting + "The oldest has been due for " + seconds(l.OldestDueSeconds) + ".", pending})
		}
	}
	return all
}

// troubled reports whether a lane is an endpoint whose messages are not getting through.
func troubled(l outbox.Lane) bool {
	return l.Type == "endpoint" && (laneHealth(l) != "ok" || l.Retrying > 0 || l.OldestDueSeconds > lateAfter.Seconds())
}

// endpointConcerns is one line, however many customers have trouble.
func endpointConcerns(lanes []outbox.Lane) []concern {
	var endpoints, waiting int64
	for _, l := range lanes {
		if troubled(l) {
			endpoints++
			waiting += l.Pending
		}
	}
	if endpoints == 0 {
		return nil
	}
	why := plural(waiting, "message") + " not getting through to customers."
	return []concern{{"failing", plural(endpoints, "endpoint"), why, "/endpoints?show=troubled"}}
}

func jobConcerns(summaries []jobs.Summary) (all []concern) {
	for _, s := range summaries {
		var kind string
		var counts []string
		for _, status := range jobs.Problems {
			if n := s.Problems[status]; n > 0 {
				kind = cmp.Or(kind, string(status))
				counts = append(counts, fmt.Sprint(plural(int64(n), "period"), " ", status))
			}
		}
		if kind != "" {
			all = append(all, concern{kind, s.Name, "Scheduled job: " + strings.Join(counts, ", ") + ".", link("/job", "name", s.Name)})
		}
	}
	return all
}
