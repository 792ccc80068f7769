package webhook

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// Ping sends an endpoint an event of the type "ping" under a new id. Unlike
// Send, it keeps the reply to a success too.
func (s *Sender) Ping(ctx context.Context, to senders.Endpoint) senders.Result {
	body := fmt.Appendf(nil, `{"type":"ping","timestamp":%q,"data":{}}`, time.Now().UTC().Format("2006-01-02T15:04:05.000000Z"))
	return s.send(ctx, senders.Request{Key: "ping/" + rand.Text(), Body: body, Endpoint: &to}, true)
}
