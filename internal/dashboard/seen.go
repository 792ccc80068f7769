package dashboard

import (
	"errors"
	"fmt"
	"net/url"

	"github.com/outbox-dispatcher/dispatcher/internal/ops"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

// Each form has the field "seen": the version of the message or lane that its page
// showed. A request without it acts on what is there when it arrives.

var errBadSeen = errors.New("the field seen is malformed")

func messageSeen(v outbox.MessageVersion) string {
	return fmt.Sprintf("%d.%d.%d.%s", v.Actions, v.Content, v.Progress, v.State)
}

func readMessageSeen(form url.Values, now outbox.MessageVersion) (v outbox.MessageVersion, _ error) {
	if !form.Has("seen") {
		return now, nil
	}
	if _, err := fmt.Sscanf(form.Get("seen"), "%d.%d.%d.%s", &v.Actions, &v.Content, &v.Progress, &v.State); err != nil {
		return v, errBadSeen
	}
	return v, nil
}

func laneSeen(v outbox.LaneVersion) string {
	return fmt.Sprintf("%d.%d.%d.%d", v.PausedAt, v.ResumedAt, v.HeldAt, v.ProbeAskedAt)
}

func readLaneSeen(form url.Values, now outbox.LaneVersion) (v outbox.LaneVersion, _ error) {
	if !form.Has("seen") {
		return now, nil
	}
	if _, err := fmt.Sscanf(form.Get("seen"), "%d.%d.%d.%d", &v.PausedAt, &v.ResumedAt, &v.HeldAt, &v.ProbeAskedAt); err != nil {
		return v, errBadSeen
	}
	return v, nil
}

// tell puts an answer in words. Done is the sentence for an action that was applied.
func tell(a ops.Answer, subject, done string) banner {
	switch a.Standing {
	case ops.Done:
		return banner{"good", done}
	case ops.AlreadyDone:
		return banner{"accent", fmt.Sprintf("Already done: %s %s.", subject, a.Why)}
	case ops.Outdated:
		return banner{"warn", fmt.Sprintf("Nothing was changed, because your page was out of date: %s %s.", subject, a.Why)}
	default:
		return banner{"bad", fmt.Sprintf("Nothing was changed for %s: %s.", subject, a.Why)}
	}
}

// succeeded reports whether the person has what they asked for.
func succeeded(a ops.Answer) bool { return a.Standing == ops.Done || a.Standing == ops.AlreadyDone }
