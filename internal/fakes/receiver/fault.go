package receiver

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"
	"time"
)

// Fault is how to treat one request. The zero value accepts it with a 204.
//
// Delay and Hang come first. A request whose sender leaves during them is not
// accepted, unless Accept is set.
type Fault struct {
	// Accept counts the delivery on arrival, whatever follows. Without it, a
	// delivery counts only when a 2xx is about to be sent.
	Accept bool
	Delay  time.Duration
	// Hang, if not nil, holds the request until it is closed or the sender leaves.
	Hang <-chan struct{}
	// Drop closes the connection with no reply. With Accept, that is a lost reply.
	Drop bool

	// Status defaults to 204, or to 200 when there is a body.
	Status int
	Header http.Header
	Body   string
	// Endless follows Body with filler until the sender leaves.
	Endless bool
	// Stall follows Body with silence until the sender leaves.
	Stall bool
}

func (f Fault) play(ctx context.Context, w http.ResponseWriter, accept func()) {
	if f.Accept {
		accept()
	}
	if !f.wait(ctx) || f.Drop {
		// This is net/http's way to close a connection with no reply and no log.
		panic(http.ErrAbortHandler)
	}
	status := cmp.Or(f.Status, http.StatusNoContent)
	if f.Body != "" || f.Endless || f.Stall {
		status = cmp.Or(f.Status, http.StatusOK)
	}
	if !f.Accept && status/100 == 2 {
		accept()
	}
	for name, values := range f.Header {
		w.Header()[http.CanonicalHeaderKey(name)] = values
	}
	w.WriteHeader(status)
	_, _ = io.WriteString(w, f.Body)

	switch {
	case f.Endless:
		filler := bytes.Repeat([]byte("x"), 4096)
		for ctx.Err() == nil {
			if _, err := w.Write(filler); err != nil {
				return
			}
		}
	case f.Stall:
		_ = http.NewResponseController(w).Flush()
		<-ctx.Done()
	}
}

// wait reports whether the sender stayed through Delay and Hang.
func (f Fault) wait(ctx context.Context) bool {
	if f.Delay > 0 {
		select {
		case <-time.After(f.Delay):
		case <-ctx.Done():
			return false
		}
	}
	if f.Hang != nil {
		select {
		case <-f.Hang:
		case <-ctx.Done():
			return false
		}
	}
	return true
}
