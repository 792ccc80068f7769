package outbox_test

import (
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

func TestWhatTheDriverRefusesIsNoOutage(t *testing.T) {
	r := newRig(t)
	// JSON has no form for such a year.
	unwritable := outbox.Change{MessageID: 1, DueAt: time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC)}
	_, unencoded := r.Store.Record(t.Context(), outbox.Results{Changes: []outbox.Change{unwritable}})
	_, unscanned := outbox.Value[int64](t.Context(), r.Store, `SELECT NULL::bigint`)
	for _, err := range []error{unencoded, unscanned} {
		if err == nil || outbox.Unreachable(err) {
			t.Errorf("got %v, want a refusal of that statement alone", err)
		}
	}
}
