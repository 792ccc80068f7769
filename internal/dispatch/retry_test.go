package dispatch

import (
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

func TestRetryComesNoLaterThanTheMessagesDeadlines(t *testing.T) {
	const backoff, giveUpAfter, window = 10 * time.Minute, 72 * time.Hour, 23 * time.Hour
	settings := &senders.Settings{KeyWindow: window, Retry: senders.Retry{Initial: 4 * time.Second, GiveUpAfter: giveUpAfter}}
	giveUpIn := func(left time.Duration) dedupe.Row { return dedupe.Row{TriedFor: giveUpAfter - left} }
	windowEndsIn := func(left time.Duration, inDoubt bool) dedupe.Row {
		r := dedupe.Row{CreatedAt: noon.Add(left - window)}
		if inDoubt {
			r.DoubtSince = r.CreatedAt
		}
		return r
	}
	for name, c := range map[string]struct {
		row                    dedupe.Row
		free                   bool // The request did not count as an attempt.
		took, retryAfter, want time.Duration
	}{
		"no deadline":               {want: backoff},
		"a longer Retry-After":      {retryAfter: time.Hour, want: time.Hour},
		"a shorter Retry-After":     {retryAfter: time.Second, want: backoff},
		"give_up_after is near":     {row: giveUpIn(time.Minute), took: 10 * time.Second, want: 50 * time.Second},
		"give_up_after has passed":  {row: giveUpIn(0), want: backoff},
		"throttled near giving up":  {row: giveUpIn(time.Minute), free: true, want: backoff},
		"send_before is near":       {row: dedupe.Row{SendBefore: noon.Add(time.Minute)}, want: time.Minute},
		"send_before has passed":    {row: dedupe.Row{SendBefore: noon.Add(-time.Minute)}, want: 0},
		"Retry-After outlasts it":   {row: dedupe.Row{SendBefore: noon.Add(time.Minute)}, retryAfter: time.Hour, want: time.Hour},
		"the window is long":        {row: windowEndsIn(time.Hour, true), want: backoff},
		"half of the window's rest": {row: windowEndsIn(time.Minute, true), want: 30 * time.Second},
		"at least retry.initial":    {row: windowEndsIn(6*time.Second, true), want: 4 * time.Second},
		"the window's last moment":  {row: windowEndsIn(time.Second, true), want: time.Second},
		"the window has ended":      {row: windowEndsIn(0, true), want: backoff},
		"not in doubt":              {row: windowEndsIn(time.Minute, false), want: backoff},
	} {
		f := failure{next: dedupe.Next{Row: c.row, Spent: !c.free}, took: c.took, retryAfter: c.retryAfter, backoff: backoff}
		if got := retryDelay(settings, f, noon); got != c.want {
			t.Errorf("%s: waits %s, want %s", name, got, c.want)
		}
	}
}
