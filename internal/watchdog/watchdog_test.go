package watchdog

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

func TestOnlyAMessageThatStaysAtTheFrontIsStuck(t *testing.T) {
	// Each letter is one round's front: a digit is another message, r is the same one after a
	// retry, and a dot is none. The result has a ! for each round that finds it stuck.
	for rounds, want := range map[string]string{
		"aaaa":    "..!!",
		"1234":    "....",
		"aarr":    "....",
		"a.a1a":   "....!",
		"aa....a": ".......",
		"aaa....": "..!!!!.",
	} {
		var f fronts
		got := ""
		for _, c := range rounds {
			now := []outbox.Front{{ID: int64(c), DueFor: stuckFor}}
			switch c {
			case '.':
				now = nil
			case 'r':
				now[0].ID, now[0].DueAt = 'a', time.Unix(1, 0)
			}
			if f.see(now)['a'].stuck() {
				got += "!"
			} else {
				got += "."
			}
		}
		if got != want {
			t.Errorf("%s gives %s; want %s", rounds, got, want)
		}
	}
}

func TestOnlyAFailureThatLastsIsATrouble(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var failing []outbox.Trouble
		w := New(Config{ReconcileInterval: time.Minute, Failing: func() []outbox.Trouble { return append([]outbox.Trouble{}, failing...) }})
		expect := func(when string, n int) {
			t.Helper()
			if got := w.Troubles(); len(got) != n {
				t.Errorf("%s: %+v", when, got)
			}
		}
		failing = []outbox.Trouble{{Step: "claim", Since: time.Now()}}
		w.NoteChore("erase", errors.New("refused"))
		expect("at once", 0)
		time.Sleep(w.Round)
		expect("before the chore's next try", 1)
		w.NoteChore("erase", errors.New("refused"))
		expect("after it", 2)

		for i := range 100 {
			failing = append(failing, outbox.Trouble{Destination: fmt.Sprint("ep_", i)})
		}
		if got := w.Troubles(); len(got) != mostFailing || got[0].Step == "" || got[1].Step == "" {
			t.Errorf("endpoints crowd out the rest: %+v", got)
		}
		failing = nil
		w.NoteChore("erase", nil)
		expect("once both work", 0)
	})
}
