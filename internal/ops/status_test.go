package ops_test

import (
	"cmp"
	"slices"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/ops"
)

func attention(r *apptest.Rig, kind ops.Kind) (subjects []string) {
	status, err := operator(r).Status(r.T.Context())
	r.Must(err)
	for _, c := range status.Attention() {
		if c.Kind == kind {
			subjects = append(subjects, cmp.Or(c.Key, c.Destination))
		}
	}
	return subjects
}

func TestAnOrderingKeyIsBlockedOnlyIfItsFirstMessageIsStuck(t *testing.T) {
	r := newRig(t)
	r.Exec(`SELECT outbox.enqueue(k || i, 'crm', '1', ordering_key => k, send_after => CASE i WHEN delayed THEN now() + '1 day' END)
		FROM (VALUES ('first', 3, 1), ('second', 3, 2), ('none', 3, 0), ('alone', 1, 1), ('longest', 4, 1)) v (k, n, delayed),
		     generate_series(1, n) i ORDER BY k, i`)
	if got := attention(r, ops.KindBlocked); !slices.Equal(got, []string{"longest1", "first1"}) {
		t.Errorf("%q block others", got)
	}
}

func TestEndpointsThatAreOnlyRetryingHideNoFailedOne(t *testing.T) {
	r := newRig(t)
	r.Exec(`INSERT INTO outbox.endpoints (id, url) SELECT 'ep_' || i, 'https://acme.test/' FROM generate_series(1, 7) i`)
	r.Exec(`SELECT outbox.enqueue('k' || i, 'ep_' || i, '1') FROM generate_series(1, 6) i`)
	r.Exec(`UPDATE outbox.queue SET waits = 1, attempts = 1, due_at = now() + '1 hour'`)
	r.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, state) VALUES ('k7', 'ep_7', '1', 'failed')`)
	if failed, failing := attention(r, ops.KindFailed), attention(r, ops.KindFailing); !slices.Equal(failed, []string{"ep_7"}) || len(failing) != 4 {
		t.Errorf("%q have failed messages, and %q are failing", failed, failing)
	}
}
