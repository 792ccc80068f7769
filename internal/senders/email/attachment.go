package email

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"io"
	"net/url"
	"unicode/utf8"

	"github.com/outbox-dispatcher/dispatcher/internal/strictjson"
)

const maxContentIDChars = 127

type attachment struct {
	Filename    string          `json:"filename,omitempty"`
	ContentType string          `json:"content_type,omitempty"`
	ContentID   string          `json:"content_id,omitempty"`
	Path        string          `json:"path,omitempty"`
	Content     json.RawMessage `json:"content,omitempty"`
}

func parseAttachments(v strictjson.Value) ([]attachment, error) {
	items, err := readList(v, maxEntries)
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

func (a *attachment) parse(v strictjson.Value) error {
	f, err := readFields(v, "filename", "content", "path", "content_type", "content_id")
	if err != nil {
		return err
	}
	err = cmp.Or(
		into(&a.Filename, f["filename"], readLine),
		into(&a.ContentType, f["content_type"], readLine),
		into(&a.ContentID, f["content_id"], readLine),
		into(&a.Path, f["path"], parsePath),
		into(&a.Content, f["content"], parseContent),
	)
	switch {
	case err != nil:
		return err
	case (a.Content == nil) == (a.Path == ""):
		return v.Errorf("needs exactly one of content and path")
	case a.Content != nil && a.Filename == "":
		return f["filename"].Errorf("is required with content")
	case utf8.RuneCountInString(a.ContentID) > maxContentIDChars:
		return f["content_id"].Errorf("is longer than %d characters", maxContentIDChars)
	}
	return nil
}

func parsePath(v strictjson.Value) (string, error) {
	text, err := readLine(v)
	if err != nil {
		return "", err
	}
	if u, err := url.Parse(text); err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" {
		return "", v.Errorf("must be an http or https URL that Resend can fetch")
	}
	return text, nil
}

const contentForms = "must be a base64 string, or a list of byte values"

// parseContent returns a file as a base64 string, whichever form it was given in.
func parseContent(v strictjson.Value) (json.RawMessage, error) {
	switch v.Kind() {
	case strictjson.String:
		return parseBase64(v)
	case strictjson.List:
		return parseBytes(v)
	default:
		// Node writes a Buffer as {"type": "Buffer", "data": [104, 105]}.
		f, err := readFields(v, "type", "data")
		if err != nil || f["type"].Text() != "Buffer" {
			return nil, v.Errorf(contentForms)
		}
		return parseBytes(f["data"])
	}
}

func parseBytes(v strictjson.Value) (json.RawMessage, error) {
	var file []byte
	// Unmarshal would read a null as the byte 0.
	if v.Kind() != strictjson.List || bytes.Contains(v.Raw(), []byte("null")) || json.Unmarshal(v.Raw(), &file) != nil || len(file) == 0 {
		return nil, v.Errorf("must be a list of whole numbers from 0 to 255, and not empty")
	}
	return json.Marshal(file)
}

// parseBase64 checks base64 without keeping what it decodes to.
func parseBase64(v strictjson.Value) (json.RawMessage, error) {
	quoted := v.Raw()
	if bytes.ContainsAny(quoted, `\ `) {
		// PostgreSQL's encode() breaks lines, and some encoders escape / and +.
		text := v.Text()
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
		return nil, v.Misfit("must be the file in standard, padded base64, and not empty")
	}
	return quoted, nil
}
