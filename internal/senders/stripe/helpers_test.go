package stripe_test

import (
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/secret"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/stripe"
)

const (
	apiKey = "sk_test_Hush123"
	// key differs from its wire form, so that mixing them up fails a test.
	key     = "invoice 7/ü"
	wireKey = "invoice%207/%C3%BC"

	everyField = `{"amount": 1999, "currency": "usd", "customer": "cus_1", "payment_method": "pm_card_visa",
		"description": "Plan A&B=1", "metadata": {"order": "7"}, "receipt_email": "ana@example.com",
		"statement_descriptor_suffix": "OCTOBER", "mandate": "mandate_1", "stripe_account": "acct_1",
		"application_fee_amount": 100, "on_behalf_of": "acct_2", "transfer_data": {"destination": "acct_3", "amount": 900}}`
)

// charge is a payload with the required fields and any further members.
func charge(method string, members ...string) string {
	required := fmt.Sprintf(`"amount": 1999, "currency": "usd", "customer": "cus_1", "payment_method": %q`, method)
	return "{" + strings.Join(append([]string{required}, members...), ", ") + "}"
}

func newSender(tb testing.TB, url string) *stripe.Sender {
	tb.Helper()
	sender, err := stripe.New(stripe.Config{APIKey: secret.New(apiKey), BaseURL: url})
	if err != nil {
		tb.Fatal(err)
	}
	return sender
}

func freeze(t *testing.T, sender *stripe.Sender, payload string) []byte {
	t.Helper()
	prepared, err := sender.Prepare(key, []byte(payload))
	if err != nil {
		t.Fatal(err)
	}
	return prepared.Frozen
}

// rig is one charge, a sender and a fake of its own.
type rig struct {
	*fakestripe.Server
	t      *testing.T
	sender *stripe.Sender
	frozen []byte
}

func newRig(t *testing.T, opts fakestripe.Options, payload string) *rig {
	t.Helper()
	fake := fakestripe.New(opts)
	server := httptest.NewServer(fake)
	t.Cleanup(server.Close)
	sender := newSender(t, server.URL)
	return &rig{Server: fake, t: t, sender: sender, frozen: freeze(t, sender, payload)}
}

func (r *rig) send() senders.Result {
	return r.sender.Send(r.t.Context(), senders.Request{Key: key, Body: r.frozen})
}

func (r *rig) look(providerID string) senders.LookResult {
	return r.sender.Look(r.t.Context(), senders.LookRequest{
		Key: key, Frozen: r.frozen, ProviderID: providerID, Since: time.Now(), Timeout: time.Minute,
	})
}

// fail applies a fault to the nth request of an operation.
func (r *rig) fail(op fakestripe.Op, n int, fault fakestripe.Fault) {
	r.SetFaults(func(call fakestripe.Call) fakestripe.Fault {
		if call.Op == op && call.N == n {
			return fault
		}
		return fakestripe.Fault{}
	})
}

func (r *rig) wantEffects(want int) {
	r.t.Helper()
	if got := r.Effects(wireKey); got != want {
		r.t.Errorf("money moved %d times, want %d", got, want)
	}
}

func canned(status int, body string) fakestripe.Fault {
	return fakestripe.Fault{Kind: fakestripe.Custom, Status: status, Body: body}
}

func stripeError(status int, kind, code string) fakestripe.Fault {
	return canned(status, fmt.Sprintf(`{"error": {"type": %q, "code": %q, "message": "No."}}`, kind, code))
}

func wantResult(t *testing.T, got senders.Result, outcome dedupe.Outcome, code string) {
	t.Helper()
	if got.Outcome != outcome || got.Code != code || (code != "" && got.Detail == "") {
		t.Errorf("got %+v, want %v with code %q and a detail", got, outcome, code)
	}
	if text := fmt.Sprintf("%+v", got); strings.Contains(text, "Hush") || strings.Contains(text, "_secret_") {
		t.Errorf("a secret leaked: %s", text)
	}
}

func wantLookResult(t *testing.T, got senders.LookResult, verdict dedupe.Verdict, outcome dedupe.Outcome, code string) {
	t.Helper()
	if got.Verdict != verdict || got.Result.Caution != "" {
		t.Errorf("got %+v, want verdict %d and no caution", got, verdict)
	}
	wantResult(t, got.Result, outcome, code)
}
