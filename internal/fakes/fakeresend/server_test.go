package fakeresend

import (
	"encoding/json"
	"fmt"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"
)

const hello = `{"from":"a@acme.test","to":"b@acme.test","subject":"s","text":"t","tags":[{"name":"n","value":"v"}]}`

func do(t testing.TB, s *Server, apiKey, method, path, key, body string) *httptest.ResponseRecorder {
	req := httptest.NewRequestWithContext(t.Context(), method, path, strings.NewReader(body))
	req.Header.Set("Authorization", "Bearer "+apiKey)
	req.Header.Set("User-Agent", "test")
	req.Header.Set("Idempotency-Key", key)
	w := httptest.NewRecorder()
	s.ServeHTTP(w, req)
	return w
}

func TestSwitchesDecideWhatASecondRequestDoes(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		opts            Options
		first           Kind
		apiKey, body    string
		status, effects int
	}{
		"bytes compared":     {Options{}, None, "a", " " + hello, 409, 1},
		"bodies normalised":  {Options{NormalizeBodies: true}, None, "a", " " + hello, 200, 1},
		"team scope":         {Options{}, None, "b", hello, 200, 1},
		"API key scope":      {Options{ScopeByAPIKey: true}, None, "b", hello, 200, 2},
		"error forgotten":    {Options{}, Fail500, "a", hello, 200, 1},
		"error stored":       {Options{StoreErrors: true}, Fail500, "a", hello, 500, 0},
		"error hides a send": {Options{StoreErrors: true}, AcceptThen500, "a", hello, 500, 1},
	} {
		s := New(tc.opts)
		s.SetFaults(func(Call) Fault { return Fault{Kind: tc.first} })
		do(t, s, "a", "POST", "/emails", "k", hello)
		s.SetFaults(nil)
		if got := do(t, s, tc.apiKey, "POST", "/emails", "k", tc.body).Code; got != tc.status || s.AllEffects()["k"] != tc.effects {
			t.Errorf("%s: status %d, effects %v", name, got, s.AllEffects())
		}
	}
}

func TestConcurrentSendsUnderOneKeyMakeOneEmail(t *testing.T) {
	t.Parallel()
	s := New(Options{Latency: time.Millisecond})
	var wg sync.WaitGroup
	for range 20 {
		wg.Go(func() { do(t, s, "a", "POST", "/emails", "k", hello) })
	}
	wg.Wait()
	if s.Effects("k") != 1 || len(s.Requests("k")) != 20 {
		t.Errorf("%d emails from %d requests", s.Effects("k"), len(s.Requests("k")))
	}
}

func TestListPagesNewestFirstWithoutTags(t *testing.T) {
	t.Parallel()
	s := New(Options{})
	for i := range 5 {
		do(t, s, "a", "POST", "/emails", fmt.Sprint(i), hello)
	}
	emails := s.Emails()
	for query, want := range map[string]string{
		"":                        "43 true",
		"&after=" + emails[2].ID:  "10 false",
		"&before=" + emails[0].ID: "21 true",
	} {
		var list struct {
			More bool        `json:"has_more"`
			Data []emailView `json:"data"`
		}
		if err := json.Unmarshal(do(t, s, "a", "GET", "/emails?limit=2"+query, "", "").Body.Bytes(), &list); err != nil {
			t.Fatal(err)
		}
		var keys string
		for _, view := range list.Data {
			keys += emails[s.position[view.ID]].Key
			if view.Tags != nil {
				t.Error("the list shows tags")
			}
		}
		if got := fmt.Sprint(keys, " ", list.More); got != want {
			t.Errorf("%q: got %s, want %s", query, got, want)
		}
	}
}

func BenchmarkSendAndListAfter100kEmails(b *testing.B) {
	s := New(Options{})
	n := 0
	for ; n < 100_000; n++ {
		do(b, s, "a", "POST", "/emails", fmt.Sprint(n), hello)
	}
	page := "/emails?limit=100&after=" + s.Emails()[50_000].ID
	for ; b.Loop(); n++ {
		do(b, s, "a", "POST", "/emails", fmt.Sprint(n), hello)
		do(b, s, "a", "GET", page, "", "")
	}
}
