//go:build unix

package main

import (
	"context"
	"encoding/json"
	"os/exec"
	"slices"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/duration"
)

const (
	// stuckAfter is how long a pending message may go with no attempt or look.
	stuckAfter = time.Minute
	// seenWithin is how recently status must then have listed a reason.
	seenWithin = 10 * time.Second
)

// idleRow is a pending message to which nothing has happened for a while.
type idleRow struct {
	Key, Destination string
	Idle             time.Duration
}

// selectIdle goes by the ledger and the journal, not by the queue. A message does not count
// while an earlier one with its ordering key is unfinished: that one is judged instead.
const selectIdle = `
	WITH turns AS (
		SELECT id, dedupe_key, destination, state, CASE WHEN ordering_key IS NULL THEN created_at ELSE greatest(created_at,
			max(coalesce(finished_at, CASE WHEN state = 'cancelled' THEN created_at ELSE now() END)) OVER earlier) END AS since
		FROM outbox.messages WHERE state = 'pending' OR ordering_key IS NOT NULL
		WINDOW earlier AS (PARTITION BY ordering_key ORDER BY id ROWS UNBOUNDED PRECEDING EXCLUDE CURRENT ROW)
	)
	SELECT dedupe_key, destination, idle
	FROM turns, LATERAL (SELECT now() - greatest(since, max(at)) AS idle FROM outbox.journal WHERE message_id = id) j
	WHERE state = 'pending' AND since < now() - $1::interval AND idle > $1`

// concern is an entry of "dispatcher status --json".
type concern struct{ Kind, Destination string }

// explains reports whether the entry would lead an operator to a destination's stuck message.
// The other kinds, such as failed, are listed all through a run.
func (c concern) explains(destination string) bool {
	return (c.Destination == destination || c.Destination == "") &&
		slices.Contains([]string{"stalled", "database_error", "held", "paused", "unserved", "behind", "needs_fix"}, c.Kind)
}

// lookout compares what is stuck with what needs attention.
type lookout struct {
	// listedAt is when status last explained each destination.
	listedAt map[string]time.Time
	// stuck has every message that was stuck, and whether that was ever unseen.
	stuck map[string]bool
	// reasons counts how often status gave each kind of reason for a destination with an idle message.
	reasons map[concern]int
}

func newLookout() *lookout {
	return &lookout{listedAt: map[string]time.Time{}, stuck: map[string]bool{}, reasons: map[concern]int{}}
}

func (l *lookout) note(now time.Time, idle []idleRow, attention []concern) {
	for _, c := range attention {
		for _, name := range destinationNames {
			if c.explains(name) && slices.ContainsFunc(idle, func(r idleRow) bool { return r.Destination == name }) {
				l.listedAt[name] = now
				l.reasons[concern{c.Kind, name}]++
			}
		}
	}
	for _, r := range idle {
		if r.Idle >= stuckAfter {
			l.stuck[r.Key] = l.stuck[r.Key] || now.Sub(l.listedAt[r.Destination]) > seenWithin
		}
	}
}

// watch looks every two seconds until the context ends. It passes over a moment at which the database is down.
func (w *world) watch(ctx context.Context, l *lookout) {
	for ; ctx.Err() == nil; duration.Sleep(ctx, 2*time.Second) {
		idle, err := query[idleRow](ctx, w.db.url(), selectIdle, stuckAfter-seenWithin)
		if err != nil || len(idle) == 0 {
			continue
		}
		cmd := exec.CommandContext(ctx, w.daemons[0].binary, "status", "--json")
		cmd.Dir, cmd.Env = w.dir, []string{"DATABASE_URL=" + w.db.url()}
		var status struct{ Attention []concern }
		if out, err := cmd.Output(); err == nil && json.Unmarshal(out, &status) == nil {
			l.note(time.Now(), idle, status.Attention)
		}
	}
}

// judge adds the findings, and returns how many messages were stuck.
func (l *lookout) judge(v *verdict) int {
	for key, unseen := range l.stuck {
		if unseen {
			v.find(stuckUnseen, key, "nothing happened to it for a minute, and status gave no reason")
		}
	}
	if len(l.stuck) == 0 {
		v.find(unproven, forgotten.key, "the run never saw it stuck")
	}
	return len(l.stuck)
}
