package senders

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
)

// serve starts a TLS server and returns a client that trusts it.
func serve(t *testing.T, handler http.HandlerFunc) (*httptest.Server, *http.Client) {
	t.Helper()
	server := httptest.NewUnstartedServer(handler)
	server.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	server.StartTLS()
	t.Cleanup(server.Close)
	client := NewClient()
	config := server.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
	config.NextProtos = nil
	transportOf(client).TLSClientConfig = config
	return server, client
}

func transportOf(client *http.Client) *http.Transport { return client.Transport.(recorder).transport }

// post makes a keyed POST to a URL that is full of things to leak.
func post(ctx context.Context, client *http.Client, base, body string, notAfter time.Time) (*Exchange, error) {
	ctx, x := Watch(ctx, notAfter)
	url := strings.Replace(base, "://", "://hush:hush@", 1) + "/hush?hush"
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		return x, err
	}
	req.Header.Set("Idempotency-Key", "k")
	resp, err := client.Do(req)
	if err != nil {
		return x, err
	}
	return x, resp.Body.Close()
}

func wantFailure(t *testing.T, x *Exchange, err error, outcome dedupe.Outcome, code string) {
	t.Helper()
	got := x.Failure(err)
	if err == nil || got.Outcome != outcome || got.Code != code || got.Detail == "" || strings.Contains(got.Detail, "hush") {
		t.Errorf("got %+v (%v), want %v %s and no part of the URL", got, err, outcome, code)
	}
}

func TestReplyIsRecordedAndRedirectIsNotFollowed(t *testing.T) {
	t.Parallel()
	server, client := serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(http.StatusFound)
		_, _ = io.WriteString(w, r.Proto+" "+r.URL.Path)
	})
	x, err := post(t.Context(), client, server.URL, "{}", time.Now().Add(time.Hour))
	if err != nil || x.Status != http.StatusFound || x.Header.Get("Location") != "/elsewhere" || string(x.Body) != "HTTP/1.1 /hush" {
		t.Errorf("got %d %v %q (%v)", x.Status, x.Header, x.Body, err)
	}
}

func TestPostIsNotRepeatedWhenAReusedConnectionDies(t *testing.T) {
	t.Parallel()
	for _, body := range []string{"{}", ""} {
		var hits atomic.Int32
		server, client := serve(t, func(http.ResponseWriter, *http.Request) {
			if hits.Add(1) == 2 {
				panic(http.ErrAbortHandler)
			}
		})
		if _, err := post(t.Context(), client, server.URL, body, time.Time{}); err != nil {
			t.Fatal(err)
		}
		x, err := post(t.Context(), client, server.URL, body, time.Time{})
		wantFailure(t, x, err, dedupe.Doubt, CodeConnectionLost)
		if hits.Load() != 2 {
			t.Errorf("body %q: two calls made %d requests", body, hits.Load())
		}
	}
}

func TestNothingIsWrittenAfterTheDeadline(t *testing.T) {
	t.Parallel()
	var hits atomic.Int32
	server, client := serve(t, func(http.ResponseWriter, *http.Request) { hits.Add(1) })
	x, err := post(t.Context(), client, server.URL, "{}", time.Now().Add(-time.Second))
	wantFailure(t, x, err, dedupe.Retry, CodeDeadline)

	// This time the deadline passes while connecting.
	notAfter := time.Now().Add(100 * time.Millisecond)
	slow := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
		TLSHandshakeStart: func() { <-time.After(time.Until(notAfter)) },
	})
	x, err = post(slow, client, server.URL, "{}", notAfter)
	wantFailure(t, x, err, dedupe.Retry, CodeDeadline)
	server.Close()
	if hits.Load() != 0 {
		t.Errorf("%d requests arrived", hits.Load())
	}
}

func TestFailureToConnectHadNoEffect(t *testing.T) {
	t.Parallel()
	server, client := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("a request arrived") })
	x, err := post(t.Context(), NewClient(), server.URL, "{}", time.Time{}) // does not trust the certificate
	wantFailure(t, x, err, dedupe.Retry, CodeConnectFailed)

	transportOf(client).DialContext = func(context.Context, string, string) (net.Conn, error) {
		return nil, context.DeadlineExceeded
	}
	x, err = post(t.Context(), client, server.URL, "{}", time.Time{})
	wantFailure(t, x, err, dedupe.Retry, CodeConnectFailed)
}

func TestRequestThatWasNotSeenIsInDoubt(t *testing.T) {
	t.Parallel()
	_, x := Watch(t.Context(), time.Time{})
	wantFailure(t, x, errors.New("hush"), dedupe.Doubt, CodeConnectionLost)
}

func TestTimeoutAfterWritingIsInDoubt(t *testing.T) {
	t.Parallel()
	ctx, expire := context.WithCancelCause(t.Context())
	defer expire(nil)
	server, client := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		expire(context.DeadlineExceeded)
		<-r.Context().Done()
		panic(http.ErrAbortHandler)
	})
	x, err := post(ctx, client, server.URL, "{}", time.Time{})
	wantFailure(t, x, err, dedupe.Doubt, CodeTimeout)
}

func TestBrokenReplyIsInDoubt(t *testing.T) {
	t.Parallel()
	const ok = "HTTP/1.1 200 OK\r\n"
	for name, c := range map[string]struct{ reply, code string }{
		"cut short":    {ok + "Content-Length: 9\r\n\r\n{", CodeUnreadableReply},
		"too long":     {ok + "\r\n" + strings.Repeat("x", MaxReplyBytes+1), CodeUnreadableReply},
		"bad redirect": {"HTTP/1.1 302 Found\r\nLocation: ://hush\r\nContent-Length: 0\r\n\r\n", CodeUnreadableReply},
		"huge header":  {ok + "X: " + strings.Repeat("x", 2*maxHeaderBytes) + "\r\n\r\n", CodeConnectionLost},
		"echo":         {"POST /hush?hush HTTP/1.1\r\n\r\n", CodeConnectionLost},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, client := serve(t, func(w http.ResponseWriter, r *http.Request) {
				_, _ = io.Copy(io.Discard, r.Body)
				conn, _, err := http.NewResponseController(w).Hijack()
				if err != nil {
					t.Error(err)
					return
				}
				_, _ = io.WriteString(conn, c.reply)
				_ = conn.Close()
			})
			x, err := post(t.Context(), client, server.URL, "{}", time.Time{})
			wantFailure(t, x, err, dedupe.Doubt, c.code)
		})
	}
}
