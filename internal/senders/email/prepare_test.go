package email

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
)

const (
	// unusedURL is for senders that only prepare.
	unusedURL  = "http://resend.invalid"
	everyField = `{
		"To": "ana@acme.test, \"Bo, Jr\" <bo@acme.test>", "cc": ["cy@acme.test", null], "bcc": "",
		"replyTo": " help@acme.test ", "from": null, "subject": " Your week ", "text": "", "html": "<p>a & \"b\\",
		"headers": {"X-Ref": 7}, "tags": [{"name": "user", "value": 42}], "template": null, "scheduled_at": null,
		"attachments": [
			{"filename": "a.txt", "content": "aGVs\nbG8=", "contentType": "text/plain"},
			{"path": "https://acme.test/logo.png", "content_id": "logo"}]}`
	withTemplate = `{"to": "ana@acme.test", "tags": {"a": "b"}, "template": {"id": "hi", "variables": {"n": 1.50, "x": null}}}`
)

func TestPayloadIsFrozenInResendsForm(t *testing.T) {
	t.Parallel()
	keyTagJSON := `{"name":"outbox_key_sha256","value":"` + dedupe.Hash("k") + `"}`
	for payload, want := range map[string]string{
		" " + everyField + "\r\n": `{"from":"Reports <reports@acme.test>","to":["ana@acme.test","\"Bo, Jr\" <bo@acme.test>"],` +
			`"cc":["cy@acme.test"],"reply_to":["help@acme.test"],"subject":"Your week","headers":{"X-Ref":"7"},` +
			`"tags":[{"name":"user","value":"42"},` + keyTagJSON + `],"text":"","html":"<p>a & \"b\\","attachments":[` +
			`{"filename":"a.txt","content_type":"text/plain","content":"aGVsbG8="},` +
			`{"content_id":"logo","path":"https://acme.test/logo.png"}]}`,
		withTemplate: `{"from":"Reports <reports@acme.test>","to":["ana@acme.test"],` +
			`"tags":[{"name":"a","value":"b"},` + keyTagJSON + `],"template":{"id":"hi","variables":{"n":1.50}}}`,
	} {
		r := newRig(t, fakeresend.Options{})
		if got := string(r.freeze("k", payload)); got != want+"\n" {
			t.Errorf("got  %swant %s", got, want)
		}
		r.wantResult(r.send("k", payload), dedupe.Sent, "")
	}
}

func badPayloads() map[string]string {
	with := func(field string) string { return "{" + field + "," + hello[1:] }
	many := func(item string, n int) string { return "[" + strings.Repeat(item+",", n-1) + item + "]" }
	variable := func(member string) string {
		return `{"to":"a@b.test","template":{"id":"t","variables":{` + member + `}}}`
	}
	payloads := map[string]string{}
	for _, tc := range [][2]string{
		{``, "payload: is not valid JSON"},
		{`null`, "payload: must be a JSON object"},
		{"{\"to\":\"\xff\"}", "payload: is not valid UTF-8"},
		{strings.Repeat("[", 20000) + strings.Repeat("]", 20000), "payload: is not valid JSON, or is nested"},
		{`{}`, "to: is required"},
		{`{"to":"a@b.test","text":"x"}`, "subject: is required"},
		{`{"to":"a@b.test","subject":"s","text":""}`, "text: one of"},
		{`{"to":"a@b.test","subject":"s\r\nBcc: x@y.test"}`, "subject: must be one line"},
		{`{"to":"a@b.test","html":{}}`, "html: must be a string"},
		{`{"to":` + many(`"a@b.test"`, 51) + `}`, "to: has more than 50"},
		{`{"to":"` + strings.Repeat("a@b.test,", 51) + `"}`, "to: has 51 addresses"},
		{with(`"body":"x"`), "body: is not a known field"},
		{with(`"\u001b":"x"`), `"\x1b": is not a known field`},
		{with(`"\u0074o":null`), "to: is given twice"},
		{with(`"scheduled_at":"tomorrow"`), "scheduled_at: is not supported; set the row's send_after"},
		{with(`"cc":["a@b.test","ana"]`), "cc[1]: must be an email address"},
		{with(`"bcc":"a@b.test\nx@y.test"`), "bcc: must be one line"},
		{with(`"from":"=?utf-8?q?a=0Ab?= <a@b.test>"`), "from: must be an email address"},
		{with(`"from":"a@b.test,c@d.test"`), "from: has 2 addresses"},
		{with(`"headers":{"X-A":"1\n2"}`), "headers.X-A: must be one line"},
		{with(`"headers":{"X\nA":"1"}`), `headers."X\nA": a header's name`},
		{with(`"headers":{"X-A":"1","x-a":"2"}`), "headers.x-a: is given twice"},
		{with(`"tags":[{"name":"a","value":"b/c"}]`), "tags[0]: a tag's name and value"},
		{with(`"tags":{"outbox_key_sha256":"a"}`), "tags: the name outbox_key_sha256 is reserved"},
		{with(`"tags":` + many(`{"name":"a","value":"b"}`, 75)), "tags: has more than 74"},
		{with(`"attachments":[{"filename":"a"}]`), "attachments[0]: needs exactly one"},
		{with(`"attachments":[{"content":"aGk="}]`), "attachments[0].filename: is required"},
		{with(`"attachments":[{"filename":"a","content":"hello!"}]`), "attachments[0].content: must be"},
		{with(`"attachments":[{"filename":"a","content":[]}]`), "attachments[0].content: must be a list of whole numbers"},
		{with(`"attachments":[{"filename":"a","content":[1,256]}]`), "attachments[0].content: must be a list of whole numbers"},
		{with(`"attachments":[{"filename":"a","content":[1,-1]}]`), "attachments[0].content: must be a list of whole numbers"},
		{with(`"attachments":[{"filename":"a","content":[1,1.5]}]`), "attachments[0].content: must be a list of whole numbers"},
		{with(`"attachments":[{"filename":"a","content":[1,null]}]`), "attachments[0].content: must be a list of whole numbers"},
		{with(`"attachments":[{"filename":"a","content":{"type":"Buffer"}}]`), "attachments[0].content.data: must be a list"},
		{with(`"attachments":[{"filename":"a","content":{"0":1}}]`), "attachments[0].content: must be a base64 string, or a list"},
		{with(`"attachments":[{"filename":"a","content":7}]`), "attachments[0].content: must be a base64 string, or a list"},
		{with(`"attachments":[{"filename":"a","content":"[1]"}]`), "attachments[0].content: is a string of JSON that was encoded twice"},
		{with(`"attachments":"[]"`), "attachments: is a string of JSON that was encoded twice"},
		{with(`"cc":"[\"a@b.test\"]"`), "cc: is a string of JSON that was encoded twice"},
		{with(`"cc":"a@-ü.test"`), "cc: has an international domain that is not valid"},
		{with(`"attachments":[{"path":"a.pdf"}]`), "attachments[0].path: must be"},
		{with(`"template":{"id":"t"}`), "template: cannot be combined"},
		{with(`"template":{}`), "template.id: is required"},
		{variable(`"a":[[1]]`), "template.variables.a: must be a string or a number"},
		{variable(`"a":"` + strings.Repeat("é", 2001) + `"`), "template.variables.a: is longer"},
	} {
		payloads[tc[0]] = tc[1]
	}
	return payloads
}

