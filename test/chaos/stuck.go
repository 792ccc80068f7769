//go:build unix

package main

import (
	"context"
	"encoding/json"
	"slices"
	"sync/atomic"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/duration"
)

const (
	// stuckAfter is how long a pending message may go with no attempt or look.
	stuckAfter = time.Minute
	// behindAfter takes its place while a backlog moves. It is when status calls a destination behind.
	behindAfter = 5*time.Minute + seenWithin
	// seenWithin is how recently status must then have listed a reason.
	seenWithin = 10 * time.Second
	// noticeTime is how long a daemon that has just started needs to report a stalled message.
	noticeTime = 45 * time.Second
)

// idleRow is a pending message to which nothing has happened for a while.
type idleRow struct {
	Key, Destination string
	Idle             time.Duration
	NeedsApproval    bool
	// Backlog means that its destination has just finished many messages that had waited too.
	Backlog bool
}

// inLine reports whether the message may only be waiting its turn, and not for so long that status must say so.
func (r idleRow) inLine() bool {
	return r.Backlog && r.Idle < behindAfter && !r.NeedsApproval && r.Key != forgotten.key
}

// selectIdle goes by the ledger and the journal, not by the queue. A message does not count
// while an earlier one with its ordering key is unfinished, nor a follow-up while its charge is, or
// another that may have had its effect: that one is judged instead.
const selectIdle = `
	WITH turns AS (
		SELECT id, dedupe_key, destination, state, error_code, CASE WHEN ordering_key IS NULL THEN created_at ELSE greatest(created_at,
			max(coalesce(finished_at, CASE WHEN state = 'cancelled' THEN created_at ELSE now() END)) OVER earlier) END AS since
		FROM outbox.messages WHERE state = 'pending' OR ordering_key IS NOT NULL
		WINDOW earlier AS (PARTITION BY ordering_key ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
	), backlogs AS MATERIALIZED (
		SELECT destination FROM outbox.messages
		WHERE created_at < now() - $2::interval AND finished_at > now() - $2::interval
		GROUP BY destination HAVING count(*) > $3
	)
	SELECT dedupe_key, destination, idle, (error_code = 'needs_approval') IS TRUE, destination IN (TABLE backlogs)
	FROM turns, LATERAL (SELECT now() - greatest(since, max(at)) AS idle FROM outbox.journal WHERE message_id = id) j
	WHERE state = 'pending' AND since < now() - $1::interval AND idle > $1 AND NOT EXISTS (
		SELECT FROM outbox.follow_ups f JOIN outbox.messages c ON c.dedupe_key = f.charge_key
		WHERE f.message_id = turns.id AND (coalesce(c.finished_at, now()) > now() - $1::interval OR EXISTS (
			SELECT FROM outbox.follow_ups o JOIN outbox.messages m ON m.id = o.message_id
			WHERE o.charge_key = f.charge_key AND m.id <> turns.id AND m.doubt_since IS NOT NULL)))`

// concern is an entry of "dispatcher status --json".
type concern struct{ Kind, Destination string }

// explains reports whether the entry would lead an operator to a stuck message.
// The other kinds, such as failed, are listed all through a run.
func (c concern) explains(r idleRow) bool {
	if r.NeedsApproval {
		return c.Destination == r.Destination && c.Kind == "needs_approval"
	}
	return (c.Destination == r.Destination || c.Destination == "") &&
		slices.Contains([]string{"stalled", "database_error", "held", "paused", "unserved", "behind", "needs_fix"}, c.Kind)
}

// class is what a reason can tell of a message.
func (r idleRow) class() idleRow {
	return idleRow{Destination: r.Destination, NeedsApproval: r.NeedsApproval}
}

// lookout compares what is stuck with what needs attention.
type lookout struct {
	// listedAt is when status last explained each class of message.
	listedAt map[idleRow]time.Time
	// inLine has every message that waited a minute in a moving backlog, with no reason from status.
	inLine map[string]bool
	// stuck has every message that was stuck, and whether that was ever unseen.
	stuck map[string]bool
	// reasons counts how often status gave each kind of reason for a destination with an idle message.
	reasons map[concern]int
	// sawForgotten means that the forgotten webhook has been judged.
	sawForgotten atomic.Bool
}

func newLookout() *lookout {
	return &lookout{listedAt: map[idleRow]time.Time{}, inLine: map[string]bool{}, stuck: map[string]bool{}, reasons: map[concern]int{}}
}

func (l *lookout) note(now time.Time, idle []idleRow, attention []concern) {
	classes := map[idleRow]bool{}
	for _, r := range idle {
		classes[r.class()] = true
	}
	for _, c := range attention {
		for class := range classes {
			if c.explains(class) {
				l.listedAt[class] = now
				l.reasons[concern{c.Kind, class.Destination}]++
			}
		}
	}
	for _, r := range idle {
		unseen := now.Sub(l.listedAt[r.class()]) > seenWithin
		switch {
		case r.Idle < stuckAfter:
		case unseen && r.inLine():
			l.inLine[r.Key] = true
		default:
			l.stuck[r.Key] = l.stuck[r.Key] || unseen
			if r.Key == forgotten.key {
				l.sawForgotten.Store(true)
			}
		}
	}
}

// watch looks every two seconds until the context ends. It passes over a moment at which the database is down,
// and the time just after a restore, which has restarted every watchdog at once.
func (w *world) watch(ctx context.Context, l *lookout) {
	for ; ctx.Err() == nil; duration.Sleep(ctx, 2*time.Second) {
		idle, err := query[idleRow](ctx, w.db.url(), selectIdle, stuckAfter-seenWithin, seenWithin, processes*concurrency)
		if err != nil || len(idle) == 0 || time.Now().Unix() < w.watchedFrom.Load() {
			continue
		}
		if attention, err := w.attention(ctx); err == nil {
			l.note(time.Now(), idle, attention)
		}
	}
}

// attention is what "dispatcher status" says needs it.
func (s *site) attention(ctx context.Context) ([]concern, error) {
	out, err := s.command(ctx, "status", "--json").Output()
	if err != nil {
		return nil, err
	}
	var status struct{ Attention []concern }
	err = json.Unmarshal(out, &status)
	return status.Attention, err
}

// judge adds the findings, and returns how many messages were stuck.
func (l *lookout) judge(v *verdict) int {
	for key, unseen := range l.stuck {
		if unseen {
			v.find(stuckUnseen, key, "nothing happened to it for a minute, and status gave no reason")
		}
	}
	return len(l.stuck)
}
