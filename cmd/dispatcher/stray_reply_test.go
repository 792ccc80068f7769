package main

import (
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
)

func TestBytesAfterAReceiversReplyStayOutOfTheLog(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	const token = "token-in-the-path"
	var dropped atomic.Bool
	url := s.Serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer conn.Close()
		// A 204 has no body, so the text after it belongs to no reply.
		_, _ = io.WriteString(conn, "HTTP/1.1 204 No Content\r\n\r\nThanks for calling "+r.URL.Path)
		_, _ = io.Copy(io.Discard, conn)
		dropped.Store(true)
	}))
	s.ok("endpoint", "add", url+"/"+token, "--id", "ep_a")
	s.Enqueue("k", "ep_a", "1")

	daemon := s.start("run")
	s.Await("k", dedupe.StateSent)
	s.Until("the daemon has dropped the connection", dropped.Load)
	if got := daemon.signal(syscall.SIGTERM).wait().expect(0); strings.Contains(got.Stderr, token) {
		t.Errorf("the log quotes the receiver: %s", got)
	}
}
