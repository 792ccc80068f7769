package eventlog

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/fakes/loopback"
)

const (
	firstRetry = 50 * time.Millisecond
	lastRetry  = 2 * time.Second
)

// client uses no proxy and follows no redirect, so an event cannot leave this machine.
var client = &http.Client{
	Transport:     &http.Transport{DialContext: loopback.Dial, IdleConnTimeout: time.Second},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	Timeout:       15 * time.Second,
}

// CheckURL refuses an address that events cannot be posted to.
func CheckURL(address string) error {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Scheme != "http" || !loopback.Is(parsed.Hostname()) {
		return fmt.Errorf("%q is not an http address on this machine, such as http://127.0.0.1:8081/hooks/billing", address)
	}
	return nil
}

// Post signs the event with the present time, posts it once to a loopback address, and returns the reply's status.
func (e Event) Post(ctx context.Context, address, secret string) (status int, err error) {
	if err := CheckURL(address); err != nil {
		return 0, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(e.Body))
	if err != nil {
		return 0, err
	}
	if request.Header, err = e.Header(secret, time.Now()); err != nil {
		return 0, err
	}
	reply, err := client.Do(request)
	if err != nil {
		return 0, err
	}
	defer reply.Body.Close()
	_, _ = io.Copy(io.Discard, io.LimitReader(reply.Body, 1<<16))
	return reply.StatusCode, nil
}

// Forward posts every event, past and future, until the context ends. It repeats each until
// the reply is a 2xx. It returns an error only for an address that CheckURL refuses.
func (l *Log) Forward(ctx context.Context, address, secret string) error {
	if err := CheckURL(address); err != nil {
		return err
	}
	var owed []Event
	seen, wait := 0, firstRetry
	for ctx.Err() == nil {
		fresh, grown := l.since(seen)
		seen += len(fresh)
		owed = postAll(ctx, append(owed, fresh...), address, secret)
		var retry <-chan time.Time
		if len(owed) > 0 {
			grown, retry, wait = nil, time.After(wait), min(2*wait, lastRetry)
		} else {
			wait = firstRetry
		}
		select {
		case <-grown:
		case <-retry:
		case <-ctx.Done():
		}
	}
	return nil
}

// postAll returns the events that were not acknowledged. If nobody answers, it leaves the rest for later.
func postAll(ctx context.Context, events []Event, address, secret string) (owed []Event) {
	for i, e := range events {
		status, err := e.Post(ctx, address, secret)
		if err != nil {
			return append(owed, events[i:]...)
		}
		if status/100 != 2 {
			owed = append(owed, e)
		}
	}
	return owed
}
