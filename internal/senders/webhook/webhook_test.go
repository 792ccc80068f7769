package webhook

import (
	"context"
	"encoding/base64"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/receiver"
	"github.com/outbox-dispatcher/dispatcher/internal/secret"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// The secrets of the specification's test vectors.
const (
	secretA = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"
	secretB = "whsec_C2FVsBQIhrscChlQIMV+b5sSYspob7oD"
)

var message = senders.Request{Key: "k", Body: []byte(`{}`)}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// listen starts a receiver that knows secretA.
func listen(tb testing.TB) (*receiver.Receiver, string) {
	tb.Helper()
	r := must(receiver.New(secretA))
	server := httptest.NewServer(r)
	tb.Cleanup(server.Close)
	return r, server.URL
}

func configured(tb testing.TB, url string) *Sender {
	tb.Helper()
	s := must(New(Config{URL: url, Secret: secret.New(secretA)}, 64))
	tb.Cleanup(s.Close)
	return s
}

func want(t *testing.T, got senders.Result, outcome dedupe.Outcome, code string) {
	t.Helper()
	if got.Outcome != outcome || got.Code != code {
		t.Errorf("got %+v, want %v %q", got, outcome, code)
	}
}

func TestDeliveryCarriesExactBytesAndHeaders(t *testing.T) {
	t.Parallel()
	r, url := listen(t)
	r.Keep()
	s := configured(t, strings.Replace(url, "://", "://ann:p%40ss@", 1)+"/in?x=1")
	const body, trace = "{ \"b\":1.0,\n \"a\":\"<🎉>\" }", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	got := s.Send(t.Context(), senders.Request{Key: "é 1.0", Body: []byte(body), Traceparent: trace})
	if got != (senders.Result{Outcome: dedupe.Sent, Status: http.StatusNoContent}) {
		t.Fatalf("got %+v", got)
	}
	call := r.Deliveries()[0]
	if string(call.Body) != body || call.Path != "/in" {
		t.Errorf("%s got %q", call.Path, call.Body)
	}
	for name, value := range map[string]string{
		"Webhook-Id": "%C3%A9%201%2E0", "Content-Type": "application/json", "Traceparent": trace, "Accept-Encoding": "",
		"Authorization": "Basic " + base64.StdEncoding.EncodeToString([]byte("ann:p@ss")),
	} {
		if call.Header.Get(name) != value {
			t.Errorf("%s is %q, want %q", name, call.Header.Get(name), value)
		}
	}
}

func TestEveryStatusIsClassified(t *testing.T) {
	t.Parallel()
	r, url := listen(t)
	s := configured(t, url)
	for _, c := range []struct {
		status         int
		retryAfter     string
		outcome        dedupe.Outcome
		code           string
		wait, cooldown time.Duration
	}{
		{200, "", dedupe.Sent, "", 0, 0},
		{299, "", dedupe.Sent, "", 0, 0},
		{301, "", dedupe.Retry, "http_301", 0, 0},
		{307, "", dedupe.Retry, "http_307", 0, 0},
		{400, "", dedupe.Retry, "http_400", 0, 0},
		{410, "", dedupe.Gone, "http_410", 0, 0},
		{429, "7", dedupe.Throttled, senders.CodeRateLimited, 7 * time.Second, 0},
		{500, "", dedupe.Doubt, "http_500", 0, 0},
		{502, "", dedupe.Doubt, "http_502", 0, time.Second},
		{502, "5", dedupe.Doubt, "http_502", 5 * time.Second, 5 * time.Second},
		{503, "5", dedupe.Doubt, "http_503", 5 * time.Second, 0},
		{504, "3600", dedupe.Doubt, "http_504", time.Hour, time.Minute},
	} {
		r.SetFaults(func(receiver.Call) receiver.Fault {
			return receiver.Fault{Status: c.status, Body: "why", Header: http.Header{"Retry-After": {c.retryAfter}, "Location": {"/next"}}}
		})
		before := r.Stats().Requests
		got := s.Send(t.Context(), message)
		want(t, got, c.outcome, c.code)
		if got.Status != c.status || got.RetryAfter != c.wait || got.Cooldown != c.cooldown || (got.Reply == "why") != (c.code != "") {
			t.Errorf("%+v: got %+v", c, got)
		}
		if n := r.Stats().Requests - before; n != 1 {
			t.Errorf("status %d led to %d requests", c.status, n)
		}
	}
}

func TestMisbehavingReceiverCannotStallOrFloodTheSender(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		fault       receiver.Fault
		outcome     dedupe.Outcome
		code, reply string
	}{
		"endless success": {receiver.Fault{Endless: true}, dedupe.Sent, "", ""},
		"stalled success": {receiver.Fault{Stall: true}, dedupe.Sent, "", ""},
		"endless failure": {receiver.Fault{Status: 500, Endless: true}, dedupe.Doubt, "http_500", strings.Repeat("x", 1024)},
		"stalled failure": {receiver.Fault{Status: 400, Body: "a\x00\x1b\nb", Stall: true}, dedupe.Retry, "http_400", "a b"},
		"echoed secrets":  {receiver.Fault{Status: 401, Body: secretA + " hush"}, dedupe.Retry, "http_401", "whsec_[secret] [secret]"},
		"upgrade": {
			receiver.Fault{Status: 101, Header: http.Header{"Connection": {"upgrade"}, "Upgrade": {"x"}}, Stall: true},
			dedupe.Retry, "http_101", "",
		},
		"huge header": {
			receiver.Fault{Header: http.Header{"X": {strings.Repeat("x", 1<<17)}}},
			dedupe.Doubt, senders.CodeConnectionLost, "",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, url := listen(t)
			r.SetFaults(func(receiver.Call) receiver.Fault { return c.fault })
			got := configured(t, strings.Replace(url, "://", "://ann:hush@", 1)).Send(t.Context(), message)
			want(t, got, c.outcome, c.code)
			if got.Reply != c.reply {
				t.Errorf("reply is %q, want %q", got.Reply, c.reply)
			}
		})
	}
}

