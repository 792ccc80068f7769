package dispatch

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"
)

func loggedTroubles() (*troubles, *strings.Builder) {
	var log strings.Builder
	return &troubles{log: slog.New(slog.NewTextHandler(&log, nil)), open: map[subject]*trouble{}}, &log
}

func TestTroubleIsLoggedAtItsStartItsEndAndTwiceAMinute(t *testing.T) {
	ts, log := loggedTroubles()
	claims := subject{step: stepClaim}
	ts.end(claims, noon)
	for second := range 70 {
		ts.fail(Trouble{Step: stepClaim, Err: errors.New("away")}, noon.Add(time.Duration(second)*time.Second))
	}
	end := noon.Add(70 * time.Second)
	if open := ts.list(end); len(open) != 1 || !open[0].Since.Equal(noon) {
		t.Errorf("while it lasts, the troubles are %+v", open)
	}
	ts.end(claims, end)
	ts.end(claims, end)
	if text := log.String(); strings.Count(text, "error=away") != 3 || strings.Count(text, "is back") != 1 || !strings.Contains(text, "after=1m10s") {
		t.Errorf("the log is:\n%s", text)
	}
	if open := ts.list(end); len(open) != 0 {
		t.Errorf("after its end, the troubles are %+v", open)
	}
}

func TestTroubleOfMessagesLastsUntilEachSucceedsOrIsNoLongerSeen(t *testing.T) {
	ts, _ := loggedTroubles()
	about := subject{stepBegin, "email"}
	for id := range int64(2) {
		ts.failFor(about, id, "k", errors.New("refused"), noon)
	}
	ts.endFor(about, 0, noon)
	ts.endFor(about, 7, noon)
	if open := ts.list(noon.Add(time.Second)); len(open) != 1 || open[0].Messages != 1 {
		t.Errorf("with one message left, the troubles are %+v", open)
	}
	if open := ts.list(noon.Add(time.Minute)); len(open) != 0 {
		t.Errorf("a minute after the last failure, the troubles are %+v", open)
	}
}

func TestTroubledMessagesWaitLongerTheMoreTheyAre(t *testing.T) {
	for _, c := range []struct {
		lasted   time.Duration
		messages int
		want     time.Duration
	}{{0, 6000, 100 * ms}, {time.Hour, 1, time.Second}, {time.Hour, 6000, 12 * time.Second}, {time.Hour, 1e6, 30 * time.Second}} {
		if got := troubledWait(c.lasted, c.messages); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
