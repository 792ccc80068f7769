package fakeresend

import (
	"encoding/json"
	"net/http"
	"net/mail"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// message is the body of a send.
type message struct {
	From        string            `json:"from"`
	To          addresses         `json:"to"`
	Cc          addresses         `json:"cc"`
	Bcc         addresses         `json:"bcc"`
	ReplyTo     addresses         `json:"reply_to"`
	Subject     string            `json:"subject"`
	HTML        string            `json:"html"`
	Text        string            `json:"text"`
	Headers     map[string]string `json:"headers"`
	Tags        []Tag             `json:"tags"`
	Attachments []attachment      `json:"attachments"`
	Template    *Template         `json:"template"`
}

// Content is what an email says.
type Content struct {
	HTML, Text  string
	Headers     map[string]string
	Template    *Template
	Attachments []Attachment
}

// Attachment is an attached file, without its bytes. One that is given by its Path is never fetched.
type Attachment struct {
	Filename string `json:"filename"`
	Bytes    int    `json:"bytes"`
	Path     string `json:"path,omitempty"`
}

func (m *message) content() Content {
	content := Content{HTML: m.HTML, Text: m.Text, Headers: m.Headers, Template: m.Template}
	for _, a := range m.Attachments {
		content.Attachments = append(content.Attachments, Attachment{a.Filename, len(a.Content), a.Path})
	}
	return content
}

type attachment struct {
	Filename string `json:"filename"`
	// Content decodes from base64 and from a list of numbers, as at Resend.
	Content   []byte `json:"content"`
	Path      string `json:"path"`
	ContentID string `json:"content_id"`
}

// Template is a template of Resend's, which the fake does not render.
type Template struct {
	ID        string                     `json:"id"`
	Variables map[string]json.RawMessage `json:"variables"`
}

// addresses is a string or a list of them.
type addresses []string

func (a *addresses) UnmarshalJSON(data []byte) error {
	if data[0] != '"' {
		return json.Unmarshal(data, (*[]string)(a))
	}
	*a = make(addresses, 1)
	return json.Unmarshal(data, &(*a)[0])
}

func (m *message) recipients() []string { return slices.Concat(m.To, m.Cc, m.Bcc) }

// bareAddress is empty for an invalid address.
func bareAddress(text string) string {
	parsed, err := mail.ParseAddress(text)
	if err != nil {
		return ""
	}
	return strings.ToLower(parsed.Address)
}

// refusedMailbox makes an address that is well formed and is refused all the same, such as invalid+1@acme.test.
const refusedMailbox = "invalid"

// mailbox is the part of an address before any + and the @.
func mailbox(address string) string {
	name, _, _ := strings.Cut(bareAddress(address), "@")
	name, _, _ = strings.Cut(name, "+")
	return name
}

// parseMessage returns a valid message, or nil and the refusal.
func parseMessage(body []byte) (*message, reply) {
	var m message
	if err := json.Unmarshal(body, &m); err != nil {
		return nil, failure(http.StatusBadRequest, "validation_error", "The body is not a valid email request.")
	}
	if field := m.missing(); field != "" {
		return nil, failure(http.StatusUnprocessableEntity, "missing_required_field", "Missing `"+field+"` field.")
	}
	if field := m.invalid(); field != "" {
		return nil, failure(http.StatusUnprocessableEntity, "validation_error", "Invalid `"+field+"` field.")
	}
	for _, a := range m.Attachments {
		if (len(a.Content) == 0 && a.Path == "") || len(a.ContentID) >= 128 {
			return nil, failure(http.StatusUnprocessableEntity, "invalid_attachment", "Invalid attachment.")
		}
	}
	return &m, reply{}
}

func (m *message) missing() string {
	switch {
	case len(m.To) == 0:
		return "to"
	case m.Template != nil:
		return ""
	case m.From == "":
		return "from"
	case m.Subject == "":
		return "subject"
	case m.HTML == "" && m.Text == "":
		return "html"
	}
	return ""
}

var tagText = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)

func (t Tag) invalid() bool {
	return len(t.Name) > 256 || len(t.Value) > 256 || !tagText.MatchString(t.Name) || !tagText.MatchString(t.Value)
}

func (m *message) invalid() string {
	bad := func(address string) bool { return bareAddress(address) == "" || mailbox(address) == refusedMailbox }
	switch {
	case m.From != "" && bad(m.From):
		return "from"
	case len(m.To) > 50 || slices.ContainsFunc(m.To, bad):
		return "to"
	case slices.ContainsFunc(m.Cc, bad):
		return "cc"
	case slices.ContainsFunc(m.Bcc, bad):
		return "bcc"
	case slices.ContainsFunc(m.ReplyTo, bad):
		return "reply_to"
	case len(m.Tags) > 75 || slices.ContainsFunc(m.Tags, Tag.invalid):
		return "tags"
	case m.Template != nil && (m.HTML != "" || m.Text != "" || m.Template.invalid()):
		return "template"
	}
	return ""
}

func (t *Template) invalid() bool {
	for name, value := range t.Variables {
		var text string
		_ = json.Unmarshal(value, &text) // Only strings have a length limit.
		if utf8.RuneCountInString(name) > 50 || utf8.RuneCountInString(text) > 2000 {
			return true
		}
	}
	return t.ID == "" || len(t.Variables) > 50
}
