package audit_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/stripe"
)

func paidBy(customer string) func(*fakestripe.Intent) {
	return func(i *fakestripe.Intent) { i.Customer = customer }
}

// seedHistory adds pages of other customers' payments, from before the period.
func seedHistory(r *apptest.Rig, pages int) {
	for i := range pages * stripe.PageSize {
		seed(r, fmt.Sprint("old", i), 100*day, paidBy(fmt.Sprint("cus_old", i)))
	}
}

func TestAuditFindsAnOldTwinTheCheaperWay(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ customers, oldPages, lists int }{
		"few customers, by customer":     {3, 20, 1 + 2 + 3},
		"short history, by account list": {30, 2, 1 + 3},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, fakestripe.Options{})
			shared := *r.Destination(apptest.Billing)
			shared.Name = "billing2"
			r.Config.Destinations = append(r.Config.Destinations, shared)
			seedHistory(r, c.oldPages)
			for i := range c.customers {
				key := fmt.Sprint("k", i)
				imported(r, key, dedupe.StateSent, day, seed(r, key, day, paidBy("cus_"+key)))
			}
			seed(r, "k1", 400*day, paidBy("cus_k1"))
			wantFindings(r, "paid_twice k1")
			// One more request shows that the second destination has the same account.
			if lists := r.Stripe.Count(fakestripe.OpList); lists != c.lists+1 {
				t.Errorf("%d requests, want %d", lists, c.lists+1)
			}
		})
	}
}

func TestAuditFindsTheOldPaymentOfACustomerWhoseListIsHidden(t *testing.T) {
	t.Parallel()
	for _, absent := range []fakestripe.ListBehavior{fakestripe.ListEmpty, fakestripe.ListError, fakestripe.ListHistory} {
		t.Run(fmt.Sprint(absent), func(t *testing.T) {
			r := newRig(t, fakestripe.Options{AbsentCustomerList: absent})
			seedHistory(r, 2)
			imported(r, "k", dedupe.StateSent, day, seed(r, "k", day))
			seed(r, "k", 400*day)
			r.Stripe.SetCustomer("cus_1", fakestripe.CustomerDeleted)
			wantFindings(r, "paid_twice k")
			r.Stripe.SetAPIKey(apptest.StripeKey, fakestripe.KeyNoCustomers)
			wantFindings(r, "paid_twice k")
		})
	}
}

func TestAuditFindsTheOldPaymentOfARowThatNamesNoCustomer(t *testing.T) {
	r := newRig(t, fakestripe.Options{})
	seedHistory(r, 2)
	for _, state := range []dedupe.State{dedupe.StateSent, dedupe.StateFailed} {
		imported(r, string(state), state, day, "")
		seed(r, string(state), 400*day)
	}
	wantFindings(r, "failed_but_paid failed")
}

func TestFaultyRowDoesNotMakeTheAuditReadEverything(t *testing.T) {
	r := newRig(t, fakestripe.Options{AbsentCustomerList: fakestripe.ListError})
	seedHistory(r, 10)
	r.Stripe.SetCustomer("cus_typo", fakestripe.CustomerMissing)
	r.Stripe.SetCustomer("cus_live", fakestripe.CustomerOtherMode)
	r.Enqueue("decimal", apptest.Billing, strings.Replace(apptest.ChargePayload, "1999", "19.99", 1))
	for _, customer := range []string{"cus_typo", "cus_live"} {
		r.Enqueue(customer, apptest.Billing, strings.Replace(apptest.ChargePayload, "cus_1", customer, 1))
	}
	r.Exec(`SELECT outbox.cancel(dedupe_key) FROM outbox.messages`)
	seed(r, "decimal", 400*day)
	wantFindings(r, "failed_but_paid decimal")
	if lists := r.Stripe.Count(fakestripe.OpList); lists != 1+2+3 {
		t.Errorf("%d requests", lists)
	}
}
