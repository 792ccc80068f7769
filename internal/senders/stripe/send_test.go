package stripe_test

import (
	"bytes"
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/secret"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/stripe"
)

const invalidRequest = "invalid_request_error"

var visa = charge(fakestripe.MethodVisa)

func TestChargeEndsWithTheIntentsRealStatus(t *testing.T) {
	t.Parallel()
	for method, want := range map[string]struct {
		outcome dedupe.Outcome
		code    string
		effects int
	}{
		fakestripe.MethodVisa:                   {dedupe.Sent, "", 1},
		fakestripe.MethodProcessing:             {dedupe.Processing, "", 1},
		fakestripe.MethodDeclined:               {dedupe.Declined, "generic_decline", 0},
		fakestripe.MethodInsufficientFunds:      {dedupe.Declined, "insufficient_funds", 0},
		fakestripe.MethodAuthenticationRequired: {dedupe.Declined, "authentication_required", 0},
		"pm_status_requires_action":             {dedupe.Declined, "requires_action", 0},
		"pm_status_requires_capture":            {dedupe.Declined, "requires_capture", 0},
		"pm_status_canceled":                    {dedupe.Declined, "canceled", 0},
		"pm_status_teleported":                  {dedupe.Doubt, "unexpected_status", 0},
	} {
		t.Run(method, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, fakestripe.Options{}, charge(method))
			for range 2 {
				got := r.send()
				wantResult(t, got, want.outcome, want.code)
				if intents := r.Intents(wireKey); len(intents) != 1 || intents[0].ID != got.ProviderID {
					t.Errorf("provider id %q, but Stripe has %+v", got.ProviderID, intents)
				}
			}
			r.wantEffects(want.effects)
		})
	}
}

func TestRetryAfterAnyFaultChargesOnce(t *testing.T) {
	t.Parallel()
	redirect := fakestripe.Fault{Kind: fakestripe.Custom, Status: 307, Header: http.Header{"Location": {"/v1/payment_intents"}}}
	carrying := func(status int, intent string) fakestripe.Fault {
		return canned(status, `{"error": {"type": "invalid_request_error", "code": "odd", "payment_intent": `+intent+`}}`)
	}
	for name, tc := range map[string]struct {
		fault   fakestripe.Fault
		outcome dedupe.Outcome
		code    string
		effects int
	}{
		"dropped before":      {fakestripe.Fault{Kind: fakestripe.DropBefore}, dedupe.Doubt, "connection_lost", 0},
		"dropped after":       {fakestripe.Fault{Kind: fakestripe.DropAfter}, dedupe.Doubt, "connection_lost", 1},
		"truncated":           {fakestripe.Fault{Kind: fakestripe.Truncate}, dedupe.Doubt, "unreadable_reply", 1},
		"empty object":        {fakestripe.Fault{Kind: fakestripe.EmptyObject}, dedupe.Doubt, "unreadable_reply", 1},
		"502 before":          {fakestripe.Fault{Kind: fakestripe.BadGateway}, dedupe.Doubt, "server_error", 0},
		"502 after":           {fakestripe.Fault{Kind: fakestripe.BadGatewayAfter}, dedupe.Doubt, "server_error", 1},
		"rate limit":          {fakestripe.Fault{Kind: fakestripe.RateLimit}, dedupe.Throttled, "rate_limited", 0},
		"lock timeout":        {fakestripe.Fault{Kind: fakestripe.LockTimeout}, dedupe.Blocked, "lock_timeout", 0},
		"401":                 {fakestripe.Fault{Kind: fakestripe.Unauthorized}, dedupe.Held, "invalid_api_key", 0},
		"403":                 {stripeError(403, invalidRequest, ""), dedupe.Held, "forbidden", 0},
		"expired key":         {stripeError(401, invalidRequest, "api_key_expired"), dedupe.Held, "api_key_expired", 0},
		"not activated":       {stripeError(400, invalidRequest, "testmode_charges_only"), dedupe.Held, "testmode_charges_only", 0},
		"redirect":            {redirect, dedupe.Held, "wrong_address", 0},
		"unknown path":        {stripeError(404, invalidRequest, ""), dedupe.Held, "wrong_address", 0},
		"unknown object":      {stripeError(404, invalidRequest, "resource_missing"), dedupe.Rejected, "resource_missing", 0},
		"409 of another type": {stripeError(409, "idempotency_error", ""), dedupe.Doubt, "key_in_use", 0},
		"424":                 {stripeError(424, invalidRequest, ""), dedupe.Doubt, "server_error", 0},
		"503":                 {stripeError(503, "api_error", ""), dedupe.Doubt, "server_error", 0},
		"400":                 {stripeError(400, invalidRequest, ""), dedupe.Rejected, "invalid_request", 0},
		"400 from a proxy":    {canned(400, "<h1>"+apiKey), dedupe.Doubt, "unexpected_reply", 0},
		"code with the key":   {stripeError(400, invalidRequest, apiKey), dedupe.Rejected, "unexpected_reply", 0},
		"402 without intent":  {stripeError(402, "card_error", "expired_card"), dedupe.Declined, "expired_card", 0},
		"402 with no error":   {canned(402, "{}"), dedupe.Doubt, "unexpected_reply", 0},
		"200 with no id":      {canned(200, `{"status": "succeeded"}`), dedupe.Doubt, "unreadable_reply", 0},
		"400 with paid":       {carrying(400, `{"id": "pi_1", "status": "succeeded"}`), dedupe.Sent, "", 0},
		"400 with unpaid":     {carrying(400, `{"id": "pi_1", "status": "requires_action"}`), dedupe.Rejected, "odd", 0},
		"400 with odd intent": {carrying(400, `"pi_1"`), dedupe.Doubt, "unreadable_reply", 0},
		"503 with unpaid":     {carrying(503, `{"id": "pi_1", "status": "requires_action"}`), dedupe.Doubt, "server_error", 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, fakestripe.Options{}, visa)
			r.look("") // net/http resends only on a connection that was used before.
			r.fail(fakestripe.OpCreate, 1, tc.fault)
			got := r.send()
			wantResult(t, got, tc.outcome, tc.code)
			if n := len(r.Requests(wireKey)); n != 1 || got.Caution != "" {
				t.Errorf("%d requests and caution %q, want one and none", n, got.Caution)
			}
			r.wantEffects(tc.effects)
			wantResult(t, r.send(), dedupe.Sent, "")
			r.wantEffects(1)
		})
	}
}

