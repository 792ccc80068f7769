package email

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"io"
	"net/url"
	"unicode/utf8"
)

const maxContentIDChars = 127

type attachment struct {
	Filename    string          `json:"filename,omitempty"`
	ContentType string          `json:"content_type,omitempty"`
	ContentID   string          `json:"content_id,omitempty"`
	Path        string          `json:"path,omitempty"`
	Content     json.RawMessage `json:"content,omitempty"`
}

func parseAttachments(v value) ([]attachment, error) {
	items, err := v.list(maxEntries)
	if err != nil {
		return nil, err
	}
	attachments := make([]attachment, len(items))
	for i, item := range items {
		if err := attachments[i].parse(item); err != nil {
			return nil, err
		}
	}
	return attachments, nil
}

func (a *attachment) parse(v value) error {
	f, err := v.fields("filename", "content", "path", "content_type", "content_id")
	if err != nil {
		return err
	}
	err = cmp.Or(
		into(&a.Filename, f["filename"], value.line),
		into(&a.ContentType, f["content_type"], value.line),
		into(&a.ContentID, f["content_id"], value.line),
		into(&a.Path, f["path"], parsePath),
		into(&a.Content, f["content"], parseContent),
	)
	switch {
	case err != nil:
		return err
	case (a.Content == nil) == (a.Path == ""):
		return v.errorf("needs exactly one of content and path")
	case a.Content != nil && a.Filename == "":
		return f["filename"].errorf("is required with content")
	case utf8.RuneCountInString(a.ContentID) > maxContentIDChars:
		return f["content_id"].errorf("is longer than %d characters", maxContentIDChars)
	}
	return nil
}

func parsePath(v value) (string, error) {
	text, err := v.line()
	if err != nil {
		return "", err
	}
	if u, err := url.Parse(text); err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" {
		return "", v.errorf("must be an http or https URL that Resend can fetch")
	}
	return text, nil
}

// parseContent checks base64 without keeping what it decodes to.
func parseContent(v value) (json.RawMessage, error) {
	if !v.is('"') {
		return nil, v.errorf("must be a base64 string")
	}
	quoted := v.raw
	if bytes.ContainsAny(quoted, `\ `) {
		// PostgreSQL's encode() breaks lines, and some encoders escape / and +.
		text := unquote(quoted)
		quoted = append(make([]byte, 0, len(text)+2), '"')
		for i := range len(text) {
			if c := text[i]; c != '\n' && c != '\r' && c != ' ' && c != '\t' {
				quoted = append(quoted, c)
			}
		}
		quoted = append(quoted, '"')
	}
	decoder := base64.NewDecoder(base64.StdEncoding, bytes.NewReader(quoted[1:len(quoted)-1]))
	if size, err := io.Copy(io.Discard, decoder); err != nil || size == 0 {
		return nil, v.errorf("must be the file in standard, padded base64, and not empty")
	}
	return quoted, nil
}
