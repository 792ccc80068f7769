package webhook

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

func TestReceiverGetsHTTP1UnlessItSpeaksOnlyHTTP2(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		setUp       func(*httptest.Server)
		major       int
		connections int32
	}{
		"both":                {bothProtocols, 1, 1},
		"none named":          {noProtocol, 1, 3},
		"only HTTP/2":         {onlyHTTP2, 2, 2},
		"only HTTP/2, strict": {strictHTTP2, 2, 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := serveTLS(t, c.setUp, nil)
			for _, s := range server.senders(t) {
				for range 3 {
					want(t, s.Send(t.Context(), to(server.URL, secretA)), dedupe.Sent, "")
				}
				if requests, opened := server.requests[c.major].Swap(0), server.opened.Swap(0); requests != 3 || opened != c.connections {
					t.Errorf("%d requests in HTTP/%d over %d connections", requests, c.major, opened)
				}
			}
		})
	}
}

func TestReceiverThatAnswers505GetsHTTP2Next(t *testing.T) {
	t.Parallel()
	server := serveTLS(t, bothProtocols, func(w http.ResponseWriter, r *http.Request) {
		if r.ProtoMajor == 1 {
			w.WriteHeader(http.StatusHTTPVersionNotSupported)
		}
	})
	s := server.senders(t)[0]
	want(t, s.Send(t.Context(), message), dedupe.Doubt, "http_505")
	want(t, s.Send(t.Context(), message), dedupe.Sent, "")
}

func TestReceiverThatChangedItsProtocolIsFoundAgain(t *testing.T) {
	t.Parallel()
	for name, setUp := range map[string]func(*httptest.Server){"none named": noProtocol, "only HTTP/1.1": func(*httptest.Server) {}} {
		server := serveTLS(t, setUp, nil)
		s := server.senders(t)[0]
		s.transport.protocols.note(server.Listener.Addr().String(), nameHTTP2)
		if got := s.Send(t.Context(), message); got.Outcome != dedupe.Sent {
			t.Errorf("%s: got %+v", name, got)
		}
	}
	server := serveTLS(t, onlyHTTP2, nil)
	s := server.senders(t)[0]
	s.transport.protocols.byAddress = map[string]protocolNote{server.Listener.Addr().String(): {nameHTTP1, time.Now().Add(-time.Hour)}}
	want(t, s.Send(t.Context(), message), dedupe.Doubt, senders.CodeConnectionLost)
	want(t, s.Send(t.Context(), message), dedupe.Sent, "")
}

func TestGuardChecksTheDialForHTTP2Too(t *testing.T) {
	t.Parallel()
	server := serveTLS(t, strictHTTP2, nil)
	n := &network{answers: []string{"127.0.0.1", "127.0.0.2"}, server: server.Listener}
	s := n.sender(loopbackOnly...)
	trust(s, server.Server)
	want(t, s.Send(t.Context(), to("https://example.com", secretA)), dedupe.Retry, CodeAddressRefused)
	if len(n.dialled) != 1 || server.requests[2].Load() != 0 {
		t.Errorf("dialled %q and delivered %d", n.dialled, server.requests[2].Load())
	}
}

func TestNothingIsWrittenOverHTTP2AfterTheDeadline(t *testing.T) {
	t.Parallel()
	server := serveTLS(t, onlyHTTP2, nil)
	s, late := server.senders(t)[0], message
	s.transport.protocols.note(server.Listener.Addr().String(), nameHTTP2)
	late.NotAfter = time.Now().Add(100 * time.Millisecond)
	s.transport.http2.dialer.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		<-time.After(time.Until(late.NotAfter))
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	want(t, s.Send(t.Context(), late), dedupe.Retry, senders.CodeDeadline)
	want(t, s.Send(t.Context(), message), dedupe.Sent, "")
	if n := server.requests[2].Load(); n != 1 {
		t.Errorf("%d requests arrived", n)
	}
}

