package webhook

import (
	"bytes"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/senders"
	"github.com/outbox-dispatcher/dispatcher/internal/strictjson"
)

const noticeEncodedTwice = "a webhook's JSON was encoded twice, so its receiver gets a quoted string; " + strictjson.TwiceFix

// notice warns of a payload, or an event's data, that was encoded twice. It is still
// sent as it is, because its receiver may have come to expect that.
func (s *Sender) notice(req senders.Request, now time.Time) string {
	return s.notices.Give(now, noticeEncodedTwice, func() bool {
		return strictjson.EncodedTwice(req.Body) || req.Endpoint != nil && strictjson.EncodedTwice(eventData(req.Body))
	})
}

// eventData returns the data of a body that outbox.fan_out wrote, and nil for any other.
func eventData(body []byte) []byte {
	const longestEnvelope, beforeData = 2048, `Z","data":`
	i := bytes.Index(body[:min(len(body), longestEnvelope)], []byte(beforeData))
	if i < 0 || !bytes.HasPrefix(body, []byte(`{"type":"`)) {
		return nil
	}
	return bytes.TrimSuffix(body[i+len(beforeData):], []byte("}"))
}