func TestLostReplyOnAReusedConnectionIsNotResent(t *testing.T) {
	t.Parallel()
	r, url := listen(t)
	r.SetFaults(func(c receiver.Call) receiver.Fault { return receiver.Fault{Accept: true, Drop: c.Attempt == 2} })
	s := configured(t, url)
	want(t, s.Send(t.Context(), message), dedupe.Sent, "")
	want(t, s.Send(t.Context(), message), dedupe.Doubt, senders.CodeConnectionLost)
	if r.Count("k") != 2 {
		t.Errorf("two sends made %d deliveries", r.Count("k"))
	}
}

func TestDeadlineThatPassesWhileConnectingStopsTheRequest(t *testing.T) {
	t.Parallel()
	url, _, closed := scripted(t, "HTTP/1.1 204 No Content\r\n\r\n", false)
	s, late := configured(t, url), message
	late.NotAfter = time.Now().Add(100 * time.Millisecond)
	var dials atomic.Int32
	s.transport.http1.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		dials.Add(1)
		<-time.After(time.Until(late.NotAfter))
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	want(t, s.Send(t.Context(), late), dedupe.Retry, senders.CodeDeadline)
	until(t, "the unused connection is closed", func() bool { return closed.Load() == dials.Load() })
}

func TestLateRequestIsNotSent(t *testing.T) {
	t.Parallel()
	r, url := listen(t)
	late := message
	late.NotAfter = time.Now().Add(-time.Second)
	want(t, configured(t, url).Send(t.Context(), late), dedupe.Retry, senders.CodeDeadline)
	if r.Stats().Requests != 0 {
		t.Error("the request arrived")
	}
}

type countedConn struct {
	*net.TCPConn
	writes *atomic.Int32
}

func (c countedConn) Write(p []byte) (int, error) {
	c.writes.Add(1)
	return c.TCPConn.Write(p)
}

func TestSmallRequestsShareAConnectionAndTakeOneWriteEach(t *testing.T) {
	t.Parallel()
	r, url := listen(t)
	r.SetFaults(func(c receiver.Call) receiver.Fault { return receiver.Fault{Body: strings.Repeat("ok", c.Attempt%2)} })
	s := configured(t, url)
	var dials, writes atomic.Int32
	s.transport.http1.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		dials.Add(1)
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return countedConn{conn.(*net.TCPConn), &writes}, nil
	}
	for range 10 {
		want(t, s.Send(t.Context(), message), dedupe.Sent, "")
	}
	if dials.Load() != 1 || writes.Load() != 10 {
		t.Errorf("10 requests took %d dials and %d writes", dials.Load(), writes.Load())
	}
	s.Close()
	want(t, s.Send(t.Context(), message), dedupe.Sent, "")
	if dials.Load() != 2 {
		t.Error("Close kept the connection")
	}
}

func TestChangedSecretFileTakesEffect(t *testing.T) {
	t.Parallel()
	r, url := listen(t)
	path := filepath.Join(t.TempDir(), "secret")
	save := func(text string) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	save(secretB)
	s := must(New(Config{URL: url, Secret: must(secret.FromFile(path))}, 1))
	defer s.Close()
	want(t, s.Send(t.Context(), message), dedupe.Retry, "http_401")

	for _, step := range []struct {
		text    string
		outcome dedupe.Outcome
	}{{secretA, dedupe.Sent}, {"not base64", dedupe.Held}} {
		save(step.text)
		for giveUp := time.Now().Add(time.Minute); s.Send(t.Context(), message).Outcome != step.outcome; {
			if time.Now().After(giveUp) {
				t.Fatalf("never %v; the receiver saw %+v", step.outcome, r.Stats())
			}
			<-time.After(20 * time.Millisecond)
		}
	}
}

func BenchmarkSend(b *testing.B) {
	_, url := listen(b)
	s := configured(b, url)
	req := senders.Request{Key: "order-1", Body: make([]byte, 500)}
	b.ReportAllocs()
	b.SetParallelism(16)
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			if got := s.Send(b.Context(), req); got.Outcome != dedupe.Sent {
				b.Errorf("got %+v", got)
			}
		}
	})
}
