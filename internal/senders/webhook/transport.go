package webhook

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"
)

// directLimit is the largest body that is written whole before the reply is
// read. It fits a socket's buffers, so a receiver that answers early is heard.
const directLimit = 16 << 10

// transport sends small requests from the caller's own goroutine, with
// net/http's writer and parser. http.Transport keeps two more goroutines for
// each connection, which is much of a webhook's cost in CPU and memory. It still
// holds the settings, and takes the requests that are large, go by a proxy, or
// name a host that needs punycode.
type transport struct {
	*http.Transport
	pool pool
}

func newTransport(t *http.Transport) *transport {
	t.DisableCompression = true
	return &transport{Transport: t, pool: pool{perOrigin: t.MaxIdleConnsPerHost, most: t.MaxIdleConns, maxAge: t.IdleConnTimeout}}
}

// conn is a connection that carries one request at a time.
type conn struct {
	net.Conn
	// limit is beneath reader, and bounds a reply's headers.
	limit     io.LimitedReader
	reader    *bufio.Reader
	idleSince time.Time
}

// drop closes the socket itself, which unlike a TLS goodbye cannot block.
func (c *conn) drop() { _ = socket(c.Conn).Close() }

func (t *transport) CloseIdleConnections() {
	t.pool.closeOlder(0)
	t.Transport.CloseIdleConnections()
}

// RoundTrip makes one request, and never repeats it.
func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.ContentLength > directLimit || t.proxied(req) || strings.ContainsFunc(req.URL.Host, func(r rune) bool { return r > unicode.MaxASCII }) {
		return t.Transport.RoundTrip(req)
	}
	ctx, to := req.Context(), origin{req.URL.Scheme, req.URL.Host}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	c := t.pool.get(to)
	if c == nil {
		var err error
		if c, err = t.dial(ctx, req.URL); err != nil {
			return nil, err
		}
	}
	if trace := httptrace.ContextClientTrace(ctx); trace != nil && trace.GotConn != nil {
		trace.GotConn(httptrace.GotConnInfo{Conn: c.Conn})
	}

	unwatch := context.AfterFunc(ctx, c.drop)
	resp, err := c.exchange(req, t.MaxResponseHeaderBytes)
	if err != nil {
		unwatch()
		c.drop()
		return nil, cmp.Or(ctx.Err(), err)
	}
	keepAlive := !resp.Close && resp.StatusCode != http.StatusSwitchingProtocols
	finish := func(readWhole bool) {
		if unwatch() && readWhole && keepAlive && c.reader.Buffered() == 0 {
			t.pool.put(to, c)
		} else {
			c.drop()
		}
	}
	if resp.Body == http.NoBody {
		finish(true)
	} else {
		resp.Body = &replyBody{Reader: resp.Body, finish: finish}
	}
	return resp, nil
}

func (t *transport) proxied(req *http.Request) bool {
	if t.Proxy == nil {
		return false
	}
	proxy, err := t.Proxy(req)
	return proxy != nil || err != nil
}

func (t *transport) dial(ctx context.Context, to *url.URL) (*conn, error) {
	secure, port := to.Scheme == "https", "80"
	if secure {
		port = "443"
	}
	link, err := t.DialContext(ctx, "tcp", net.JoinHostPort(to.Hostname(), cmp.Or(to.Port(), port)))
	if err != nil {
		return nil, err
	}
	if secure {
		config := cmp.Or(t.TLSClientConfig.Clone(), &tls.Config{})
		config.ServerName, config.NextProtos = to.Hostname(), []string{"http/1.1"}
		client := tls.Client(link, config)
		ctx, cancel := context.WithTimeout(ctx, t.TLSHandshakeTimeout)
		defer cancel()
		if err := client.HandshakeContext(ctx); err != nil {
			_ = link.Close()
			return nil, err
		}
		link = client
	}
	c := &conn{Conn: link, limit: io.LimitedReader{R: link}}
	c.reader = bufio.NewReaderSize(&c.limit, 1024)
	return c, nil
}

var writers = sync.Pool{New: func() any { return bufio.NewWriter(nil) }}

// exchange writes a request and reads its reply up to the body.
func (c *conn) exchange(req *http.Request, headerBytes int64) (*http.Response, error) {
	w := writers.Get().(*bufio.Writer)
	w.Reset(c.Conn)
	err := req.Write(w)
	if err == nil {
		err = w.Flush()
	}
	w.Reset(nil)
	writers.Put(w)
	// A receiver may answer and hang up before it has read everything.
	writeErr := err
	if writeErr != nil {
		_ = c.SetReadDeadline(time.Now().Add(maxReadTime))
	}

	// Interim replies count against the limit too.
	c.limit.N = headerBytes
	for {
		resp, err := http.ReadResponse(c.reader, req)
		switch {
		case err != nil && c.limit.N <= 0:
			return nil, errors.New("the reply's headers are too long")
		case err != nil:
			return nil, cmp.Or(writeErr, err)
		case resp.StatusCode/100 != 1 || resp.StatusCode == http.StatusSwitchingProtocols:
			c.limit.N, resp.Close = math.MaxInt64, resp.Close || writeErr != nil
			return resp, nil
		}
	}
}

// replyBody gives its connection back once it is read to the end. Close may be
// called during a Read, and ends it.
type replyBody struct {
	io.Reader
	finish   func(readWhole bool)
	finished atomic.Bool
}

func (b *replyBody) Read(p []byte) (int, error) {
	if b.finished.Load() {
		return 0, io.EOF
	}
	n, err := b.Reader.Read(p)
	if err != nil && !b.finished.Swap(true) {
		b.finish(err == io.EOF) //nolint:errorlint // A Reader returns it bare.
	}
	return n, err
}

func (b *replyBody) Close() error {
	if !b.finished.Swap(true) {
		b.finish(false)
	}
	return nil
}