func TestBadPayloadNamesItsField(t *testing.T) {
	t.Parallel()
	s := newSender(t, unusedURL)
	for payload, want := range badPayloads() {
		if _, err := s.Prepare("k", []byte(payload)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%.80s: got %v, want %s", payload, err, want)
		}
	}
	s.from = ""
	if _, err := s.Prepare("k", []byte(hello)); err == nil || !strings.HasPrefix(err.Error(), "from: is required") {
		t.Errorf("with no sender at all: got %v", err)
	}
}

func largestPayload() string {
	payload := `{"attachments":[{"filename":"a.bin","content":"` + strings.Repeat("AAAA", maxPayloadBytes/4-50) + `"}],` + hello[1:]
	return payload + strings.Repeat(" ", maxPayloadBytes-len(payload))
}

func TestLargestPayloadIsSent(t *testing.T) {
	t.Parallel()
	r, payload := newRig(t, fakeresend.Options{}), largestPayload()
	r.wantResult(r.send("k", payload), dedupe.Sent, "")
	r.wantEffects("k", 1)
	if _, err := r.Prepare("k", []byte(payload+" ")); err == nil {
		t.Error("a byte more was accepted")
	}
}

func BenchmarkPrepareLargest(b *testing.B) {
	s, payload := newSender(b, unusedURL), []byte(largestPayload())
	b.ReportAllocs()
	for b.Loop() {
		if _, err := s.Prepare("k", payload); err != nil {
			b.Fatal(err)
		}
	}
}

// FuzzPrepare checks that a payload gets a printable error, or a stable request that the fake accepts.
func FuzzPrepare(f *testing.F) {
	for _, payload := range []string{hello, everyField, withTemplate} {
		f.Add([]byte(payload))
	}
	for payload := range badPayloads() {
		if len(payload) < 1000 {
			f.Add([]byte(payload))
		}
	}
	s := newSender(f, unusedURL)
	f.Fuzz(func(t *testing.T, payload []byte) {
		first, err := s.Prepare("k", payload)
		if err != nil {
			if hasControl(err.Error()) || len(err.Error()) > 1000 {
				t.Fatalf("unprintable error %q", err)
			}
			return
		}
		if again, _ := s.Prepare("k", payload); !bytes.Equal(first.Frozen, again.Frozen) || !json.Valid(first.Frozen) {
			t.Fatalf("froze %s, then %s", first.Frozen, again.Frozen)
		}
		req := httptest.NewRequestWithContext(t.Context(), "POST", "/emails", bytes.NewReader(first.Frozen))
		req.Header.Set("Authorization", "Bearer "+testKey)
		req.Header.Set("User-Agent", "test")
		reply := httptest.NewRecorder()
		fakeresend.New(fakeresend.Options{}).ServeHTTP(reply, req)
		// A 403 is about the account, not the payload.
		if reply.Code != http.StatusOK && reply.Code != http.StatusForbidden {
			t.Fatalf("%s was refused: %s", first.Frozen, reply.Body)
		}
	})
}
