package email

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/resend/resend-go/v2"

	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

var (
	_ senders.Listener = (*Sender)(nil)
	_ senders.Attester = (*Sender)(nil)
	_ senders.Stamper  = (*Sender)(nil)
)

var (
	// toldEvents are recorded under Resend's own names.
	toldEvents = []string{"email.delivered", "email.bounced", "email.complained", "email.failed", "email.suppressed"}
	// quietEvents only prove that Resend accepted the email, as the others do too.
	quietEvents = []string{"email.sent", "email.scheduled", "email.delivery_delayed", "email.opened", "email.clicked"}
)

// maxWordBytes bounds a stored type or reason.
const maxWordBytes = 100

type eventData struct {
	EmailID string     `json:"email_id"`
	To      []string   `json:"to"`
	Tags    tagsByName `json:"tags"`
	// At most one of these is there.
	Bounce     eventCause `json:"bounce"`
	Failed     eventCause `json:"failed"`
	Suppressed eventCause `json:"suppressed"`
}

type eventCause struct {
	Type    string `json:"type"`
	SubType string `json:"subType"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// tagsByName reads both forms: events have an object, and the rest of the API a list.
type tagsByName map[string]string

func (t *tagsByName) UnmarshalJSON(text []byte) error {
	var list []tag
	if json.Unmarshal(text, &list) != nil {
		// A value of another type is left out. None of ours is one.
		_ = json.Unmarshal(text, (*map[string]string)(t))
		return nil
	}
	*t = tagsByName{}
	for _, item := range list {
		(*t)[item.Name] = item.Value
	}
	return nil
}

func checkWebhookSecret(text string) error {
	const fewestBytes = 16
	encoded, prefixed := strings.CutPrefix(text, "whsec_")
	if key, err := base64.StdEncoding.DecodeString(encoded); !prefixed || err != nil || len(key) < fewestBytes {
		return errors.New("a signing secret of Resend is whsec_ and then base64; copy it from the webhook's page in Resend's dashboard")
	}
	return nil
}

// Listens implements senders.Listener.
func (s *Sender) Listens() bool { return s.webhookSecret.Reveal() != "" }

// Hear implements senders.Listener.
func (s *Sender) Hear(header http.Header, body []byte) (senders.Event, error) {
	signed := resend.WebhookHeaders{Id: header.Get("Svix-Id"), Timestamp: header.Get("Svix-Timestamp"), Signature: header.Get("Svix-Signature")}
	if err := s.verify(signed, string(body)); err != nil {
		return senders.Event{}, err
	}
	var event struct {
		Type      string          `json:"type"`
		CreatedAt string          `json:"created_at"`
		Data      json.RawMessage `json:"data"`
	}
	if json.Unmarshal(body, &event) != nil || event.Type == "" || !visibleASCII(signed.Id) || len(signed.Id) > maxTagChars {
		return senders.Event{}, senders.ErrNoEvent
	}
	told := slices.Contains(toldEvents, event.Type)
	if !told && !slices.Contains(quietEvents, event.Type) {
		return senders.Event{}, senders.ErrNotOurs
	}
	// A field of an unexpected type is left empty, so that a change to an extra loses no event.
	var data eventData
	if _ = json.Unmarshal(event.Data, &data); !validID(data.EmailID) {
		return senders.Event{}, senders.ErrNoEvent
	}
	hash, scope := data.Tags[keyTag], data.Tags[environmentTag]
	// The environment may have had another name, or none, when the email went. Attests judges it.
	if !isWord(hash) {
		return senders.Event{}, senders.ErrNotOurs
	}

	e := senders.Event{
		ID: signed.Id, Type: event.Type, Object: data.EmailID, Scope: scope,
		Owner: senders.Owner{Key: keyIn(data.Tags), KeyHash: hash}, Detail: data.detail(),
	}
	e.At, _ = time.Parse(time.RFC3339, event.CreatedAt)
	if told {
		e.Name = event.Type
	}
	return e, nil
}

func (s *Sender) verify(signed resend.WebhookHeaders, body string) error {
	if signed.Id == "" || signed.Signature == "" {
		return errors.New("the headers svix-id and svix-signature are required")
	}
	if err := senders.CheckEventTime(signed.Timestamp); err != nil {
		return err
	}
	for _, secret := range senders.WebhookSecrets(s.webhookSecret.Reveal()) {
		// A secret's file can have changed since the start, and the SDK would sign with an empty key.
		if checkWebhookSecret(secret) == nil &&
			new(resend.WebhooksSvcImpl).Verify(&resend.VerifyWebhookOptions{Payload: body, Headers: signed, WebhookSecret: secret}) == nil {
			return nil
		}
	}
	return senders.ErrBadSignature
}

func (d eventData) detail() senders.EventDetail {
	cause := cmp.Or(d.Bounce, d.Failed, d.Suppressed)
	detail := senders.EventDetail{
		Type: senders.Clean(cause.Type, maxWordBytes), Reason: senders.Clean(cmp.Or(cause.Reason, cause.SubType), maxWordBytes),
		Message: senders.Clean(cause.Message, maxMessageBytes),
	}
	for _, address := range d.To[:min(len(d.To), maxTo)] {
		detail.To = append(detail.To, senders.Clean(bareAddress(address), maxAddressBytes))
	}
	return detail
}

// Attests implements senders.Attester. The event's tag has already led to the message.
func (s *Sender) Attests(e senders.Event, request []byte, sameObject bool) bool {
	var sent struct {
		To   []string   `json:"to"`
		Cc   []string   `json:"cc"`
		Bcc  []string   `json:"bcc"`
		Tags tagsByName `json:"tags"`
	}
	if json.Unmarshal(request, &sent) != nil || (!sameObject && sent.Tags[environmentTag] != e.Scope) {
		return false
	}
	return slices.ContainsFunc(slices.Concat(sent.To, sent.Cc, sent.Bcc), func(address string) bool {
		address = bareAddress(address)
		return slices.ContainsFunc(e.Detail.To, func(to string) bool { return strings.EqualFold(to, address) })
	})
}
