package main

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
)

// tappedPost is a POST as it came over the wire.
type tappedPost struct {
	*http.Request
	Bytes []byte
}

// tapPosts returns a handler that shows the first hundred POSTs, and passes every request on.
func tapPosts(next http.Handler) (http.Handler, <-chan tappedPost) {
	posts := make(chan tappedPost, 100)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		if r.Method == http.MethodPost && len(posts) < cap(posts) {
			posts <- tappedPost{r, body}
		}
		next.ServeHTTP(w, r)
	}), posts
}

// emailOnTheWire sends one payload, and decodes the request that Resend got.
func emailOnTheWire[T any](t *testing.T, from, payload string) (request T) {
	t.Helper()
	s := newSite(t, apptest.Options{})
	handler, posts := tapPosts(s.Resend)
	s.ResendConfig().BaseURL, s.ResendConfig().From = s.Serve(handler), from
	s.configure("")
	s.Enqueue("k", apptest.Email, payload)
	s.start("run")
	s.Await("k", dedupe.StateSent)
	s.Must(json.Unmarshal((<-posts).Bytes, &request))
	return request
}

func TestInternationalDomainsAreSentInPunycode(t *testing.T) {
	t.Parallel()
	type addresses struct {
		From        string
		To, Cc, Bcc []string
		ReplyTo     []string `json:"reply_to"`
	}
	got := emailOnTheWire[addresses](t, "Bücher <hi@bücher.test>", `{"to": "ana@bücher.test", "cc": ["\"Zoë, Jr\" <zoe@BÜCHER.test>"],
		"bcc": "bo@acme.test, cy@bücher.test", "reply_to": "help@bücher.test", "subject": "Your week", "text": "Hello"}`)
	want := addresses{
		From: "Bücher <hi@xn--bcher-kva.test>", To: []string{"ana@xn--bcher-kva.test"}, Cc: []string{`"Zoë, Jr" <zoe@xn--bcher-kva.test>`},
		Bcc: []string{"bo@acme.test", "cy@xn--bcher-kva.test"}, ReplyTo: []string{"help@xn--bcher-kva.test"},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestLookFindsAnEmailWhicheverFormItsDomainHas(t *testing.T) {
	t.Parallel()
	const unicode, punycode = "ana@bücher.test", "ana@xn--bcher-kva.test"
	s := newSite(t, apptest.Options{})
	cases := map[string]struct{ stored, listed string }{
		"stored and listed as written": {unicode, unicode},
		"converted by Resend":          {unicode, punycode},
		"shown in Unicode by Resend":   {punycode, unicode},
		"imported, with none stored":   {"", unicode},
	}
	for key, c := range cases {
		request := func(to string) string {
			return `{"from":"hi@acme.test","to":["` + to + `"],"subject":"Your week","text":"Hello",` +
				`"tags":[{"name":"outbox_key_sha256","value":"` + dedupe.Hash(key) + `"}]}`
		}
		earlier := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/emails", strings.NewReader(request(c.listed)))
		earlier.Header = http.Header{"Authorization": {"Bearer " + apptest.ResendKey}, "User-Agent": {"test"}}
		s.Resend.ServeHTTP(httptest.NewRecorder(), earlier)

		s.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, state, payload) VALUES ($1, 'email', 'unknown', $2::text::json)`,
			key, strings.Replace(apptest.EmailPayload, "ana@acme.test", unicode, 1))
		if c.stored != "" {
			s.Exec(`INSERT INTO outbox.frozen (message_id, request) SELECT id, $2 FROM outbox.messages WHERE dedupe_key = $1`,
				key, []byte(request(c.stored)))
		}
	}
	s.run("reconcile")
	for key := range cases {
		if row := s.Row(key); row.State != dedupe.StateSent {
			t.Errorf("%s: %s, %s", key, row.State, row.ErrorCode)
		}
	}
	if n := len(s.Resend.Emails()); n != len(cases) {
		t.Errorf("Resend has %d emails", n)
	}
}

func TestAttachmentGivenAsBytesIsSent(t *testing.T) {
	t.Parallel()
	got := emailOnTheWire[struct{ Attachments []struct{ Content string } }](t, "hi@acme.test", `{"to": "ana@acme.test", "subject": "s", "text": "t",
		"attachments": [{"filename": "a", "content": [0, 104, 255]}, {"filename": "b", "content": {"type": "Buffer", "data": [104, 105]}}]}`)
	if files := got.Attachments; len(files) != 2 || files[0].Content != "AGj/" || files[1].Content != "aGk=" {
		t.Errorf("got %+v", files)
	}
}
