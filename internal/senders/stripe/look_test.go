package stripe_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/stripe"
)

func (r *rig) seedOthers(account string, n int) {
	for i := range n {
		r.Seed(fakestripe.Intent{Account: account, Customer: "cus_1", Amount: 1999, BillingKey: "other/" + strconv.Itoa(i)})
	}
}

func TestLostChargeIsFoundOnTheLastPageDespiteClockSkew(t *testing.T) {
	t.Parallel()
	var behind clock
	behind.advance(-13 * time.Hour)
	r := newRig(t, fakestripe.Options{Now: behind.now}, everyField)
	r.fail(fakestripe.OpCreate, 1, fakestripe.Fault{Kind: fakestripe.DropAfter})
	r.send()
	r.ExpireKeys()
	r.seedOthers("acct_1", 250)

	paced := 0
	got := r.sender.Look(t.Context(), senders.LookRequest{
		Key: key, Frozen: r.frozen, Since: time.Now(), Pace: func(context.Context) error { paced++; return nil },
	})
	wantLookResult(t, got, dedupe.Match, dedupe.Sent, "")
	if got.Result.ProviderID != r.Intents(wireKey)[0].ID || paced != 3 || r.Count(fakestripe.OpList) != 3 {
		t.Errorf("got %+v after %d paced requests", got, paced)
	}
	r.wantEffects(1)
}

func TestListIsJudgedByItsMatches(t *testing.T) {
	t.Parallel()
	type intents = []fakestripe.Intent
	for name, tc := range map[string]struct {
		seed    intents
		verdict dedupe.Verdict
		outcome dedupe.Outcome
		code    string
	}{
		"none":           {nil, dedupe.NoMatch, dedupe.Doubt, ""},
		"other account":  {intents{{Amount: 1999, Account: "acct_1"}}, dedupe.NoMatch, dedupe.Doubt, ""},
		"processing":     {intents{{Amount: 1999, Status: "processing"}}, dedupe.Match, dedupe.Processing, ""},
		"declined":       {intents{{Amount: 1999, Status: fakestripe.StatusDeclined, DeclineCode: "lost_card"}}, dedupe.Match, dedupe.Declined, "lost_card"},
		"two":            {intents{{Amount: 1999}, {Amount: 1999}}, dedupe.Conflict, dedupe.Doubt, "multiple_matches"},
		"other amount":   {intents{{Amount: 2000}}, dedupe.Conflict, dedupe.Doubt, "amount_mismatch"},
		"other currency": {intents{{Amount: 1999, Currency: "eur"}}, dedupe.Conflict, dedupe.Doubt, "amount_mismatch"},
		"new status":     {intents{{Amount: 1999, Status: "teleported"}}, dedupe.Conflict, dedupe.Doubt, "unexpected_status"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, fakestripe.Options{PageSize: 2}, visa)
			r.seedOthers("", 3)
			for _, intent := range tc.seed {
				intent.Customer, intent.BillingKey = "cus_1", wireKey
				r.Seed(intent)
				r.seedOthers("", 3)
			}
			got := r.look("")
			wantLookResult(t, got, tc.verdict, tc.outcome, tc.code)
			if got.Age <= 0 || r.Count(fakestripe.OpCreate) != 0 {
				t.Errorf("age %v and %d creates", got.Age, r.Count(fakestripe.OpCreate))
			}
		})
	}
}

