package outbox_test

import (
	"errors"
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

func TestDetailHasTheHistoryAndTheSafeNextStep(t *testing.T) {
	r := newRig(t)
	r.Enqueue("bill", apptest.Billing, apptest.ChargePayload)
	r.Drain()
	r.Exec(`SELECT outbox.enqueue('o' || i, 'crm', '1', ordering_key => 'o', send_after => 'infinity') FROM generate_series(1, 2) i`)
	r.Exec(`SELECT outbox.erase('bill')`)

	bill, err := r.Store.Detail(t.Context(), "bill")
	r.Must(err)
	if bill.Payload != nil || bill.Charge.Amount != 1999 || len(bill.History) != 2 || bill.History[0].Outcome != "sent" || len(bill.Actions) != 0 {
		t.Errorf("the charge is %+v", bill)
	}
	follower, err := r.Store.Detail(t.Context(), "o2")
	r.Must(err)
	if !strings.Contains(follower.NextStep, "behind o1") || !slices.Equal(follower.Actions, []string{"cancel"}) {
		t.Errorf("the follower is %+v", follower)
	}
	if _, err := r.Store.Detail(t.Context(), "none"); !errors.Is(err, outbox.ErrNoMessage) {
		t.Errorf("an unknown key gave %v", err)
	}
}

func TestNextStepForAnUnknownChargeFitsItsCause(t *testing.T) {
	r := newRig(t)
	r.Drain()
	for code, want := range map[string]string{
		"provider_error": "Stripe may still complete it", "stored_error": "Stripe may still complete it",
		"multiple_matches": "refund all but one", "amount_mismatch": "put the difference right", "not_found": "there and paid",
	} {
		r.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, state, error_code) VALUES ($1, 'billing', $2, 'unknown', $1)`,
			code, apptest.ChargePayload)
		d, err := r.Store.Detail(t.Context(), code)
		if r.Must(err); !strings.Contains(d.NextStep, want) {
			t.Errorf("%s: %q does not say %q", code, d.NextStep, want)
		}
	}
}
