// Package eventlog keeps the events that a fake provider would send, so that a test
// can deliver them late, twice or out of order, or have them posted as they happen.
package eventlog

import (
	"net/http"
	"slices"
	"sync"
	"time"
)

// Event is one event of a provider. It is signed when it is sent, as each of a provider's retries is.
type Event struct {
	ID   string
	Type string
	// About is the id of the intent or the email that it concerns.
	About string
	Body  []byte
	// Signer is the provider's way of signing.
	Signer func(e Event, secret string, at time.Time) (http.Header, error)
}

// Header gives the headers of a delivery made at some time. It fails if the secret has not the provider's form.
func (e Event) Header(secret string, at time.Time) (http.Header, error) {
	header, err := e.Signer(e, secret, at)
	if err != nil {
		return nil, err
	}
	header.Set("Content-Type", "application/json")
	return header, nil
}

// Log is a provider's events, oldest first. The zero value is empty, and safe for concurrent use.
type Log struct {
	mu     sync.Mutex
	events []Event
	taken  int
	// grown is closed by the next Add.
	grown chan struct{}
}

// Add records an event.
func (l *Log) Add(e Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.events = append(l.events, e)
	if l.grown != nil {
		close(l.grown)
		l.grown = nil
	}
}

// All returns every event of the given types, or of any type if none is given.
func (l *Log) All(types ...string) []Event {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.events), func(e Event) bool {
		return len(types) > 0 && !slices.Contains(types, e.Type)
	})
}

// Take returns the events since the last Take. All and Forward still see them.
func (l *Log) Take() []Event {
	l.mu.Lock()
	defer l.mu.Unlock()
	fresh := slices.Clone(l.events[l.taken:])
	l.taken = len(l.events)
	return fresh
}

// since returns the events after the first n, and a channel that is closed when there are more.
func (l *Log) since(n int) ([]Event, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.grown == nil {
		l.grown = make(chan struct{})
	}
	return slices.Clone(l.events[n:]), l.grown
}