func TestFailedOrPartialListProvesNothing(t *testing.T) {
	t.Parallel()
	const unreadable = senders.CodeUnreadableReply
	for name, tc := range map[string]struct {
		fault   fakestripe.Fault
		outcome dedupe.Outcome
		code    string
	}{
		"500":            {fakestripe.Fault{Kind: fakestripe.Error500}, dedupe.Doubt, "server_error"},
		"truncated":      {fakestripe.Fault{Kind: fakestripe.Truncate}, dedupe.Doubt, unreadable},
		"empty object":   {fakestripe.Fault{Kind: fakestripe.EmptyObject}, dedupe.Doubt, unreadable},
		"rate limit":     {fakestripe.Fault{Kind: fakestripe.RateLimit}, dedupe.Throttled, "rate_limited"},
		"401":            {fakestripe.Fault{Kind: fakestripe.Unauthorized}, dedupe.Held, "invalid_api_key"},
		"lost cursor":    {stripeError(400, invalidRequest, "resource_missing"), dedupe.Doubt, "resource_missing"},
		"no data":        {canned(200, `{"object": "list", "has_more": false}`), dedupe.Doubt, unreadable},
		"no has_more":    {canned(200, `{"object": "list", "data": []}`), dedupe.Doubt, unreadable},
		"empty but more": {canned(200, `{"object": "list", "data": [], "has_more": true}`), dedupe.Doubt, unreadable},
		"no metadata":    {canned(200, `{"object": "list", "data": [{"id": "pi_1", "status": "succeeded"}], "has_more": false}`), dedupe.Doubt, unreadable},
		"same page":      {canned(200, `{"object": "list", "data": [{"id": "pi_top", "status": "succeeded", "metadata": {}}], "has_more": true}`), dedupe.Doubt, unreadable},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for _, firstPage := range []string{"other", wireKey} {
				r := newRig(t, fakestripe.Options{PageSize: 1}, visa)
				r.seedOthers("", 1)
				r.Seed(fakestripe.Intent{ID: "pi_top", Customer: "cus_1", Amount: 1999, BillingKey: firstPage})
				r.fail(fakestripe.OpList, 2, tc.fault)
				wantLookResult(t, r.look(""), dedupe.Inconclusive, tc.outcome, tc.code)
			}
		})
	}
}

func TestEmptyListIsTrustedOnlyForACustomerThatExists(t *testing.T) {
	t.Parallel()
	for _, behavior := range []fakestripe.ListBehavior{fakestripe.ListEmpty, fakestripe.ListHistory, fakestripe.ListError} {
		r := newRig(t, fakestripe.Options{AbsentCustomerList: behavior}, visa)
		r.fail(fakestripe.OpCustomer, 1, fakestripe.Fault{Kind: fakestripe.EmptyObject})
		wantLookResult(t, r.look(""), dedupe.Inconclusive, dedupe.Doubt, "unreadable_reply")
		r.SetCustomer("cus_1", fakestripe.CustomerMissing)
		wantLookResult(t, r.look(""), dedupe.Inconclusive, dedupe.Doubt, "customer_not_found")
		r.SetCustomer("cus_1", fakestripe.CustomerOtherMode)
		wantLookResult(t, r.look(""), dedupe.Inconclusive, dedupe.Blocked, "wrong_mode")
		r.SetCustomer("cus_1", fakestripe.CustomerDeleted)
		wantLookResult(t, r.look(""), dedupe.Unavailable, dedupe.Doubt, "customer_deleted")
	}
}

func TestLackOfAccessToReadDoesNotHoldTheDestination(t *testing.T) {
	t.Parallel()
	for _, state := range []fakestripe.KeyState{fakestripe.KeyWriteOnly, fakestripe.KeyNoCustomers} {
		r := newRig(t, fakestripe.Options{}, visa)
		r.SetAPIKey(apiKey, state)
		wantLookResult(t, r.look(""), dedupe.Inconclusive, dedupe.Doubt, "read_forbidden")
	}
	r := newRig(t, fakestripe.Options{}, everyField)
	r.SetAccountRevoked("acct_1", true)
	wantLookResult(t, r.look(""), dedupe.Inconclusive, dedupe.Doubt, "account_invalid")
}

func TestProcessingChargeIsPolledToItsEnd(t *testing.T) {
	t.Parallel()
	r := newRig(t, fakestripe.Options{}, charge(fakestripe.MethodProcessing, `"stripe_account": "acct_1"`))
	id := r.send().ProviderID
	wantLookResult(t, r.look(id), dedupe.Match, dedupe.Processing, "")
	r.Settle(id, fakestripe.StatusDeclined)
	wantLookResult(t, r.look(id), dedupe.Match, dedupe.Declined, "insufficient_funds")
	r.wantEffects(0)
	r.Settle(id, fakestripe.StatusSucceeded)
	wantLookResult(t, r.look(id), dedupe.Match, dedupe.Sent, "")
	wantResult(t, r.send(), dedupe.Processing, "") // A replay never moves on.
	wantLookResult(t, r.look("pi_none"), dedupe.Inconclusive, dedupe.Doubt, "intent_not_found")
	r.wantEffects(1)
}

