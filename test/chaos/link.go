//go:build unix

package main

import (
	"context"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/duration"
)

// link is a TCP proxy between one client and whichever server is the primary.
type link struct {
	listener net.Listener
	db       *database
	// flowing is write-locked during a stall.
	flowing sync.RWMutex
	// cuts counts the stalls that ended by breaking every connection.
	cuts atomic.Int64
}

func newLink(ctx context.Context, db *database) (*link, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	l := &link{listener: listener, db: db}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go l.serve(ctx, client)
		}
	}()
	return l, nil
}

func (l *link) url() string {
	through := l.primaryURL()
	through.Host = l.listener.Addr().String()
	return through.String()
}

func (l *link) primaryURL() *url.URL {
	parsed, _ := url.Parse(l.db.url()) // The server made it.
	return parsed
}

func (l *link) serve(ctx context.Context, client net.Conn) {
	defer client.Close()
	server, err := new(net.Dialer).DialContext(ctx, "tcp", l.primaryURL().Host)
	if err != nil {
		return
	}
	born := l.cuts.Load()
	go l.pipe(server, client, born)
	l.pipe(client, server, born)
}

func (l *link) pipe(to, from net.Conn, born int64) {
	defer to.Close()
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		l.flowing.RLock()
		cut := l.cuts.Load() != born
		l.flowing.RUnlock()
		if err != nil || cut {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}

// stall holds all traffic and closes nothing. Then what it held arrives late,
// or, with cut, never.
func (l *link) stall(ctx context.Context, length time.Duration, cut bool) {
	l.flowing.Lock()
	defer l.flowing.Unlock()
	duration.Sleep(ctx, length)
	if cut {
		l.cuts.Add(1)
	}
}
