package receiver_test

import (
	"context"
	"maps"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/outbox-dispatcher/dispatcher/internal/fakes/receiver"
)

const secret = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"

// start returns a receiver and a function that posts body to it, signed as
// "{}". The function returns the status, or 0 if there was no reply.
func start(t *testing.T) (*receiver.Receiver, *httptest.Server, func(ctx context.Context, id, body string) int) {
	t.Helper()
	r, err := receiver.New(secret)
	if err != nil {
		t.Fatal(err)
	}
	signer, err := standardwebhooks.NewWebhook(secret)
	if err != nil {
		t.Fatal(err)
	}
	server := httptest.NewServer(r)
	t.Cleanup(server.Close)
	return r, server, func(ctx context.Context, id, body string) int {
		now := time.Now()
		signature, _ := signer.Sign(id, now, []byte("{}"))
		req, _ := http.NewRequestWithContext(ctx, http.MethodPost, server.URL, strings.NewReader(body))
		req.Header = http.Header{
			"Webhook-Id": {id}, "Webhook-Signature": {signature}, "Webhook-Timestamp": {strconv.FormatInt(now.Unix(), 10)},
		}
		resp, err := server.Client().Do(req)
		if err != nil {
			return 0
		}
		_ = resp.Body.Close()
		return resp.StatusCode
	}
}

func TestOnlyAcceptedDeliveriesAreCounted(t *testing.T) {
	t.Parallel()
	r, server, post := start(t)
	r.Keep()
	faults := map[string]receiver.Fault{
		"refused": {Status: 500}, "dropped": {Drop: true}, "slow": {Delay: time.Millisecond},
		"lost": {Accept: true, Drop: true}, "done anyway": {Accept: true, Status: 500},
	}
	r.SetFaults(func(c receiver.Call) receiver.Fault { return faults[c.ID] })
	for _, c := range []struct {
		id, body string
		status   int
	}{
		{"twice", "{}", 204},
		{"altered", "[]", 401},
		{"refused", "{}", 500},
		{"dropped", "{}", 0},
		{"lost", "{}", 0},
		{"done anyway", "{}", 500},
		{"slow", "{}", 204},
		{"twice", "{}", 204},
	} {
		if got := post(t.Context(), c.id, c.body); got != c.status {
			t.Errorf("%s: got status %d, want %d", c.id, got, c.status)
		}
	}
	server.Close()
	if got := r.Counts(); !maps.Equal(got, map[string]int{"twice": 2, "lost": 1, "done anyway": 1, "slow": 1}) {
		t.Errorf("counts are %v", got)
	}
	if got := r.Stats(); got != (receiver.Stats{Requests: 8, Total: 5, Distinct: 4, BadSignatures: 1, PeakInFlight: 1}) {
		t.Errorf("stats are %+v", got)
	}
	var order []string
	for _, call := range r.Deliveries() {
		order = append(order, call.ID+strconv.Itoa(call.Attempt))
	}
	if got := strings.Join(order, ","); got != "twice1,lost1,done anyway1,slow1,twice2" {
		t.Errorf("order is %s", got)
	}
}

func TestHangLastsUntilReleasedOrDisconnected(t *testing.T) {
	t.Parallel()
	r, server, post := start(t)
	arrived, release := make(chan struct{}), make(chan struct{})
	hangs := map[string]chan struct{}{"stays": release, "leaves": make(chan struct{})}
	r.SetFaults(func(c receiver.Call) receiver.Fault {
		arrived <- struct{}{}
		return receiver.Fault{Hang: hangs[c.ID]}
	})
	impatient, leave := context.WithCancel(t.Context())
	var posts sync.WaitGroup
	posts.Go(func() { post(t.Context(), "stays", "{}") })
	posts.Go(func() { post(impatient, "leaves", "{}") })
	<-arrived
	<-arrived
	if got := r.Stats(); got.InFlight != 2 || got.PeakInFlight != 2 || got.Total != 0 {
		t.Errorf("while hanging, stats are %+v", got)
	}
	leave()
	close(release)
	posts.Wait()
	server.Close()
	if got := r.Counts(); !maps.Equal(got, map[string]int{"stays": 1}) {
		t.Errorf("counts are %v", got)
	}
}
