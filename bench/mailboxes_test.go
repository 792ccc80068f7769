package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
)

func TestEachMailboxMustGetExactlyOneEmail(t *testing.T) {
	now := time.Now()
	m := &mailboxes{count: 2, fake: fakeresend.New(fakeresend.Options{RateLimit: 3, Now: func() time.Time { return now }})}
	for _, step := range []struct {
		to, progress int
		fault        string
		refused      int64
	}{
		{to: 1, progress: 0, fault: "user0@acme.test got 0 emails"},
		{to: 0, progress: 2, fault: "<nil>"},
		{to: 1, progress: 2, fault: "user1@acme.test got 2 emails"},
		{to: 0, progress: 2, fault: "user1@acme.test got 2 emails", refused: 1},
	} {
		body := fmt.Sprintf(`[{"from": "reports@acme.test", "to": %q, "subject": "Your week", "text": "x"}]`, mailbox(step.to))
		r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/emails/batch", strings.NewReader(body))
		r.Header = http.Header{"Authorization": {"Bearer re_bench"}, "User-Agent": {"bench"}}
		m.ServeHTTP(httptest.NewRecorder(), r)

		progress, _ := m.Progress()
		if fault := fmt.Sprint(m.Verify()); progress != step.progress || fault != step.fault || m.refused.Load() != step.refused {
			t.Errorf("progress %d, fault %q and %d refused, want %+v", progress, fault, m.refused.Load(), step)
		}
	}
}
