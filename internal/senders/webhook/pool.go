package webhook

import (
	"crypto/tls"
	"errors"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"
)

// pool keeps idle connections by origin. The most recently used goes out first,
// so that those not needed grow old and are closed.
type pool struct {
	perOrigin, most int
	maxAge          time.Duration

	mu    sync.Mutex
	idle  map[origin][]*conn
	count int
	// sweeper is pending whenever there are idle connections.
	sweeper *time.Timer
}

type origin struct{ scheme, host string }

// get returns an idle connection that the server has not closed, or nil.
func (p *pool) get(to origin) *conn {
	for {
		p.mu.Lock()
		conns := p.idle[to]
		if len(conns) == 0 {
			p.mu.Unlock()
			return nil
		}
		last := len(conns) - 1
		c := conns[last]
		conns[last], p.idle[to] = nil, conns[:last]
		p.count--
		p.mu.Unlock()

		if time.Since(c.idleSince) < p.maxAge && c.drained() && quiet(c.Conn) {
			return c
		}
		c.drop()
	}
}

// put keeps a connection for later.
func (p *pool) put(to origin, c *conn) {
	c.idleSince = time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle[to]) >= p.perOrigin {
		c.drop()
		return
	}
	if p.count >= p.most {
		p.evict()
	}
	if p.idle == nil {
		p.idle = map[origin][]*conn{}
	}
	p.idle[to] = append(p.idle[to], c)
	p.count++
	if p.sweeper == nil {
		p.sweeper = time.AfterFunc(p.maxAge/4, func() { p.closeOlder(p.maxAge) })
	}
}

// evict closes the connection that has been idle longest.
func (p *pool) evict() {
	var from origin
	var oldest *conn
	for to, conns := range p.idle {
		if len(conns) == 0 {
			delete(p.idle, to)
		} else if oldest == nil || conns[0].idleSince.Before(oldest.idleSince) {
			from, oldest = to, conns[0]
		}
	}
	oldest.drop()
	p.idle[from] = slices.Delete(p.idle[from], 0, 1)
	p.count--
}

// closeOlder closes the connections that have been idle for the given time.
func (p *pool) closeOlder(age time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for to, conns := range p.idle {
		p.idle[to] = slices.DeleteFunc(conns, func(c *conn) bool {
			old := time.Since(c.idleSince) >= age
			if old {
				c.drop()
				p.count--
			}
			return old
		})
		if len(p.idle[to]) == 0 {
			delete(p.idle, to)
		}
	}
	switch {
	case p.sweeper == nil:
	case p.count > 0:
		p.sweeper.Reset(p.maxAge / 4)
	default:
		p.sweeper.Stop()
		p.sweeper = nil
	}
}

// socket is the connection beneath any TLS.
func socket(c net.Conn) net.Conn {
	if secure, ok := c.(*tls.Conn); ok {
		return secure.NetConn()
	}
	return c
}

// drained reports whether TLS holds nothing that was read with the last reply.
// It would be taken for the next one.
func (c *conn) drained() bool {
	if socket(c.Conn) == c.Conn {
		return true
	}
	_ = c.SetReadDeadline(time.Unix(1, 0))
	_, err := c.reader.Peek(1)
	return c.SetReadDeadline(time.Time{}) == nil && errors.Is(err, os.ErrDeadlineExceeded)
}

// quiet reports whether a connection is open with nothing to read. Anything else
// means that the server has closed it, or is about to.
func quiet(c net.Conn) bool {
	system, ok := socket(c).(syscall.Conn)
	if !ok {
		return false
	}
	raw, err := system.SyscallConn()
	if err != nil {
		return false
	}
	var readErr error
	err = raw.Control(func(fd uintptr) {
		// The socket does not block. A byte that this takes is no loss, since
		// the connection is then dropped.
		var one [1]byte
		_, readErr = syscall.Read(int(fd), one[:])
	})
	return err == nil && readErr == syscall.EAGAIN //nolint:errorlint // A bare errno.
}