// clock is a time that a test moves.
type clock struct{ ahead atomic.Int64 }

func (c *clock) now() time.Time          { return time.Now().Add(time.Duration(c.ahead.Load())) }
func (c *clock) advance(d time.Duration) { c.ahead.Add(int64(d)) }

func TestStored500IsACaution(t *testing.T) {
	t.Parallel()
	for kind, effects := range map[fakestripe.Kind][2]int{
		fakestripe.Error500: {0, 0}, fakestripe.Error500Charged: {1, 1}, fakestripe.Error500Late: {0, 1},
	} {
		var c clock
		r := newRig(t, fakestripe.Options{Now: c.now}, visa)
		r.fail(fakestripe.OpCreate, 1, fakestripe.Fault{Kind: kind, AppearAfter: 5 * time.Hour})
		for i, caution := range []dedupe.Caution{dedupe.ProviderError, dedupe.StoredError} {
			got := r.send()
			wantResult(t, got, dedupe.Doubt, string(caution))
			if got.Caution != caution {
				t.Errorf("caution %q, want %q", got.Caution, caution)
			}
			r.wantEffects(effects[i])
			c.advance(6 * time.Hour)
		}
	}
}

func TestA500CutShortIsStillACaution(t *testing.T) {
	t.Parallel()
	r := newRig(t, fakestripe.Options{}, visa)
	r.fail(fakestripe.OpCreate, 1, fakestripe.Fault{
		Kind: fakestripe.Custom, Status: 500, Header: http.Header{"Content-Length": {"99"}}, Body: "{",
	})
	if got := r.send(); got.Caution != dedupe.ProviderError {
		t.Errorf("got %+v", got)
	}
}

func TestKeyProtectsForADayFromFirstUse(t *testing.T) {
	t.Parallel()
	var c clock
	r := newRig(t, fakestripe.Options{Now: c.now}, visa)
	r.send()
	c.advance(23 * time.Hour)
	r.send()
	r.wantEffects(1)
	c.advance(time.Hour)
	r.send()
	r.wantEffects(2)
}

func TestAbandonedRequestHoldsItsKeyAndThenCharges(t *testing.T) {
	t.Parallel()
	r := newRig(t, fakestripe.Options{}, visa)
	ctx, abandon := context.WithCancel(t.Context())
	release := make(chan struct{})
	r.fail(fakestripe.OpCreate, 1, fakestripe.Fault{During: func() { abandon(); <-release }})
	wantResult(t, r.sender.Send(ctx, senders.Request{Key: key, Body: r.frozen}), dedupe.Doubt, "connection_lost")
	wantResult(t, r.send(), dedupe.Doubt, "key_in_use")
	r.wantEffects(0)
	close(release)
	got := r.send()
	for got.Code == "key_in_use" {
		got = r.send()
	}
	wantResult(t, got, dedupe.Sent, "")
	r.wantEffects(1)
}

func TestKeyUsedWithAnotherBodyIsACaution(t *testing.T) {
	t.Parallel()
	for keyFirst, tooSmall := range map[bool]dedupe.Outcome{false: dedupe.Rejected, true: dedupe.Doubt} {
		r := newRig(t, fakestripe.Options{KeyBeforeValidation: keyFirst}, visa)
		r.send()
		r.frozen = freeze(t, r.sender, strings.Replace(visa, "1999", "2999", 1))
		if got := r.send(); got.Outcome != dedupe.Doubt || got.Caution != dedupe.KeyReused {
			t.Errorf("got %+v", got)
		}
		r.frozen = freeze(t, r.sender, strings.Replace(visa, "1999", "1", 1))
		if got := r.send(); got.Outcome != tooSmall {
			t.Errorf("got %+v, want %v", got, tooSmall)
		}
		r.wantEffects(1)
	}
}

