package email

import (
	"context"
	"fmt"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/internal/secret"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

const (
	testKey = "re_test_0123456789"
	hello   = `{"to": "ana@acme.test", "subject": "Your week", "text": "Hello"}`
)

// rig is a Sender, and a fake whose clock moves only when told.
type rig struct {
	*Sender
	t       *testing.T
	fake    *fakeresend.Server
	elapsed atomic.Int64
	paced   atomic.Int64
}

func newRig(t *testing.T, opts fakeresend.Options) *rig {
	t.Helper()
	r := &rig{t: t}
	opts.Now = r.now
	r.fake = fakeresend.New(opts)
	server := httptest.NewServer(r.fake)
	t.Cleanup(server.Close)
	r.Sender = newSender(t, server.URL)
	return r
}

func newSender(t testing.TB, baseURL string) *Sender {
	t.Helper()
	s, err := New(Config{APIKey: secret.New(testKey), BaseURL: baseURL, From: "Reports <reports@acme.test>"})
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func (r *rig) now() time.Time {
	return time.Date(2026, 3, 2, 12, 0, 0, 0, time.UTC).Add(time.Duration(r.elapsed.Load()))
}

func (r *rig) advance(d time.Duration) { r.elapsed.Add(int64(d)) }

func (r *rig) freeze(key, payload string) []byte {
	r.t.Helper()
	prepared, err := r.Prepare(key, []byte(payload))
	if err != nil {
		r.t.Fatal(err)
	}
	return prepared.Frozen
}

func (r *rig) send(key, payload string) senders.Result {
	r.t.Helper()
	return r.Send(r.t.Context(), senders.Request{Key: key, Body: r.freeze(key, payload)})
}

// failNth makes the nth call of op fail.
func (r *rig) failNth(op fakeresend.Op, n int, fault fakeresend.Fault) {
	r.fake.SetFaults(func(c fakeresend.Call) fakeresend.Fault {
		if c.Op == op && c.N == n {
			return fault
		}
		return fakeresend.Fault{}
	})
}

// fill adds n emails to other people, a second apart.
func (r *rig) fill(n int) {
	for i := range n {
		r.advance(time.Second)
		body := fmt.Sprintf(`{"from":"a@acme.test","to":"user%d@acme.test","subject":"Other","text":"x"}`, i)
		req := httptest.NewRequestWithContext(r.t.Context(), "POST", "/emails", strings.NewReader(body))
		req.Header.Set("Authorization", "Bearer "+testKey)
		req.Header.Set("User-Agent", "test")
		r.fake.ServeHTTP(httptest.NewRecorder(), req)
	}
}

// lookFor describes a message whose first attempt is now.
func (r *rig) lookFor(key, payload string) senders.LookRequest {
	return senders.LookRequest{
		Key: key, Frozen: r.freeze(key, payload), Since: r.now(), Timeout: time.Minute,
		Pace: func(context.Context) error { r.paced.Add(1); return nil },
	}
}

func (r *rig) wantResult(got senders.Result, outcome dedupe.Outcome, code string) {
	r.t.Helper()
	if got.Outcome != outcome || got.Code != code {
		r.t.Fatalf("got %+v, want %s %q", got, outcome, code)
	}
}

func (r *rig) wantEffects(key string, want int) {
	r.t.Helper()
	if got := r.fake.Effects(key); got != want {
		r.t.Fatalf("%d emails under %q, want %d", got, key, want)
	}
}

func (r *rig) wantVerdict(req senders.LookRequest, want dedupe.Verdict) senders.LookResult {
	r.t.Helper()
	got := r.Look(r.t.Context(), req)
	if got.Verdict != want {
		r.t.Fatalf("got %+v, want verdict %d", got, want)
	}
	return got
}

func (r *rig) wantCalls(op fakeresend.Op, want int) {
	r.t.Helper()
	if got := r.fake.Calls(op); got != want {
		r.t.Fatalf("%d %s requests, want %d", got, op, want)
	}
}
