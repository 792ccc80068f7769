package fakeresend

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/fakes/eventlog"
)

// WebhookSecret is a signing secret of Resend's form. Events can be signed with any other of that form.
const WebhookSecret = "whsec_ZmFrZSBSZXNlbmQgc2lnbmluZyBrZXkh"

// The events that the fake sends.
const (
	EventSent       = "email.sent"
	EventDelivered  = "email.delivered"
	EventDelayed    = "email.delivery_delayed"
	EventBounced    = "email.bounced"
	EventComplained = "email.complained"
	EventFailed     = "email.failed"
	EventSuppressed = "email.suppressed"
)

// fates are the events of a recipient, by its mailbox. Others are delivered.
var fates = map[string][]string{
	"bounced":    {EventSent, EventBounced},
	"complained": {EventSent, EventDelivered, EventComplained},
	"delayed":    {EventSent, EventDelayed},
	"failed":     {EventFailed},
	"suppressed": {EventSuppressed},
}

// Events returns the team's events.
func (s *Server) Events() *eventlog.Log { return &s.events }

// Happen adds a later event to an email, such as a complaint, for one recipient, or for each if none is given.
func (s *Server) Happen(emailID, eventType, recipient string) error {
	known := []string{EventSent, EventDelivered, EventDelayed, EventBounced, EventComplained, EventFailed, EventSuppressed}
	if !slices.Contains(known, eventType) {
		return fmt.Errorf("%q is not one of %s", eventType, strings.Join(known, ", "))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	at, found := s.position[emailID]
	if !found {
		return fmt.Errorf("there is no email %q", emailID)
	}
	recipients := []string{recipient}
	if recipient == "" {
		recipients = s.emails[at].recipients()
	}
	for _, to := range recipients {
		s.announce(&s.emails[at], eventType, to)
	}
	return nil
}

func (e *Email) recipients() []string { return slices.Concat(e.To, e.Cc, e.Bcc) }

// announceFates records what becomes of a new email. The caller holds the lock.
func (s *Server) announceFates(e *Email) {
	for _, to := range e.recipients() {
		fate, chosen := fates[mailbox(to)]
		if !chosen {
			fate = []string{EventSent, EventDelivered}
		}
		for _, eventType := range fate {
			s.announce(e, eventType, to)
		}
	}
}

type eventData struct {
	EmailID   string   `json:"email_id"`
	CreatedAt string   `json:"created_at"`
	From      string   `json:"from"`
	To        []string `json:"to"`
	Subject   string   `json:"subject"`
	// Tags are an object here, though they are sent as a list.
	Tags       map[string]string `json:"tags,omitempty"`
	Bounce     *eventCause       `json:"bounce,omitempty"`
	Failed     *eventCause       `json:"failed,omitempty"`
	Suppressed *eventCause       `json:"suppressed,omitempty"`
}

type eventCause struct {
	Type    string `json:"type,omitempty"`
	SubType string `json:"subType,omitempty"`
	Message string `json:"message,omitempty"`
	Reason  string `json:"reason,omitempty"`
}

const eventTimeLayout = "2006-01-02T15:04:05.000Z"

func (s *Server) announce(e *Email, eventType, recipient string) {
	data := eventData{
		EmailID: e.ID, CreatedAt: e.CreatedAt.UTC().Format(eventTimeLayout), From: e.From, To: []string{recipient},
		Subject: e.Subject, Tags: map[string]string{},
	}
	for _, tag := range e.Tags {
		data.Tags[tag.Name] = tag.Value
	}
	switch eventType {
	case EventBounced:
		data.Bounce = &eventCause{Type: "Permanent", SubType: "General", Message: "The recipient's server refused the email."}
	case EventFailed:
		data.Failed = &eventCause{Reason: "reached_daily_quota"}
	case EventSuppressed:
		data.Suppressed = &eventCause{Type: "OnAccountSuppressionList", Reason: "previous_bounce", Message: "The address has bounced before."}
	}
	body := jsonReply(http.StatusOK, struct {
		Type      string    `json:"type"`
		CreatedAt string    `json:"created_at"`
		Data      eventData `json:"data"`
	}{eventType, s.opts.Now().UTC().Format(eventTimeLayout), data}).body
	e.LastEvent = strings.TrimPrefix(eventType, "email.")
	s.events.Add(eventlog.Event{ID: "msg_" + rand.Text(), Type: eventType, About: e.ID, Body: body, Signer: Sign})
}

// Sign gives an event's svix headers. The key is the base64 after whsec_, decoded.
func Sign(e eventlog.Event, secret string, at time.Time) (http.Header, error) {
	key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, "whsec_"))
	if err != nil {
		return nil, errors.New("a signing secret of Resend is whsec_ and then base64")
	}
	mac := hmac.New(sha256.New, key)
	fmt.Fprintf(mac, "%s.%d.%s", e.ID, at.Unix(), e.Body)
	return http.Header{
		"Svix-Id":        {e.ID},
		"Svix-Timestamp": {strconv.FormatInt(at.Unix(), 10)},
		"Svix-Signature": {"v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))},
	}, nil
}
