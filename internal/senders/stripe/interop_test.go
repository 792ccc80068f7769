//go:build interop

package stripe_test

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// startStripeMock runs Stripe's own checker of requests. Without both
// addresses it would listen on every interface.
func startStripeMock(t *testing.T) *url.URL {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "stripe-mock", "-http-addr", "127.0.0.1:0", "-https-addr", "127.0.0.1:0")
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatalf("%v; install it with: go install github.com/stripe/stripe-mock@v0.203.0", err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	listening := regexp.MustCompile(`HTTP at address: (127\.0\.0\.1:\d+)`)
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		if match := listening.FindStringSubmatch(lines.Text()); match != nil {
			go func() { _, _ = io.Copy(io.Discard, stdout) }()
			return &url.URL{Scheme: "http", Host: match[1]}
		}
	}
	t.Fatal("stripe-mock ended without printing its address")
	return nil
}

func TestStripeMockAcceptsEveryRequestWeMake(t *testing.T) {
	var (
		mu   sync.Mutex
		seen []string
	)
	proxy := httputil.NewSingleHostReverseProxy(startStripeMock(t))
	proxy.ModifyResponse = func(resp *http.Response) error {
		query := resp.Request.URL.Query()
		line := resp.Request.Method + " " + resp.Request.URL.Path
		for _, param := range []string{"customer", "created[gte]", "starting_after"} {
			if query.Has(param) {
				line += " " + param
			}
		}
		mu.Lock()
		seen = append(seen, line+" "+resp.Status)
		mu.Unlock()
		if !query.Has("limit") || resp.StatusCode != http.StatusOK {
			return nil
		}
		// The mock has one page and ignores cursors. Claim a second, empty page,
		// so that it checks a request with a cursor too.
		body, err := io.ReadAll(resp.Body)
		_ = resp.Body.Close()
		body = regexp.MustCompile(`"has_more": ?false`).ReplaceAll(body, []byte(`"has_more":true`))
		if query.Has("starting_after") {
			body = []byte(`{"object": "list", "data": [], "has_more": false}`)
		}
		resp.Body = io.NopCloser(bytes.NewReader(body))
		resp.Header.Del("Content-Length")
		return err
	}
	server := httptest.NewServer(proxy)
	t.Cleanup(server.Close)
	sender := newSender(t, server.URL)

	// The mock keeps no state, so its answers show only that they can be read.
	var id string
	for _, payload := range []string{
		visa, everyField, with(metadata(49)), with(`"payment_method_types": ["card", "sepa_debit"]`), accepted(`"type": "offline"`),
		accepted(`"type": "online", "accepted_at": 1790000000, "online": {"ip_address": "192.0.2.1", "user_agent": "Firefox"}`),
	} {
		got := sender.Send(t.Context(), senders.Request{Key: key, Body: freeze(t, sender, payload)})
		if id = got.ProviderID; got.Status != http.StatusOK || id == "" {
			t.Fatalf("create: %+v", got)
		}
	}
	if got, err := sender.Retrieve(t.Context(), "acct_1", id, time.Minute, nil, nil); err != nil || got.ID != id {
		t.Errorf("retrieve: %+v, %v", got, err)
	}
	frozen := freeze(t, sender, everyField)
	if got := sender.Look(t.Context(), senders.LookRequest{Key: key, Frozen: frozen, Since: time.Now()}); got.Verdict != dedupe.NoMatch {
		t.Errorf("look: %+v", got)
	}
	for _, err := range sender.Intents(t.Context(), "acct_1", time.Now(), time.Minute, nil, nil) {
		if err != nil {
			t.Errorf("list: %v", err)
		}
	}

	misspelt := bytes.Replace(frozen, []byte("mandate="), []byte("mandat="), 1)
	wantResult(t, sender.Send(t.Context(), senders.Request{Key: key, Body: misspelt}), dedupe.Rejected, "invalid_request")

	want := []string{
		"POST /v1/payment_intents 200 OK",
		"POST /v1/payment_intents 200 OK",
		"POST /v1/payment_intents 200 OK",
		"POST /v1/payment_intents 200 OK",
		"POST /v1/payment_intents 200 OK",
		"POST /v1/payment_intents 200 OK",
		"GET /v1/payment_intents/" + id + " 200 OK",
		"GET /v1/payment_intents customer created[gte] 200 OK",
		"GET /v1/payment_intents customer created[gte] starting_after 200 OK",
		"GET /v1/customers/cus_1 200 OK",
		"GET /v1/payment_intents created[gte] 200 OK",
		"GET /v1/payment_intents created[gte] starting_after 200 OK",
		"POST /v1/payment_intents 400 Bad Request",
	}
	mu.Lock()
	defer mu.Unlock()
	if !slices.Equal(seen, want) {
		t.Errorf("stripe-mock saw:\n%s\nwant:\n%s", strings.Join(seen, "\n"), strings.Join(want, "\n"))
	}
}

// The mock's one intent is unpaid, so reads are answered by the fake, and only checked by the mock.
func TestStripeMockAcceptsEveryRequestOfAFollowUp(t *testing.T) {
	mock, fake := httputil.NewSingleHostReverseProxy(startStripeMock(t)), fakestripe.New(fakestripe.Options{})
	var seen []string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		checked, twin := httptest.NewRecorder(), r.Clone(r.Context())
		r.Body, twin.Body = io.NopCloser(bytes.NewReader(body)), io.NopCloser(bytes.NewReader(body))
		if mock.ServeHTTP(checked, twin); checked.Code != http.StatusOK {
			t.Errorf("stripe-mock refused %s %s %s: %s", r.Method, r.URL, body, checked.Body)
		}
		seen = append(seen, r.Method+" "+regexp.MustCompile(`pi_\w+`).ReplaceAllString(r.URL.Path, "ID"))
		fake.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	sender := newSender(t, server.URL)

	for charge, payloads := range map[string][]string{
		"voided": {`{"void_of": "voided"}`},
		"paid": {
			`{"retry_of": "paid", "payment_method": "pm_card_visa", "mandate": "mandate_1"}`,
			`{"refund_of": "paid", "amount": 5, "reason": "duplicate", "reverse_transfer": false, "refund_application_fee": true}`,
			`{"refund_of": "paid"}`,
		},
	} {
		fake.Seed(fakestripe.Intent{BillingKey: charge, Account: "acct_1", Customer: "cus_1", Amount: 1999, Status: fakestripe.StatusDeclined})
		followed := &senders.Followed{Payment: senders.Payment{
			Key: charge, Charge: senders.Charge{Customer: "cus_1", Amount: 1999, Currency: "usd", Account: "acct_1"},
		}}
		for _, payload := range payloads {
			look := sender.Look(t.Context(), senders.LookRequest{Key: payload, Frozen: freeze(t, sender, payload), Followed: followed})
			got := sender.Send(t.Context(), senders.Request{Key: payload, Body: []byte(look.Result.NextRequest)})
			if got.Outcome != dedupe.Sent {
				t.Fatalf("%s: the look gave %+v, and the request %+v", payload, look, got)
			}
			followed.ProviderID = got.Sighting.Intent
		}
	}
	slices.Sort(seen)
	want := []string{
		"GET /v1/payment_intents", "GET /v1/payment_intents/ID", "GET /v1/refunds",
		"POST /v1/payment_intents/ID/cancel", "POST /v1/payment_intents/ID/confirm", "POST /v1/refunds",
	}
	if seen = slices.Compact(seen); !slices.Equal(seen, want) {
		t.Errorf("stripe-mock saw %q, want %q", seen, want)
	}
}
