// Package hooks takes the events that providers post. The Handler checks and stores each,
// and a Worker for each destination then deals with it. It knows no provider.
package hooks

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// Route is the pattern that a Handler must be served under.
const Route = "POST /hooks/{destination}"

// MaxBodyBytes is far above an event about an email or a payment. An endpoint may also get
// large events about other things, and a provider turns off one that keeps refusing them.
const MaxBodyBytes = 1 << 20

// The results that are counted beside the outbox's receipts.
const (
	refused = "refused"
	failed  = "failed"
)

// Results lists what can become of a request for a destination that takes events.
var Results = []string{string(outbox.Stored), string(outbox.Repeated), string(outbox.Ignored), refused, failed}

const (
	// storeTimeout is well inside the time that providers wait for an answer.
	storeTimeout = 5 * time.Second
	// mostStoring keeps a burst of events from taking the connections that delivery needs.
	mostStoring = 2
)

// Handler answers 200 only once an event is committed, or known to be none of ours.
type Handler struct {
	workers map[string]*Worker
	count   func(destination, result string)
	storing chan struct{}
}

// NewHandler serves the workers' destinations. It calls count with one of Results for each request.
func NewHandler(workers []*Worker, count func(destination, result string)) *Handler {
	h := &Handler{workers: map[string]*Worker{}, count: count, storing: make(chan struct{}, mostStoring)}
	for _, w := range workers {
		h.workers[w.Destination] = w
	}
	return h
}

func (h *Handler) ServeHTTP(reply http.ResponseWriter, r *http.Request) {
	w := h.workers[r.PathValue("destination")]
	if w == nil {
		refuse(reply, http.StatusNotFound, "no destination of this name has a webhook_secret")
		return
	}
	event, status, err := hear(w.listener, reply, r)
	receipt := outbox.Ignored
	switch {
	case errors.Is(err, senders.ErrNotOurs):
	case err != nil:
		h.count(w.Destination, refused)
		w.refusals.warn(w.Log, "refused a request that claims to be a provider's event", slog.String("reason", err.Error()))
		refuse(reply, status, err.Error())
		return
	default:
		if receipt, err = h.store(r.Context(), w, event); err != nil {
			h.count(w.Destination, failed)
			w.storeFaults.warn(w.Log, "cannot store a provider's event; the provider will post it again", slog.Any("error", err))
			http.Error(reply, "the event could not be stored; post it again later", http.StatusServiceUnavailable)
			return
		}
	}
	if h.count(w.Destination, string(receipt)); receipt == outbox.Stored {
		w.wake()
	}
	reply.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = io.WriteString(reply, string(receipt)+"\n")
}

// refuse closes the connection, or the server would first read on through a body that may never end.
func refuse(reply http.ResponseWriter, status int, why string) {
	reply.Header().Set("Connection", "close")
	http.Error(reply, why, status)
}

// hear returns the request's event, or else an error and the status that goes with it.
func hear(listener senders.Listener, reply http.ResponseWriter, r *http.Request) (senders.Event, int, error) {
	tooLarge := fmt.Errorf("the body is larger than %d bytes", MaxBodyBytes)
	if r.ContentLength > MaxBodyBytes {
		return senders.Event{}, http.StatusRequestEntityTooLarge, tooLarge
	}
	body, err := io.ReadAll(http.MaxBytesReader(reply, r.Body, MaxBodyBytes))
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return senders.Event{}, http.StatusRequestEntityTooLarge, tooLarge
	} else if err != nil {
		return senders.Event{}, http.StatusBadRequest, errors.New("the body was cut short, or came too slowly")
	}
	event, err := listener.Hear(r.Header, body)
	return event, http.StatusBadRequest, err
}

func (h *Handler) store(ctx context.Context, w *Worker, event senders.Event) (outbox.Receipt, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	select {
	case h.storing <- struct{}{}:
		defer func() { <-h.storing }()
	case <-ctx.Done():
		return "", errors.New("the database is too slow for the events that arrive")
	}
	return w.Store.StoreHint(ctx, w.Destination, event)
}