func TestUnfinishedHTTP2RequestIsNotRepeatedAndEndsItsConnection(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		handle  func(w http.ResponseWriter, expire func())
		outcome dedupe.Outcome
		code    string
	}{
		"reset":   {func(http.ResponseWriter, func()) { panic(http.ErrAbortHandler) }, dedupe.Doubt, senders.CodeConnectionLost},
		"silence": {func(_ http.ResponseWriter, expire func()) { expire() }, dedupe.Doubt, senders.CodeTimeout},
		"endless": {func(w http.ResponseWriter, _ func()) { _, _ = w.Write(make([]byte, 2*maxReadBytes)) }, dedupe.Sent, ""},
		"stalled": {func(w http.ResponseWriter, _ func()) { _ = http.NewResponseController(w).Flush() }, dedupe.Sent, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			server := serveTLS(t, onlyHTTP2, func(w http.ResponseWriter, r *http.Request) {
				c.handle(w, cancel)
				<-r.Context().Done()
			})
			want(t, server.senders(t)[0].Send(expiring{ctx}, message), c.outcome, c.code)
			until(t, "the connection is closed", func() bool { return server.open() == 0 })
			if n := server.requests[2].Load(); n != 1 {
				t.Errorf("%d requests arrived", n)
			}
		})
	}
}

// expiring is a context whose cancellation reads as a timeout.
type expiring struct{ context.Context }

func (c expiring) Err() error {
	if c.Context.Err() != nil {
		return context.DeadlineExceeded
	}
	return nil
}

func TestIdleHTTP2ConnectionsAreCappedAndExpire(t *testing.T) {
	t.Parallel()
	const inFlight = 4
	var arrived, done sync.WaitGroup
	arrived.Add(inFlight)
	server := serveTLS(t, onlyHTTP2, func(http.ResponseWriter, *http.Request) { arrived.Done(); arrived.Wait() })
	s := server.senders(t)[1]
	for range inFlight {
		done.Go(func() { want(t, s.Send(t.Context(), to(server.URL, secretA)), dedupe.Sent, "") })
	}
	done.Wait()
	until(t, "one connection is left", func() bool { return server.open() == 1 })

	server.CloseClientConnections()
	until(t, "the sender has seen that", func() bool { return s.transport.http2.idle[0].Err() != nil })
	s.transport.http2.dialer.IdleConnTimeout = 200 * time.Millisecond
	arrived.Add(1)
	want(t, s.Send(t.Context(), to(server.URL, secretA)), dedupe.Sent, "")
	until(t, "the new connection is closed too", func() bool { return server.open() == 0 })
}

func TestTLSFaultIsNamed(t *testing.T) {
	t.Parallel()
	named := func(got senders.Result, outcome dedupe.Outcome, code, words string) {
		t.Helper()
		if want(t, got, outcome, code); !strings.Contains(got.Detail, "TLS") || !strings.Contains(got.Detail, words) {
			t.Errorf("got %q, want TLS and %q", got.Detail, words)
		}
	}
	for words, change := range map[string]func(*tls.Config){
		"unknown authority": func(c *tls.Config) { c.RootCAs = nil },
		"expired":           func(c *tls.Config) { c.Time = func() time.Time { return time.Now().AddDate(200, 0, 0) } },
		"another host":      func(c *tls.Config) { c.ServerName = "other.test" },
	} {
		s := serveTLS(t, bothProtocols, nil).senders(t)[0]
		change(s.transport.http1.TLSClientConfig)
		named(s.Send(t.Context(), message), dedupe.Retry, senders.CodeConnectFailed, words)
	}
	for words, setUp := range map[string]func(*httptest.Server){
		"TLS 1.2 or later": func(s *httptest.Server) { s.TLS.MinVersion, s.TLS.MaxVersion = tls.VersionTLS10, tls.VersionTLS11 },
		"client certificate": func(s *httptest.Server) {
			s.TLS.MaxVersion, s.TLS.ClientAuth = tls.VersionTLS12, tls.RequireAnyClientCert
		},
	} {
		server := serveTLS(t, setUp, nil)
		for _, s := range server.senders(t) {
			named(s.Send(t.Context(), to(server.URL, secretA)), dedupe.Retry, senders.CodeConnectFailed, words)
		}
	}
	_, plain := listen(t)
	named(configured(t, strings.Replace(plain, "http", "https", 1)).Send(t.Context(), message),
		dedupe.Retry, senders.CodeConnectFailed, "does not speak TLS")

	garbling := serveTLS(t, bothProtocols, func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		_, _ = io.WriteString(conn.(*tls.Conn).NetConn(), "\x17\x03\x03\x00\x20"+strings.Repeat("x", 0x20))
	})
	named(garbling.senders(t)[0].Send(t.Context(), message), dedupe.Doubt, senders.CodeConnectionLost, "bad record MAC")
}