func TestFaultsOfTheRowAndOfTheDestinationAreToldApart(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		spoil   func(*rig)
		outcome dedupe.Outcome
		code    string
	}{
		"revoked key":      {func(r *rig) { r.SetAPIKey(apiKey, fakestripe.KeyRevoked) }, dedupe.Held, "invalid_api_key"},
		"wrong mode":       {func(r *rig) { r.SetCustomer("cus_1", fakestripe.CustomerOtherMode) }, dedupe.Blocked, "wrong_mode"},
		"deleted customer": {func(r *rig) { r.SetCustomer("cus_1", fakestripe.CustomerDeleted) }, dedupe.Rejected, "resource_missing"},
		"revoked account":  {func(r *rig) { r.SetAccountRevoked("acct_1", true) }, dedupe.Blocked, "account_invalid"},
		"403 for account":  {func(r *rig) { r.fail(fakestripe.OpCreate, 1, stripeError(403, invalidRequest, "")) }, dedupe.Blocked, "forbidden"},
		"revoked payee": {func(r *rig) {
			r.frozen = bytes.Replace(r.frozen, []byte(`"account":"acct_1",`), nil, 1)
			r.fail(fakestripe.OpCreate, 1, fakestripe.Fault{Kind: fakestripe.Custom, Status: 403, Body: `{"error":
				{"type": "invalid_request_error", "code": "account_invalid", "param": "transfer_data[destination]"}}`})
		}, dedupe.Blocked, "account_invalid"},
		"newer format": {func(r *rig) { r.frozen = []byte(`{"v": 2}`) }, dedupe.Blocked, "unreadable_request"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, fakestripe.Options{}, everyField)
			tc.spoil(r)
			wantResult(t, r.send(), tc.outcome, tc.code)
			r.wantEffects(0)
		})
	}
}

func TestRateLimitHidesAnEarlierSuccess(t *testing.T) {
	t.Parallel()
	now := time.Now()
	r := newRig(t, fakestripe.Options{Rate: 1, Now: func() time.Time { return now }}, visa)
	wantResult(t, r.send(), dedupe.Sent, "")
	wantResult(t, r.send(), dedupe.Throttled, "rate_limited")
	r.fail(fakestripe.OpCreate, 3, fakestripe.Fault{Kind: fakestripe.Custom, Status: 429, Header: http.Header{"Retry-After": {"7"}}})
	if got := r.send(); got.RetryAfter != 7*time.Second || got.Status != 429 {
		t.Errorf("got %+v", got)
	}
}

func TestNothingIsSentPastTheDeadline(t *testing.T) {
	t.Parallel()
	r := newRig(t, fakestripe.Options{}, visa)
	got := r.sender.Send(t.Context(), senders.Request{Key: key, Body: r.frozen, NotAfter: time.Now().Add(-time.Second)})
	wantResult(t, got, dedupe.Retry, senders.CodeDeadline)
	if n := r.Count(fakestripe.OpCreate); n != 0 {
		t.Errorf("%d requests arrived", n)
	}
}

func TestRequestStoredByAnOlderReleaseGoesOutUnchanged(t *testing.T) {
	t.Parallel()
	const body = "payment_method=pm_1&customer=cus_1&currency=eur&amount=500&confirm=true&metadata[billing_key]=k"
	r := newRig(t, fakestripe.Options{}, visa)
	r.frozen = []byte(`{"v":1,"api_version":"2020-08-27","account":"acct_9","body":"` + body + `"}`)
	wantResult(t, r.send(), dedupe.Sent, "")
	if got := r.Requests(wireKey)[0]; got.Body != body || got.Version != "2020-08-27" || got.Account != "acct_9" {
		t.Errorf("Stripe got %+v", got)
	}
}

func TestBadConfigurationIsNamedButNotQuoted(t *testing.T) {
	t.Parallel()
	for _, tc := range [][3]string{
		{"", "", "api_key"},
		{"pk_test_Hush", "", "api_key"},
		{"sk_test_Hush\nx", "", "api_key"},
		{apiKey, "stripe.example", "base_url"},
		{apiKey, "https://user:Hush@stripe.example", "base_url"},
		{apiKey, "https://stripe.example?token=Hush", "base_url"},
	} {
		_, err := stripe.New(stripe.Config{APIKey: secret.New(tc[0]), BaseURL: tc[1]})
		if err == nil || !strings.HasPrefix(err.Error(), tc[2]) || strings.Contains(err.Error(), "Hush") {
			t.Errorf("%q: %v", tc, err)
		}
	}
}
