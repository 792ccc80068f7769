package kit_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/kit"
)

// user calls a kit over HTTP, as a test in another language would.
type user struct {
	t   *testing.T
	url string
}

func newUser(t *testing.T) user {
	t.Parallel()
	fakes := kit.New(kit.Options{})
	server := httptest.NewUnstartedServer(fakes)
	// On a connection that it has used before, Go's client would repeat a dropped request by itself.
	server.Config.SetKeepAlivesEnabled(false)
	server.Start()
	t.Cleanup(server.Close)
	t.Cleanup(fakes.Close)
	return user{t, server.URL}
}

// reply has the status 0 for a dropped connection.
type reply struct {
	status int
	header http.Header
	body   string
}

// do takes a route such as "GET /emails", and headers as names and values in turn.
func (u user) do(route, body string, headers ...string) reply {
	u.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(u.t.Context(), method, u.url+path, strings.NewReader(body))
	if err != nil {
		u.t.Fatal(err)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	got, err := http.DefaultClient.Do(request)
	if err != nil {
		return reply{}
	}
	defer got.Body.Close()
	text, _ := io.ReadAll(got.Body)
	return reply{got.StatusCode, got.Header, string(text)}
}

func (u user) expect(route, body string, status int, texts ...string) reply {
	u.t.Helper()
	got := u.do(route, body)
	if got.status != status {
		u.t.Errorf("%s %s gave %d, not %d: %s", route, body, got.status, status, got.body)
	}
	for _, text := range texts {
		if !strings.Contains(got.body, text) {
			u.t.Errorf("%s %s lacks %q: %s", route, body, text, got.body)
		}
	}
	return got
}

type item struct{ ID, Key, Type string }

func (u user) list(query string) (items []item) {
	u.t.Helper()
	if err := json.Unmarshal([]byte(u.expect("GET /api/"+query, "", 200).body), &items); err != nil || items == nil {
		u.t.Fatalf("%s is no list: %v", query, err)
	}
	return items
}

func (u user) email(wireKey, to, content string) int {
	return u.do("POST /resend/emails", fmt.Sprintf(`{"from": "a@acme.test", "to": %q, "subject": %q, "text": %[2]q, "html": %[2]q}`, to, content),
		"Authorization", "Bearer "+kit.ResendKey, "Idempotency-Key", wireKey).status
}

func (u user) charge(key, method string) int {
	return u.do("POST /stripe/v1/payment_intents",
		"amount=1000&currency=usd&customer=cus_1&confirm=true&off_session=true&payment_method="+method+"&metadata[billing_key]="+key,
		"Authorization", "Bearer "+kit.StripeKey, "Idempotency-Key", key).status
}

func (u user) webhook(key, secret string) int {
	signer, _ := standardwebhooks.NewWebhook(secret)
	now := time.Now()
	signature, _ := signer.Sign(key, now, []byte(`{"n": 1}`))
	return u.do("POST /receiver/orders", `{"n": 1}`, "Webhook-Id", key, "Webhook-Timestamp", fmt.Sprint(now.Unix()), "Webhook-Signature", signature).status
}

func TestListsFindAMessageByTheKeyThatWasInserted(t *testing.T) {
	u := newUser(t)
	u.email("caf%C3%A9%201", "Ana <Ana+x@acme.test>", "Hello")
	u.email("other", "bo@acme.test", "Hello")
	for _, query := range []string{"emails?key=caf%C3%A9+1", "emails?to=ana+x@acme.test"} {
		if got := u.list(query); len(got) != 1 || got[0].Key != "café 1" {
			t.Errorf("%s gave %v", query, got)
		}
	}
	long := strings.Repeat("k", 250) + " 1 2"
	u.email(dedupe.WireKey(long), "cy@acme.test", "Hello")
	if got := u.list("emails?key=" + url.QueryEscape(long)); len(got) != 1 || len(u.list("emails?key=k")) != 0 {
		t.Errorf("a key that goes as its hash gave %v", got)
	}
	const endpointSecret = "whsec_YW4gZW5kcG9pbnQncyBvd24gc2VjcmV0"
	before := u.webhook("order%2E1", endpointSecret)
	u.expect("POST /api/receiver/secrets", `{"secret": "`+endpointSecret+`"}`, 200)
	if after := u.webhook("order%2E1", endpointSecret); before != 401 || after != 204 || len(u.list("webhooks?key=order.1&path=/receiver/orders")) != 1 {
		t.Errorf("the receiver answered %d and %d, and has %v", before, after, u.list("webhooks"))
	}
}

func TestAResetForgetsEverythingAndNoIDComesBack(t *testing.T) {
	u := newUser(t)
	u.email("e", "ana@acme.test", "Hello")
	u.webhook("w", kit.ReceiverSecret)
	u.charge("c", "pm_1")
	u.expect("POST /api/payments/refund", `{"key": "c"}`, 200)
	old := u.list("payments")[0].ID
	u.expect("POST /api/cards", `{"payment_method": "pm_1", "decline_code": "lost_card"}`, 200)
	u.expect("POST /api/faults", `{"provider": "stripe", "fault": "drop"}`, 200)

	u.expect("POST /api/reset", "", 200)
	for _, name := range []string{"emails", "payments", "refunds", "webhooks", "events"} {
		if left := u.list(name); len(left) > 0 {
			t.Errorf("%s has %v", name, left)
		}
	}
	if status, got := u.charge("c", "pm_1"), u.list("payments"); status != 200 || len(got) != 1 || got[0].ID == old {
		t.Errorf("the same charge gave %d and %v; it was %s", status, got, old)
	}
}

func TestEachFaultStrikesOnlyItsKeyAndOnlySoOften(t *testing.T) {
	u := newUser(t)
	for _, provider := range []struct {
		name, list string
		send       func(key string) int
	}{
		{"resend", "emails", func(key string) int { return u.email(key, "ana@acme.test", "Hello") }},
		{"stripe", "payments", func(key string) int { return u.charge(key, "pm_1") }},
		{"receiver", "webhooks", func(key string) int { return u.webhook(key, kit.ReceiverSecret) }},
	} {
		for fault, want := range map[string]struct{ status, effects int }{
			"drop": {0, 0}, "lose_reply": {0, 1}, "error": {500, 0}, "error_after": {500, 1},
			"bad_gateway": {502, 0}, "rate_limit": {429, 0}, "unauthorized": {401, 0}, "refuse": {422, 0},
		} {
			if provider.name == "stripe" && fault == "refuse" {
				want.status = 400
			}
			u.expect("POST /api/faults", fmt.Sprintf(`{"provider": %q, "fault": %q, "key": %[2]q, "times": 1}`, provider.name, fault), 200)
			spared, status := provider.send("not-"+fault), provider.send(fault)
			if effects := len(u.list(provider.list + "?key=" + fault)); spared/100 != 2 || status != want.status || effects != want.effects {
				t.Errorf("%s, %s: %d with %d effects, and %d for another key", provider.name, fault, status, effects, spared)
			}
		}
		u.expect("POST /api/faults", fmt.Sprintf(`{"provider": %q, "fault": "rate_limit"}`, provider.name), 200)
		lasting := fmt.Sprint(provider.send("a"), provider.send("drop"))
		u.expect("DELETE /api/faults", "", 200)
		if after := provider.send("a"); lasting != "429 429" || after/100 != 2 {
			t.Errorf("%s answered %s, and then %d", provider.name, lasting, after)
		}
	}
}

func TestATestPlaysTheCustomerAndTheBank(t *testing.T) {
	u := newUser(t)
	u.expect("POST /api/cards", "\ufeff"+`{"Payment_Method": " pm_ana ", "decline_code": "Insufficient_Funds", "times": 1, "refunds": "pending"}`+"\r\n", 200)
	u.charge("a", "pm_ana")
	u.expect("POST /api/payments/refund", `{"key": "a"}`, 409, "no successful charge")
	u.expect("POST /api/payments/pay", `{"key": "a", "payment_method": "pm_ana"}`, 200, `"insufficient_funds"`, `"by": "hand"`, `"status": "succeeded"`)
	u.expect("POST /api/payments/pay", `{"key": "a"}`, 409, "cannot be paid")
	u.expect("POST /api/payments/refund", `{"key": "a", "amount": 300}`, 200, `"refunded": 300`)
	u.expect("GET /api/refunds?payment_key=a", "", 200, `"status": "pending"`)
	u.expect("POST /api/refunds/settle", `{"id": "`+u.list("refunds")[0].ID+`", "status": "failed"}`, 200)
	u.expect("POST /api/payments/dispute", `{"key": "a"}`, 200, `"disputed": true`, `"refunded": 0`)

	u.charge("b", "pm_processing")
	u.expect("POST /api/payments/cancel", `{"key": "b"}`, 409)
	u.expect("POST /api/payments/settle", `{"key": "b", "status": "failed"}`, 200, `"requires_payment_method"`)
	u.expect("POST /api/payments/cancel", `{"key": "b"}`, 200, `"canceled"`)
	u.expect("POST /api/payments/settle", `{"key": "b", "status": "succeeded"}`, 409)
}

func TestBadInputNamesItsFieldAndChangesNothing(t *testing.T) {
	u := newUser(t)
	for _, c := range [][3]string{
		{"POST /api/faults", `{"provider": "strip", "fault": "drop"}`, "provider: must be one of resend, stripe, receiver"},
		{"POST /api/faults", `{"provider": "stripe", "fault": "boom"}`, "fault: must be one of bad_gateway"},
		{"POST /api/faults", `{"provider": "stripe", "fault": "drop", "times": 0}`, "times: must be at least 1"},
		{"POST /api/faults", `{"provider": "stripe", "fault": "drop", "times": "2"}`, "times: cannot be a JSON string"},
		{"POST /api/faults", `{"provider": "stripe", "fault": "drop", "tims": 2}`, `unknown field \"tims\"`},
		{"POST /api/faults", `{"provider": "stripe", "delay": "5"}`, "delay: must be a time"},
		{"POST /api/faults", `provider=stripe`, "one JSON object"},
		{"POST /api/cards", `{"payment_method": "pm_1", "times": 2}`, "decline_code: is missing"},
		{"POST /api/payments/pay", `{}`, "key or its id"},
		{"POST /api/reset?key=a", "", "not in the query"},
		{"GET /api/emails?too=ana", "", "use key, to"},
		{"POST /api/events/send", `{"provider": "resend", "url": "` + u.url + `", "secret": "whsec_?"}`, "secret:"},
		{"POST /api/events/forward", `{"provider": "stripe", "url": "/hooks/billing"}`, "url:"},
	} {
		u.expect(c[0], c[1], 400, c[2])
	}
	u.expect("POST /api/payments/pay", `{"key": "nope"}`, 404, "nope")
	u.expect("GET /api/reset", "", 404, "POST /api/reset")
	if status := u.charge("a", "pm_1"); status != 200 {
		t.Errorf("a charge got %d", status)
	}
}

func TestAnotherSitesPageCanNeitherReadNorChangeAnything(t *testing.T) {
	u := newUser(t)
	u.email("e", "ana@acme.test", "Hello")
	for _, header := range [][]string{
		{"Host", "shop.test"}, {"Host", "127.0.0.1.shop.test"}, {"Origin", "http://shop.test"}, {"Origin", "null"}, {"Origin", "http://127.0.0.1:1"},
	} {
		for _, route := range []string{"POST /api/reset", "GET /api/emails", "GET /emails", "GET /resend/emails"} {
			if got := u.do(route, "", header...); got.status != 403 {
				t.Errorf("%s with %q gave %d", route, header, got.status)
			}
		}
	}
	for _, header := range [][]string{{"Host", "LocalHost:1"}, {"Host", "[::1]:1"}, {"Origin", u.url}} {
		if got := u.do("GET /api/emails", "", header...); !strings.Contains(got.body, "Hello") {
			t.Errorf("%q gave %+v", header, got)
		}
	}
}

func TestAnEmailsMarkupRunsOnlyInASandbox(t *testing.T) {
	u := newUser(t)
	const markup = `<script>document.title = 'ran'</script>`
	u.email(markup, "ana@acme.test", markup)
	page := "GET /emails/" + u.list("emails")[0].ID
	for _, route := range []string{"GET /emails", page} {
		if got := u.expect(route, "", 200, "&lt;script&gt;"); strings.Contains(got.body, "<script") {
			t.Errorf("%s has the markup: %s", route, got.body)
		}
	}
	policy := u.expect(page+"/html", "", 200, markup).header.Get("Content-Security-Policy")
	if !strings.HasPrefix(policy, "sandbox ") || !strings.Contains(policy, "default-src 'none'") ||
		strings.Contains(policy, "script") || strings.Contains(policy, "same-origin") {
		t.Errorf("the policy is %q", policy)
	}
}
