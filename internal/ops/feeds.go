package ops

import (
	"fmt"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/duration"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

// unreadAfter is how long an outcome may wait before its feed needs attention.
const unreadAfter = time.Hour

func (s Status) feedConcerns() (all []Concern) {
	for _, f := range s.Feeds {
		if f.OldestSeconds <= unreadAfter.Seconds() {
			continue
		}
		n := CountOf(f.Waiting, "outcome")
		if f.Waiting == outbox.MostOutcomesCounted {
			n = "at least " + n
		}
		all = append(all, Concern{
			Kind: KindFeedUnread, Consumer: f.Consumer, Count: f.Waiting,
			Message: fmt.Sprintf("%s waiting in this consumer's feed, the oldest for more than %s. Check that the application "+
				"calls take_outcomes and commits. If the consumer is retired, end its feed with the SQL function unsubscribe.",
				n, duration.Format(unreadAfter)),
		})
	}
	return all
}
