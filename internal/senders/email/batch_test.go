package email

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

func TestABatchsBytesNeverChange(t *testing.T) {
	t.Parallel()
	if got := string(joinBatch([][]byte{[]byte("{\"a\":1}\n"), []byte("{}\n")})); got != "[{\"a\":1}\n,{}\n]" {
		t.Errorf("the body is %q", got)
	}
}

func TestABatchIsSentOnlyWithAnIDOfItsOwnForEachEmail(t *testing.T) {
	t.Parallel()
	for body, want := range map[string][]string{
		`{"data": [{"id": "a"}, {"id": "b"}]}`:                           {"a", "b"},
		`{"data": [{"id": "a"}]}`:                                        nil,
		`{"data": [{"id": "a"}, {"id": "b"}, {"id": "c"}]}`:              nil,
		`{"data": [{"id": "a"}, {"id": "a"}]}`:                           nil,
		`{"data": [{"id": "a"}, null]}`:                                  nil,
		`{"data": [{"id": "a"}, {"id": "b"}], "errors": [{"index": 1}]}`: nil,
		`{"id": "a"}`: nil,
	} {
		if got := readIDs([]byte(body), 2); !slices.Equal(got, want) {
			t.Errorf("%s gave %v", body, got)
		}
	}
}

func TestOnlyAReplyThatMayFollowAPartOfABatchCallsForLooks(t *testing.T) {
	t.Parallel()
	refuse := func(status int, name string) fakeresend.Fault {
		return fakeresend.Fault{Kind: fakeresend.Refuse, Status: status, Name: name, Message: "ana@acme.test"}
	}
	for name, c := range map[string]struct {
		fault   fakeresend.Fault
		outcome dedupe.Outcome
		caution dedupe.Caution
	}{
		"accepted":    {fakeresend.Fault{}, dedupe.Sent, ""},
		"no reply":    {fakeresend.Fault{Kind: fakeresend.AcceptThenDrop}, dedupe.Doubt, ""},
		"key in use":  {refuse(409, "concurrent_idempotent_requests"), dedupe.Doubt, ""},
		"key reused":  {refuse(409, "invalid_idempotent_request"), dedupe.Doubt, dedupe.KeyReused},
		"500":         {fakeresend.Fault{Kind: fakeresend.AcceptPart}, dedupe.Doubt, dedupe.BatchError},
		"proxy's 502": {fakeresend.Fault{Kind: fakeresend.HTML502}, dedupe.Doubt, dedupe.BatchError},
		"too few ids": {fakeresend.Fault{Kind: fakeresend.AcceptWithFewIDs}, dedupe.Doubt, dedupe.BatchError},
		"429":         {refuse(429, "rate_limit_exceeded"), dedupe.Throttled, ""},
		"quota":       {refuse(429, "daily_quota_exceeded"), dedupe.Held, dedupe.BatchOverQuota},
		"418":         {refuse(418, "odd"), dedupe.Doubt, dedupe.BatchError},
		"403":         {refuse(403, "odd"), dedupe.Held, ""},
		"recipient":   {refuse(403, "validation_error"), dedupe.Rejected, ""},
		"422":         {refuse(422, "validation_error"), dedupe.Rejected, ""},
	} {
		r := newRig(t, fakeresend.Options{})
		r.failNth(fakeresend.OpSend, 1, c.fault)
		result, ids := r.SendBatch(t.Context(), senders.Request{Key: "batch"}, [][]byte{r.freeze("a", hello), r.freeze("b", hello)})
		if result.Outcome != c.outcome || result.Caution != c.caution || (len(ids) == 2) != (c.outcome == dedupe.Sent) {
			t.Errorf("%s: %+v, with the ids %v", name, result, ids)
		}
		if result.Status != 429 && strings.Contains(result.Detail, "ana@") {
			t.Errorf("%s names a member's address: %s", name, result.Detail)
		}
	}
}

func TestLooksAtABatchShareOneListThatShowsWhatWasListedLate(t *testing.T) {
	t.Parallel()
	r := newRig(t, fakeresend.Options{})
	look := func(key string, maxAge time.Duration) (senders.LookResult, int) {
		req, before := r.lookFor(key, hello), r.fake.Calls(fakeresend.OpList)
		req.MaxAge = maxAge
		return r.Look(t.Context(), req), r.fake.Calls(fakeresend.OpList) - before
	}
	look("first", 0)
	r.fill(250)
	look("first", 0)
	if got, pages := look("second", time.Hour); got.Verdict != dedupe.NoMatch || pages != 0 {
		t.Errorf("with a list young enough: %+v, after %d pages", got, pages)
	}
	// An ordinary refresh would stop at the first page, whose emails are all known.
	if got, pages := look("third", time.Nanosecond); got.Verdict != dedupe.NoMatch || pages != 3 {
		t.Errorf("with too old a list: %+v, after %d pages", got, pages)
	}
}
