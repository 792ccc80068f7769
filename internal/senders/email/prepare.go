package email

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/outbox-dispatcher/dispatcher/internal/senders"
	"github.com/outbox-dispatcher/dispatcher/internal/strictjson"
)

const (
	maxPayloadBytes = 10 << 20
	maxTo           = 50
	// keyTag holds the dedupe key's hash. Sent emails carry it, so it must never change.
	keyTag = "outbox_key_sha256"
)

// request is the body of POST /emails. Its encoding is Prepared.Frozen. The
// large fields stay as the producer encoded them.
type request struct {
	From        string            `json:"from,omitempty"`
	To          []string          `json:"to"`
	Cc          []string          `json:"cc,omitempty"`
	Bcc         []string          `json:"bcc,omitempty"`
	ReplyTo     []string          `json:"reply_to,omitempty"`
	Subject     string            `json:"subject,omitempty"`
	Headers     map[string]string `json:"headers,omitempty"`
	Tags        []tag             `json:"tags"`
	Template    *template         `json:"template,omitempty"`
	Text        json.RawMessage   `json:"text,omitempty"`
	HTML        json.RawMessage   `json:"html,omitempty"`
	Attachments []attachment      `json:"attachments,omitempty"`
}

// Prepare checks a payload and returns the exact body that every attempt sends.
func (s *Sender) Prepare(key string, payload []byte) (senders.Prepared, error) {
	req, err := parse(payload)
	if err != nil {
		return senders.Prepared{}, err
	}
	if req.From == "" {
		if req.From, err = senders.ASCIIAddress(s.from); err != nil {
			return senders.Prepared{}, fmt.Errorf("from: %w", err)
		}
	}
	if err := req.complete(); err != nil {
		return senders.Prepared{}, err
	}
	if req.Tags, err = s.withOwnTags(req.Tags, key); err != nil {
		return senders.Prepared{}, err
	}

	var frozen bytes.Buffer
	encoder := json.NewEncoder(&frozen)
	// Escaping would turn each angle bracket of an HTML body into six bytes.
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(req); err != nil {
		return senders.Prepared{}, fmt.Errorf("payload: %w", err)
	}
	return senders.Prepared{Frozen: frozen.Bytes(), Batchable: len(req.Attachments) == 0}, nil
}

func parse(payload []byte) (*request, error) {
	if len(payload) > maxPayloadBytes {
		return nil, errors.New("payload: is larger than 10 MiB; attach large files by path")
	}
	top, err := strictjson.Parse(payload)
	if err != nil {
		return nil, err
	}
	f, err := readFields(top,
		"to", "subject", "text", "html", "from", "cc", "bcc", "reply_to", "headers", "tags", "attachments", "template")
	if err != nil {
		return nil, err
	}
	var req request
	return &req, cmp.Or(
		into(&req.To, f["to"], addressList(maxTo)),
		into(&req.Cc, f["cc"], addressList(maxEntries)),
		into(&req.Bcc, f["bcc"], addressList(maxEntries)),
		into(&req.ReplyTo, f["reply_to"], addressList(maxEntries)),
		into(&req.From, f["from"], parseFrom),
		into(&req.Subject, f["subject"], readLine),
		into(&req.Text, f["text"], parseBody),
		into(&req.HTML, f["html"], parseBody),
		into(&req.Headers, f["headers"], parseHeaders),
		into(&req.Tags, f["tags"], parseTags),
		into(&req.Template, f["template"], parseTemplate),
		into(&req.Attachments, f["attachments"], parseAttachments),
	)
}

// complete checks the rules that span fields.
func (r *request) complete() error {
	hasBody := len(r.Text) > len(`""`) || len(r.HTML) > len(`""`)
	switch {
	case len(r.To) == 0:
		return errors.New("to: is required")
	case r.Template != nil && hasBody:
		return errors.New("template: cannot be combined with text or html")
	case r.Template != nil:
		// The template may supply the sender and the subject.
		r.Text, r.HTML = nil, nil
	case r.Subject == "":
		return errors.New("subject: is required")
	case !hasBody:
		return errors.New("text: one of text, html and template is required")
	case r.From == "":
		return errors.New("from: is required, here or in the destination's settings")
	}
	return nil
}

func parseBody(v strictjson.Value) (json.RawMessage, error) {
	if v.Kind() != strictjson.String {
		return nil, v.Errorf("must be a string")
	}
	return v.Raw(), nil
}
