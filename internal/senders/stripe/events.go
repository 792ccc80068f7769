package stripe

import (
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/stripe/stripe-go/v85/webhook"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

var _ senders.Listener = (*Sender)(nil)

// eventJSON has only what says which object to read. Those fields are the same in every
// API version, so an endpoint may have any.
type eventJSON struct {
	ID       string `json:"id"`
	Type     string `json:"type"`
	Account  string `json:"account"`
	Created  int64  `json:"created"`
	Livemode bool   `json:"livemode"`
	Data     struct {
		Object json.RawMessage `json:"object"`
	} `json:"data"`
}

// eventObject is an intent, a charge, a refund or a dispute.
type eventObject struct {
	ID            string `json:"id"`
	PaymentIntent string `json:"payment_intent"`
	Customer      string `json:"customer"`
	Metadata      struct {
		BillingKey string `json:"billing_key"`
	} `json:"metadata"`
}

var eventWord = lazyRegexp(`^[\w.-]{1,255}$`)

func checkWebhookSecret(text string) error {
	if rest, prefixed := strings.CutPrefix(text, "whsec_"); !prefixed || rest == "" || senders.CheckAPIKey(text) != nil {
		return errors.New("a signing secret of Stripe starts with whsec_; copy it from the endpoint's page in Stripe's dashboard")
	}
	return nil
}

// Listens implements senders.Listener.
func (s *Sender) Listens() bool { return s.webhookSecret.Reveal() != "" }

// Hear implements senders.Listener.
func (s *Sender) Hear(header http.Header, body []byte) (senders.Event, error) {
	if err := s.verify(header.Get("Stripe-Signature"), body); err != nil {
		return senders.Event{}, err
	}
	var event eventJSON
	// A field of an unexpected type is left empty: a thin event has its time as text.
	if _ = json.Unmarshal(body, &event); !eventWord().MatchString(event.ID) || event.Type == "" {
		return senders.Event{}, senders.ErrNoEvent
	}
	var object eventObject
	_ = json.Unmarshal(event.Data.Object, &object)

	e := senders.Event{ID: event.ID, Type: event.Type, At: time.Unix(event.Created, 0), Object: object.PaymentIntent, Scope: event.Account}
	switch t := event.Type; {
	case t == "payment_intent.created":
		// It tells nothing that the request's own reply or a later event will not.
		return senders.Event{}, senders.ErrNotOurs
	case strings.HasPrefix(t, "payment_intent."):
		e.Object, e.Owner = object.ID, ownerOf(object.Metadata.BillingKey, object.Customer)
		if e.Owner == (senders.Owner{}) {
			return senders.Event{}, senders.ErrNotOurs
		}
	case t == "charge.refunded":
		// A charge has its intent's customer and metadata. A refund and a dispute have neither.
		e.Part, e.Owner = object.ID, ownerOf(object.Metadata.BillingKey, object.Customer)
	case strings.HasPrefix(t, "refund."), t == "charge.refund.updated":
		e.Part = object.ID
	case strings.HasPrefix(t, "charge.dispute."):
		e.Part, e.Name = object.ID, senders.EventDisputed
	default:
		return senders.Event{}, senders.ErrNotOurs
	}
	if !s.inMode(event.Livemode) || !intentID().MatchString(e.Object) || object.ID == "" ||
		!eventWord().MatchString(e.Type+object.ID+e.Scope) {
		return senders.Event{}, senders.ErrNotOurs
	}
	return e, nil
}

// verify checks the time itself, because the SDK accepts one in the future.
func (s *Sender) verify(signature string, body []byte) error {
	var times []string
	for part := range strings.SplitSeq(signature, ",") {
		if text, is := strings.CutPrefix(part, "t="); is {
			times = append(times, text)
		}
	}
	if len(times) != 1 {
		return errors.New("the header Stripe-Signature is required, with one timestamp")
	}
	if err := senders.CheckEventTime(times[0]); err != nil {
		return err
	}
	for _, secret := range senders.WebhookSecrets(s.webhookSecret.Reveal()) {
		// A secret's file can have changed since the start.
		if checkWebhookSecret(secret) == nil && webhook.ValidatePayloadIgnoringTolerance(body, signature, secret) == nil {
			return nil
		}
	}
	return senders.ErrBadSignature
}

// inMode reports whether the API key can read an event's object. A live endpoint of a
// Connect platform gets test events too.
func (s *Sender) inMode(live bool) bool {
	other := "_live_"
	if live {
		other = "_test_"
	}
	key := s.apiKey.Reveal()
	return !strings.HasPrefix(key, "sk"+other) && !strings.HasPrefix(key, "rk"+other)
}

func ownerOf(billingKey, customer string) (owner senders.Owner) {
	if idShape().MatchString(customer) {
		owner.Customer = customer
	}
	if dedupe.IsHashed(billingKey) {
		owner.KeyHash = dedupe.HashOf(billingKey)
	} else {
		owner.Key = dedupe.KeyOf(billingKey)
	}
	return owner
}
