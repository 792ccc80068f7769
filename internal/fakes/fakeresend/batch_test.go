package fakeresend

import (
	"encoding/json"
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

// batchTo has one email for each mailbox.
func batchTo(mailboxes ...string) string {
	var items []string
	for _, name := range mailboxes {
		items = append(items, strings.Replace(hello, "b@", name+"@", 1))
	}
	return "[" + strings.Join(items, ",") + "]"
}

func idsOf(t *testing.T, w *httptest.ResponseRecorder) []accepted {
	t.Helper()
	var body struct{ Data []accepted }
	if err := json.Unmarshal(w.Body.Bytes(), &body); err != nil {
		t.Fatal(err)
	}
	return body.Data
}

func TestABatchIsOneRequestAndAnEmailForEachItem(t *testing.T) {
	t.Parallel()
	now := time.Now()
	s := New(Options{RateLimit: 2, Now: func() time.Time { return now }})
	for range 2 {
		ids := idsOf(t, do(t, s, "a", "POST", batchPath, "k", batchTo("x", "y", "z")))
		emails := s.Emails()
		if len(ids) != 3 || len(emails) != 3 || len(s.Events().All()) != 6 {
			t.Fatalf("%d ids, %d emails, %d events", len(ids), len(emails), len(s.Events().All()))
		}
		for i, e := range emails {
			if e.ID != ids[i].ID || e.To[0][0] != "xyz"[i] || len(e.Tags) != 1 || !e.Batched {
				t.Errorf("item %d is %+v", i, e)
			}
		}
	}
	if got := do(t, s, "a", "POST", batchPath, "l", batchTo("x")).Code; got != 429 || len(s.Batches()) != 3 {
		t.Errorf("the third request: status %d, %d on record", got, len(s.Batches()))
	}
}

func TestABatchsKeyProtectsOnlyThatBatch(t *testing.T) {
	t.Parallel()
	s := New(Options{})
	do(t, s, "a", "POST", batchPath, "k", batchTo("b", "c"))
	if got := do(t, s, "a", "POST", batchPath, "k", batchTo("c", "b")).Code; got != 409 {
		t.Errorf("another order: status %d", got)
	}
	do(t, s, "a", "POST", "/emails", "k", hello)
	if b, c := s.Received("b@acme.test"), s.Received("c@acme.test"); b != 2 || c != 1 {
		t.Errorf("b got %d, c got %d", b, c)
	}
}

func TestABatchIsRefusedWhole(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		body   string
		status int
	}{
		"a bad address":  {batchTo("x", "invalid+1"), 422},
		"empty":          {"[]", 422},
		"not a list":     {hello, 422},
		"101 items":      {batchTo(strings.Fields(strings.Repeat("x ", 101))...), 422},
		"an attachment":  {strings.Replace(batchTo("x"), `"text"`, `"attachments":[{"content":"eA=="}],"text"`, 1), 422},
		"over the quota": {batchTo("x", "y", "z"), 429},
	} {
		s := New(Options{DailyQuota: 2})
		if got := do(t, s, "a", "POST", batchPath, "k", tc.body).Code; got != tc.status || len(s.Emails()) > 0 {
			t.Errorf("%s: status %d, %d emails", name, got, len(s.Emails()))
		}
	}
}

func TestAFaultDecidesWhatTheResendOfABatchDoes(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		fault Fault
		want  string
	}{
		"too few ids":   {Fault{Kind: AcceptWithFewIDs}, "200 with 1 ids, 200 with 2 ids, x 1, y 1"},
		"queues rest":   {Fault{Kind: AcceptPart}, "500 with 0 ids, 200 with 2 ids, x 1, y 1"},
		"after a 429":   {Fault{Kind: AcceptPart, Status: 429}, "429 with 0 ids, 200 with 2 ids, x 1, y 1"},
		"replays error": {Fault{Kind: AcceptPart, Resend: ReplaysError}, "500 with 0 ids, 500 with 0 ids, x 1, y 0"},
		"stays locked":  {Fault{Kind: AcceptPart, Resend: StaysLocked}, "500 with 0 ids, 409 with 0 ids, x 1, y 0"},
		"queues all":    {Fault{Kind: AcceptPart, Resend: QueuesAll}, "500 with 0 ids, 200 with 2 ids, x 2, y 1"},
	} {
		s, got := New(Options{}), ""
		for _, fault := range []Fault{tc.fault, {}} {
			s.SetFaults(func(Call) Fault { return fault })
			w := do(t, s, "a", "POST", batchPath, "k", batchTo("x", "y"))
			got += fmt.Sprintf("%d with %d ids, ", w.Code, len(idsOf(t, w)))
		}
		if got += fmt.Sprintf("x %d, y %d", s.Received("x@acme.test"), s.Received("y@acme.test")); got != tc.want {
			t.Errorf("%s: got %s, want %s", name, got, tc.want)
		}
	}
}
