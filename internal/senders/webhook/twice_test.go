package webhook

import (
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

func TestEncodingTwiceIsNoticedAgainAfterAWhile(t *testing.T) {
	t.Parallel()
	event := func(data string) senders.Request {
		body := `{"type":"a","timestamp":"2026-10-23T09:30:00.123456Z","data":` + data + `}`
		return senders.Request{Body: []byte(body), Endpoint: new(senders.Endpoint)}
	}
	var s Sender
	start := time.Now()
	for i, step := range []struct {
		req     senders.Request
		after   time.Duration
		noticed bool
	}{
		{event(`{"a": "{}"}`), 0, false},
		{event(`"text"`), 0, false},
		{senders.Request{Body: event(`"{}"`).Body}, 0, false},
		{event(`"{}"`), 0, true},
		{event(`"{}"`), 9 * time.Minute, false},
		{senders.Request{Body: []byte(`"{}"`)}, 10 * time.Minute, true},
	} {
		if got := s.notice(step.req, start.Add(step.after)); (got != "") != step.noticed {
			t.Errorf("step %d: got %q", i, got)
		}
	}
}

func BenchmarkNoticeOfASoundEvent(b *testing.B) {
	var s Sender
	body := `{"type":"invoice.paid","timestamp":"2026-10-23T09:30:00.123456Z","data":{"invoice": 4182}}`
	req := senders.Request{Body: []byte(body), Endpoint: new(senders.Endpoint)}
	b.ReportAllocs()
	for b.Loop() {
		s.notice(req, time.Now())
	}
}
