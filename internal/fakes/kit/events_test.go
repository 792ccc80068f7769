package kit_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/resend/resend-go/v2"

	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
)

// hook takes the events that Resend's SDK verifies, once it has refused so many. next gives their ids in turn.
func hook(t *testing.T, refusals int32) (url string, next func() string) {
	ids := make(chan string, 100)
	var seen atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		headers := resend.WebhookHeaders{Id: r.Header.Get("Svix-Id"), Timestamp: r.Header.Get("Svix-Timestamp"), Signature: r.Header.Get("Svix-Signature")}
		err := resend.NewClient("").Webhooks.Verify(&resend.VerifyWebhookOptions{Payload: string(body), Headers: headers, WebhookSecret: fakeresend.WebhookSecret})
		if err != nil || seen.Add(1) <= refusals {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		ids <- headers.Id
	}))
	t.Cleanup(server.Close)
	return server.URL, func() string {
		select {
		case id := <-ids:
			return id
		case <-time.After(30 * time.Second):
			t.Fatal("no event came")
			return ""
		}
	}
}

func TestEventsGoOutInAnyOrderAndAsOftenAsAsked(t *testing.T) {
	u := newUser(t)
	url, next := hook(t, 0)
	u.email("e", "bounced+1@acme.test", "Hello")
	u.expect("POST /api/emails/event", `{"key": "e", "type": "email.complained"}`, 200, `"last_event": "complained"`)
	all := u.list("events?key=e")
	if len(all) != 3 || all[1].Type != "email.bounced" {
		t.Fatalf("the events are %v", all)
	}
	order := []string{all[2].ID, all[0].ID, all[2].ID}
	u.expect("POST /api/events/send", fmt.Sprintf(`{"provider": "resend", "url": %q, "ids": ["%s"]}`, url, strings.Join(order, `", "`)), 200, `"status": 200`)
	for _, want := range order {
		if got := next(); got != want {
			t.Errorf("got %s, not %s", got, want)
		}
	}
	u.expect("POST /api/events/send", fmt.Sprintf(`{"provider": "resend", "url": %q, "secret": "whsec_b3RoZXI="}`, url), 200, `"status": 400`)
}

func TestForwardingRepeatsARefusedEventAndOutlivesAReset(t *testing.T) {
	u := newUser(t)
	url, next := hook(t, 1)
	u.expect("POST /api/events/forward", fmt.Sprintf(`{"provider": "resend", "url": %q}`, url), 200)
	for range 2 {
		u.email("e", "failed@acme.test", "Hello")
		if got, want := next(), u.list("events")[0].ID; got != want {
			t.Errorf("got %s, not %s", got, want)
		}
		u.expect("POST /api/reset", "", 200)
	}
}

func TestAnEventFollowsNoRedirect(t *testing.T) {
	u := newUser(t)
	url, _ := hook(t, 0)
	redirect := httptest.NewServer(http.RedirectHandler(url, http.StatusTemporaryRedirect))
	defer redirect.Close()
	u.email("e", "failed@acme.test", "Hello")
	u.expect("POST /api/events/send", fmt.Sprintf(`{"provider": "resend", "url": %q}`, redirect.URL), 200, `"status": 307`)
}
