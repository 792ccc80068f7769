package ops

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

// SeeLane reads the version of a destination or an endpoint, or returns ErrNoDestination.
func (o *Operator) SeeLane(ctx context.Context, name string) (outbox.LaneVersion, error) {
	v, known, err := o.Store.LaneVersion(ctx, name)
	if err == nil && !known {
		err = fmt.Errorf("%w %q", ErrNoDestination, name)
	}
	return v, err
}

// ChangeLaneAsSeen pauses, resumes or probes, unless the lane has changed since it was at the version seen.
func (o *Operator) ChangeLaneAsSeen(ctx context.Context, name string, action outbox.LaneAction, seen outbox.LaneVersion) (Answer, error) {
	for range mostTries {
		now, err := o.SeeLane(ctx, name)
		if err != nil {
			return Answer{}, err
		}
		if answer := LaneSince(seen, now, action); answer.Standing != Open {
			return answer, nil
		}
		if err := o.Store.ChangeLaneAt(ctx, name, action, now); err == nil {
			return Answer{Standing: Done}, nil
		} else if !errors.Is(err, outbox.ErrMoved) {
			return Answer{}, err
		}
	}
	return keepsChanging, nil
}

// LaneSince judges an action by what has happened to a lane between two versions. A hold
// that began or ended matters only to a probe, so nothing that the daemon does delays a pause.
func LaneSince(seen, now outbox.LaneVersion, action outbox.LaneAction) Answer {
	at := func(microseconds int64) string { return atClock(time.UnixMicro(microseconds)) }
	paused, resumed := now.PausedAt != 0, now.ResumedAt != seen.ResumedAt
	switch {
	case action == outbox.PauseLane && paused:
		return Answer{AlreadyDone, "was paused " + at(now.PausedAt)}
	case action == outbox.ResumeLane && !paused && resumed:
		return Answer{AlreadyDone, "was resumed " + at(now.ResumedAt)}
	case action == outbox.ResumeLane && !paused:
		return Answer{Outdated, "is not paused"}
	case action == outbox.ResumeLane && now.PausedAt != seen.PausedAt:
		return Answer{Outdated, "was paused again " + at(now.PausedAt) + ", and stays paused"}
	case action == outbox.ResumeLane:
	case paused:
		return Answer{Outdated, "was paused " + at(now.PausedAt) + ", and stays paused"}
	case resumed:
		return Answer{Outdated, "was paused, and then resumed " + at(now.ResumedAt)}
	case action == outbox.PauseLane:
	case now.ProbeAskedAt != seen.ProbeAskedAt:
		return Answer{AlreadyDone, "had its probe brought forward " + at(now.ProbeAskedAt)}
	case now.HeldAt == 0:
		return Answer{Outdated, "is no longer held"}
	case now.HeldAt != seen.HeldAt:
		return Answer{Outdated, "recovered, and was held again " + at(now.HeldAt)}
	}
	return Answer{Standing: Open}
}
