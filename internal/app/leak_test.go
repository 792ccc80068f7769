package app_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
)

// The fakes are still up when the goroutines are counted, so a connection that the
// daemon left open shows. The test is not parallel, since goleak sees the whole process.
func TestRunLeavesNoGoroutineAndNoConnection(t *testing.T) {
	for _, how := range []string{"drain", "shutdown"} {
		t.Run(how, func(t *testing.T) {
			r := apptest.New(t, apptest.Options{})
			r.Exec(`INSERT INTO outbox.endpoints (id, url, secret) VALUES ('ep_a', $1, $2)`, r.ReceiverURL, apptest.WebhookSecret)
			r.Enqueue("mail", apptest.Email, apptest.EmailPayload)
			r.Enqueue("hook", apptest.CRM, apptest.WebhookPayload)
			r.Enqueue("event", "ep_a", apptest.WebhookPayload)
			r.Enqueue("bill", apptest.Billing, apptest.ChargePayload)
			// Past its key window, the charge gets a look before it is sent.
			r.Exec(`UPDATE outbox.messages SET created_at = now() - interval '2 days' WHERE dedupe_key = 'bill'`)

			before := goleak.IgnoreCurrent()
			if how == "drain" {
				r.Drain()
				r.AwaitCount(dedupe.StateSent, 4)
			} else {
				d := r.Start()
				r.AwaitCount(dedupe.StateSent, 4)
				d.Stop()
			}
			goleak.VerifyNone(t, before)
		})
	}
}