func TestEachReadHasItsOwnTimeout(t *testing.T) {
	t.Parallel()
	r := newRig(t, fakestripe.Options{}, visa)
	r.fail(fakestripe.OpList, 1, fakestripe.Fault{During: func() { <-t.Context().Done() }})
	got := r.sender.Look(t.Context(), senders.LookRequest{Key: key, Frozen: r.frozen, Timeout: 50 * time.Millisecond})
	if got.Verdict != dedupe.Inconclusive || got.Result.Code == "" {
		t.Errorf("got %+v", got)
	}
}

func TestAuditSeesEveryIntentOnceOrAnError(t *testing.T) {
	t.Parallel()
	r := newRig(t, fakestripe.Options{}, visa)
	r.seedOthers("acct_1", 250)
	r.seedOthers("", 5)
	r.Seed(fakestripe.Intent{Account: "acct_1", BillingKey: "old", Created: time.Now().Add(-2 * time.Hour)})
	scan := func() (n int, keys map[string]bool, last error) {
		keys = map[string]bool{}
		for intent, err := range r.sender.Intents(t.Context(), "acct_1", time.Now().Add(-time.Hour), time.Minute, nil, nil) {
			if last = err; err == nil {
				n, keys[intent.BillingKey] = n+1, true
			}
		}
		return n, keys, last
	}
	if n, keys, err := scan(); n != 250 || len(keys) != 250 || err != nil {
		t.Errorf("%d intents with %d keys, error %v", n, len(keys), err)
	}
	r.fail(fakestripe.OpList, 5, fakestripe.Fault{Kind: fakestripe.RateLimit})
	var readErr *stripe.ReadError
	if n, _, err := scan(); n != 100 || !errors.As(err, &readErr) || readErr.Result.Outcome != dedupe.Throttled {
		t.Errorf("%d intents, error %v", n, err)
	}
}

func TestRetrieveTellsAbsenceFromFailure(t *testing.T) {
	t.Parallel()
	r := newRig(t, fakestripe.Options{}, visa)
	created := time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)
	id := r.Seed(fakestripe.Intent{BillingKey: "k", Customer: "cus_1", Amount: 70, Created: created})
	want := stripe.Intent{ID: id, BillingKey: "k", Customer: "cus_1", Amount: 70, Currency: "usd", Status: "succeeded", Created: created}
	if got, err := r.sender.Retrieve(t.Context(), "", id, time.Minute, nil, nil); got != want || err != nil {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := r.sender.Retrieve(t.Context(), "acct_1", id, time.Minute, nil, nil); !errors.Is(err, stripe.ErrNoSuchIntent) {
		t.Errorf("in another account: %v", err)
	}
	r.fail(fakestripe.OpRetrieve, 3, canned(404, "no such page"))
	for _, id := range []string{id, r.Seed(fakestripe.Intent{Live: true})} {
		if _, err := r.sender.Retrieve(t.Context(), "", id, time.Minute, nil, nil); err == nil || errors.Is(err, stripe.ErrNoSuchIntent) {
			t.Errorf("%s: %v", id, err)
		}
	}
	_, err := r.sender.Retrieve(t.Context(), "", id, time.Minute, func(context.Context) error { return context.Canceled }, nil)
	if !errors.Is(err, context.Canceled) || r.Count(fakestripe.OpRetrieve) != 4 {
		t.Errorf("a refused pace gave %v", err)
	}
}

func TestChargeIsFoundThoughAnotherProgramDidNotEscapeItsKey(t *testing.T) {
	t.Parallel()
	r := newRig(t, fakestripe.Options{}, visa)
	r.Seed(fakestripe.Intent{Customer: "cus_1", Amount: 1999, BillingKey: dedupe.WireKey(wireKey)})
	wantLookResult(t, r.look(""), dedupe.NoMatch, dedupe.Doubt, "")
	r.Seed(fakestripe.Intent{Customer: "cus_1", Amount: 1999, BillingKey: key})
	wantLookResult(t, r.look(""), dedupe.Match, dedupe.Sent, "")
}
