package stripe_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

func TestOnlyAnErrorAboutThePayerIsADecline(t *testing.T) {
	t.Parallel()
	const (
		invalid    = `"type": "invalid_request_error", `
		card       = `"type": "card_error", `
		unpaid     = `, "payment_intent": {"id": "pi_1", "status": "requires_payment_method"}`
		restricted = `"message": "Your account cannot currently make live charges."`
		unfamiliar = invalid + `"code": "brand_new"`
		replayed   = "Idempotent-Replayed"
	)
	for name, c := range map[string]struct {
		status         int
		fields, header string
		outcome        dedupe.Outcome
		code           string
		limit          int
		confirmNext    bool
	}{
		"restricted":                  {400, invalid + restricted, "", dedupe.Held, "account_restricted", 1, false},
		"restricted, with intent":     {400, invalid + restricted + unpaid, "", dedupe.Held, "account_restricted", 1, true},
		"restricted, as a card's":     {402, card + restricted + unpaid, "", dedupe.Held, "account_restricted", 1, true},
		"restricted, replayed":        {400, invalid + restricted, replayed, dedupe.Blocked, "account_restricted", 1, false},
		"restricted payee":            {400, invalid + `"message": "This Connect account cannot currently make live charges."`, "", dedupe.Blocked, "account_restricted", 10, false},
		"test mode, with intent":      {400, invalid + `"code": "testmode_charges_only"` + unpaid, "", dedupe.Held, "testmode_charges_only", 1, true},
		"rate limit, with intent":     {429, invalid + `"code": "rate_limit"` + unpaid, "", dedupe.Throttled, "rate_limited", 0, true},
		"outage, as a card's":         {402, card + `"code": "payment_method_not_available"` + unpaid, "", dedupe.Blocked, "payment_method_not_available", 10, true},
		"unfamiliar":                  {400, unfamiliar, "", dedupe.Rejected, "brand_new", 10, false},
		"unfamiliar, with intent":     {402, unfamiliar + unpaid, "", dedupe.Rejected, "brand_new", 10, true},
		"unfamiliar, replayed":        {400, unfamiliar, replayed, dedupe.Blocked, "brand_new", 10, false},
		"bad field, replayed":         {400, invalid + `"code": "resource_missing"`, replayed, dedupe.Rejected, "resource_missing", 10, false},
		"decline, to be retried":      {402, card + `"code": "processing_error"` + unpaid, "Stripe-Should-Retry", dedupe.Blocked, "processing_error", 10, false},
		"vague decline":               {402, card + `"decline_code": "do_not_honor"` + unpaid, "", dedupe.Declined, "do_not_honor", 30, false},
		"personal decline":            {402, card + `"code": "expired_card"` + unpaid, "", dedupe.Declined, "expired_card", 0, false},
		"bank account":                {400, invalid + `"code": "account_closed"` + unpaid, "", dedupe.Declined, "account_closed", 0, false},
		"approval":                    {403, invalid + `"code": "approval_required"`, "", dedupe.Doubt, "approval_required", 10, false},
		"approval, to be retried":     {400, invalid + `"code": "approval_required"` + unpaid, "Stripe-Should-Retry", dedupe.Doubt, "approval_required", 10, true},
		"server error, to be retried": {503, `"type": "api_error"`, "Stripe-Should-Retry", dedupe.Doubt, "server_error", 0, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, fault := newRig(t, fakestripe.Options{}, visa), canned(c.status, fmt.Sprintf(`{"error": {%s}}`, c.fields))
			if c.header != "" {
				fault.Header = http.Header{c.header: {"true"}}
			}
			r.fail(fakestripe.OpCreate, 1, fault)
			got := r.send()
			wantResult(t, got, c.outcome, c.code)
			if got.Refusal.Limit != c.limit || (got.NextRequest != "") != c.confirmNext || got.Replayed != (c.header == replayed) {
				t.Errorf("got %+v", got)
			}
		})
	}
}

// sendOn sends, and stores the next request as the engine would.
func (r *rig) sendOn(outcome dedupe.Outcome, code string) {
	r.t.Helper()
	got := r.send()
	wantResult(r.t, got, outcome, code)
	if got.NextRequest != "" {
		r.frozen = []byte(got.NextRequest)
	}
}

func refusedWithAnIntent(t *testing.T, payload string) *rig {
	t.Parallel()
	r := newRig(t, fakestripe.Options{}, payload)
	r.SetFaults(func(fakestripe.Call) fakestripe.Fault {
		return fakestripe.Fault{Kind: fakestripe.Refuse, Refusal: fakestripe.Refusal{Code: "payment_method_not_available", WithIntent: true}}
	})
	for range 3 {
		r.sendOn(dedupe.Blocked, "payment_method_not_available")
	}
	r.SetFaults(nil)
	return r
}

func TestARefusedIntentIsPaidOnceWhateverIsLostOrForgotten(t *testing.T) {
	r := refusedWithAnIntent(t, everyField)
	if look := r.look(""); look.Verdict != dedupe.NoMatch || look.Result.NextRequest == "" {
		t.Errorf("the unpaid intent looks like %+v", look)
	}
	r.fail(fakestripe.OpConfirm, 1, fakestripe.Fault{Kind: fakestripe.DropAfter})
	r.sendOn(dedupe.Doubt, "connection_lost")
	r.sendOn(dedupe.Sent, "")
	r.ExpireKeys()
	r.sendOn(dedupe.Sent, "")
	wantLookResult(t, r.look(""), dedupe.Match, dedupe.Sent, "")
	if intents := r.Intents(wireKey); len(intents) != 1 {
		t.Errorf("Stripe has %+v", intents)
	}
}

func TestARefusedIntentCanStillBeDeclinedOrCancelled(t *testing.T) {
	r := refusedWithAnIntent(t, charge(fakestripe.MethodInsufficientFunds))
	r.sendOn(dedupe.Declined, "insufficient_funds")
	wantLookResult(t, r.look(""), dedupe.Match, dedupe.Declined, "insufficient_funds")
	r.Settle(r.Intents(wireKey)[0].ID, "canceled")
	r.ExpireKeys()
	r.sendOn(dedupe.Rejected, "payment_intent_unexpected_state")
}
