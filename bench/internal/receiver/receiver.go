// Package receiver is the loopback server that all contenders send to. It
// verifies every signature and notes when each message arrived. It shares the
// cores with what is measured, so it reads just the HTTP that they speak and
// allocates nothing per request.
package receiver

import (
	"bufio"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"
)

var (
	accepted = []byte("HTTP/1.1 204 No Content\r\n\r\n")
	refused  = []byte("HTTP/1.1 400 Bad Request\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
)

// Receiver expects a range of message numbers, each once.
type Receiver struct {
	listener net.Listener
	key      []byte
	delay    time.Duration
	first    int
	epoch    time.Time
	arrivals []atomic.Int64 // nanoseconds since epoch; 0 until the message arrives
	began    atomic.Int64
	distinct atomic.Int64
	fault    atomic.Pointer[error]
}

// Start listens for count messages numbered from first, and answers each after delay.
func Start(ctx context.Context, first, count int, delay time.Duration) (*Receiver, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	r := &Receiver{
		listener: listener, key: []byte(rand.Text()), delay: delay,
		first: first, epoch: time.Now(), arrivals: make([]atomic.Int64, count),
	}
	go r.accept()
	return r, nil
}

// Close stops listening. Connections end with the process that opened them.
func (r *Receiver) Close() { _ = r.listener.Close() }

// URL is where to send.
func (r *Receiver) URL() string { return "http://" + r.listener.Addr().String() + "/hooks" }

// Secret is what to sign with.
func (r *Receiver) Secret() string { return "whsec_" + base64.StdEncoding.EncodeToString(r.key) }

// Progress is the number of distinct messages so far, and the first fault seen.
func (r *Receiver) Progress() (int, error) {
	if fault := r.fault.Load(); fault != nil {
		return int(r.distinct.Load()), *fault
	}
	return int(r.distinct.Load()), nil
}

// Began is when the first message arrived.
func (r *Receiver) Began() time.Time { return r.epoch.Add(time.Duration(r.began.Load())) }

// Arrival is when message n arrived.
func (r *Receiver) Arrival(n int) time.Time {
	return r.epoch.Add(time.Duration(r.arrivals[n-r.first].Load()))
}

// Verify fails unless every message arrived once, whole and well signed.
func (r *Receiver) Verify() error {
	got, err := r.Progress()
	if err == nil && got != len(r.arrivals) {
		return fmt.Errorf("%d of %d messages never arrived", len(r.arrivals)-got, len(r.arrivals))
	}
	return err
}

func (r *Receiver) fail(err error) { r.fault.CompareAndSwap(nil, &err) }

func (r *Receiver) accept() {
	for {
		conn, err := r.listener.Accept()
		if err != nil {
			if !errors.Is(err, net.ErrClosed) {
				r.fail(err)
			}
			return
		}
		go r.serve(conn)
	}
}

func (r *Receiver) serve(conn net.Conn) {
	defer func() { _ = conn.Close() }()
	in := bufio.NewReaderSize(conn, 2048)
	req := request{mac: hmac.New(sha256.New, r.key)}
	for {
		if _, err := in.Peek(1); err != nil {
			return // The sender hung up between requests.
		}
		n, err := req.read(in)
		if err == nil {
			err = r.note(n)
		}
		if err != nil {
			r.fail(err)
			_, _ = conn.Write(refused)
			return
		}
		time.Sleep(r.delay)
		if _, err := conn.Write(accepted); err != nil {
			return
		}
	}
}

func (r *Receiver) note(n int) error {
	if n < r.first || n >= r.first+len(r.arrivals) {
		return fmt.Errorf("message %d is not of this run", n)
	}
	now := int64(time.Since(r.epoch))
	if !r.arrivals[n-r.first].CompareAndSwap(0, now) {
		return fmt.Errorf("message %d arrived twice", n)
	}
	if r.distinct.Add(1) == 1 {
		r.began.Store(now)
	}
	return nil
}
