package outbox_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

func TestListPagesThroughEachFilter(t *testing.T) {
	r := newRig(t)
	r.EnqueueMany("hook/", apptest.CRM, "1", 3)
	r.Enqueue("bill_1", apptest.Billing, apptest.ChargePayload)
	r.Enqueue("bill-2", apptest.Billing, "{}")
	r.Drain()
	r.EnqueueMany("wait/", "nobody", "1", 3)
	r.Exec(`UPDATE outbox.messages SET created_at = '-infinity' WHERE dedupe_key = 'hook/1'`)

	for want, f := range map[string]outbox.Filter{
		"wait/3 wait/2 wait/1 bill-2 bill_1 hook/3 hook/2 hook/1": {},
		"wait/3 wait/2 wait/1": {State: dedupe.StatePending, Destination: "nobody"},
		"wait/2":               {State: dedupe.StatePending, Key: "*2"},
		"bill-2":               {State: dedupe.StateFailed},
		"bill_1":               {Key: "bill_?"},
		"bill_1 ":              {Customer: "cus_1"},
		"hook/3 hook/2":        {Destination: apptest.CRM, Since: time.Now().Add(-time.Hour)},
		"hook/3 hook/2 hook/1": {Key: "*/*", Destination: apptest.CRM},
		"wait/1 hook/1 bill_1": {Key: "*1"},
	} {
		var got []string
		for after := ""; ; after = got[len(got)-1] {
			page, err := r.Store.List(t.Context(), f, after, 2)
			r.Must(err)
			if len(page) == 0 {
				break
			}
			for _, m := range page {
				got = append(got, m.Key)
			}
		}
		if !slices.Equal(got, strings.Fields(want)) {
			t.Errorf("%+v gave %v, want %s", f, got, want)
		}
	}
}
