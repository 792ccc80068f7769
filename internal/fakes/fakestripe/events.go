package fakestripe

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net/http"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/fakes/eventlog"
)

// WebhookSecret is a signing secret of Stripe's form. Events can be signed with any other.
const WebhookSecret = "whsec_fakeStripeSigningSecret"

// eventVersion is older than the SDK's on purpose: an endpoint keeps the version that it was made with.
const eventVersion = "2024-10-28.acacia"

// Events returns the events of every account and mode.
func (s *Server) Events() *eventlog.Log { return &s.events }

var statusEvents = map[string]string{
	StatusSucceeded:      "payment_intent.succeeded",
	StatusProcessing:     "payment_intent.processing",
	StatusDeclined:       "payment_intent.payment_failed",
	StatusRequiresAction: "payment_intent.requires_action",
	StatusCanceled:       "payment_intent.canceled",
}

func (s *Server) announceStatus(r *record) {
	if event := statusEvents[r.Status]; event != "" {
		announce(s, r, event, r.json())
	}
}

// announce records an event about an intent. It holds the object as it is now, however late it is delivered.
func announce[Object any](s *Server, r *record, eventType string, object Object) {
	type data struct {
		Object Object `json:"object"`
	}
	id := "evt_" + rand.Text()
	body := encode(http.StatusOK, struct {
		ID         string `json:"id"`
		Object     string `json:"object"`
		Account    string `json:"account,omitempty"`
		APIVersion string `json:"api_version"`
		Created    int64  `json:"created"`
		Livemode   bool   `json:"livemode"`
		Type       string `json:"type"`
		Data       data   `json:"data"`
	}{id, "event", r.Account, eventVersion, s.opts.Now().Unix(), r.Live, eventType, data{object}}).body
	s.events.Add(eventlog.Event{ID: id, Type: eventType, About: r.ID, Body: body, Signer: Sign})
}

// Sign gives an event's Stripe-Signature. The key is the whole secret, undecoded.
func Sign(e eventlog.Event, secret string, at time.Time) (http.Header, error) {
	mac := hmac.New(sha256.New, []byte(secret))
	fmt.Fprintf(mac, "%d.%s", at.Unix(), e.Body)
	return http.Header{"Stripe-Signature": {fmt.Sprintf("t=%d,v1=%x", at.Unix(), mac.Sum(nil))}}, nil
}
