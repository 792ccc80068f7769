package webhook

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

var errNotHTTP2 = errors.New("the server did not agree to HTTP/2")

// http2Pool gives each request a connection to itself, as HTTP/1.1 does. net/http's own
// pool would not do: it has no cap on idle HTTP/2 connections, goes on using one that
// has stopped answering, and fails many requests when one connection breaks.
type http2Pool struct {
	// dialer makes connections and keeps none. Each closes itself once it has been idle for long.
	dialer  *http.Transport
	maxIdle int

	mu sync.Mutex
	// idle is oldest first.
	idle []http2Conn
}

type http2Conn struct {
	*http.ClientConn
	address string
}

func newHTTP2Pool(maxIdle int) *http2Pool {
	dialer := newHTTPTransport(0, 0)
	dialer.Protocols = new(http.Protocols)
	dialer.Protocols.SetHTTP2(true)
	return &http2Pool{dialer: dialer, maxIdle: max(maxIdle, 1)}
}

// get returns a connection that can take a request.
func (p *http2Pool) get(ctx context.Context, address string) (http2Conn, error) {
	for conn, ok := p.take(address); ok; conn, ok = p.take(address) {
		if conn.Available() > 0 {
			return conn, nil
		}
		_ = conn.Close()
	}
	agreed := false
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		TLSHandshakeDone: func(state tls.ConnectionState, _ error) { agreed = state.NegotiatedProtocol == nameHTTP2 },
	})
	conn, err := p.dialer.NewClientConn(ctx, "https", address)
	if err == nil && !agreed {
		_ = conn.Close()
		err = errNotHTTP2
	}
	return http2Conn{conn, address}, err
}

func (p *http2Pool) take(address string) (http2Conn, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, conn := range slices.Backward(p.idle) {
		if conn.address == address {
			p.idle = slices.Delete(p.idle, i, i+1)
			return conn, true
		}
	}
	return http2Conn{}, false
}

func (p *http2Pool) put(conn http2Conn) {
	p.mu.Lock()
	p.idle = append(p.idle, conn)
	p.mu.Unlock()
	p.trim(p.maxIdle)
}

func (p *http2Pool) close() { p.trim(0) }

// trim closes the oldest idle connections until at most keep are left.
func (p *http2Pool) trim(keep int) {
	p.mu.Lock()
	n := max(len(p.idle)-keep, 0)
	oldest := slices.Clone(p.idle[:n])
	p.idle = slices.Delete(p.idle, 0, n)
	p.mu.Unlock()
	for _, conn := range oldest {
		_ = conn.Close()
	}
}

// http2Request is the http.RoundTripper of one request.
type http2Request struct {
	pool     *http2Pool
	exchange *senders.Exchange
	address  string
}

func (r http2Request) RoundTrip(req *http.Request) (*http.Response, error) {
	conn, err := r.pool.get(req.Context(), r.address)
	if err != nil {
		return nil, err
	}
	if err := r.exchange.Connect(); err != nil {
		r.pool.put(conn)
		return nil, err
	}
	resp, err := conn.RoundTrip(req)
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	resp.Body = &http2Reply{ReadCloser: resp.Body, pool: r.pool, conn: conn}
	return resp, nil
}

// http2Reply is a body whose Close keeps the connection only if all of it was read.
type http2Reply struct {
	io.ReadCloser
	pool          *http2Pool
	conn          http2Conn
	whole, closed atomic.Bool
}

func (r *http2Reply) Read(p []byte) (int, error) {
	n, err := r.ReadCloser.Read(p)
	r.whole.Store(err == io.EOF)
	return n, err
}

func (r *http2Reply) Close() error {
	switch {
	case r.closed.Swap(true):
		return nil
	case r.whole.Load():
		defer r.pool.put(r.conn)
	default:
		_ = r.conn.Close()
	}
	return r.ReadCloser.Close()
}
