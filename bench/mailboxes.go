package main

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
)

// mailboxes is a sink that counts the fake Resend's emails by recipient. The
// keys would not do: a batch goes under one key of its own.
type mailboxes struct {
	fake *fakeresend.Server
	// count is how many there are. They are numbered from 0, as emailSQL addresses them.
	count int
	// filled is the first that had no email when Progress last looked.
	filled  int
	began   atomic.Pointer[time.Time]
	refused atomic.Int64
}

func mailbox(n int) string { return fmt.Sprintf("user%d@acme.test", n) }

func (m *mailboxes) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodPost {
		m.began.CompareAndSwap(nil, new(time.Now()))
	}
	m.fake.ServeHTTP(refusalCounter{w, &m.refused}, r)
}

// Progress is how many of the first mailboxes all have their email.
func (m *mailboxes) Progress() (int, error) {
	for m.filled < m.count && m.fake.Received(mailbox(m.filled)) > 0 {
		m.filled++
	}
	return m.filled, nil
}

func (m *mailboxes) Began() time.Time { return *m.began.Load() }

func (m *mailboxes) Verify() error {
	for n := range m.count {
		if got := m.fake.Received(mailbox(n)); got != 1 {
			return fmt.Errorf("%s got %d emails", mailbox(n), got)
		}
	}
	return nil
}

// refusalCounter counts the replies of 429.
type refusalCounter struct {
	http.ResponseWriter
	refused *atomic.Int64
}

func (w refusalCounter) WriteHeader(status int) {
	if status == http.StatusTooManyRequests {
		w.refused.Add(1)
	}
	w.ResponseWriter.WriteHeader(status)
}
