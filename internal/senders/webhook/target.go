package webhook

import (
	"encoding/base64"
	"errors"
	"net/url"
	"strconv"
	"strings"
	"unicode"

	"github.com/outbox-dispatcher/dispatcher/internal/bom"
)

const (
	maxURLBytes   = 8192
	minTokenBytes = 16
)

// target is a checked URL with its credentials taken out.
type target struct {
	url       *url.URL
	password  string
	basicAuth string
}

// CheckURL says why a URL cannot receive webhooks. The error never quotes the
// URL, which may hold a credential.
func CheckURL(text string) error {
	_, err := parseTarget(text)
	return err
}

func parseTarget(text string) (target, error) {
	if len(text) > maxURLBytes {
		return target{}, errors.New("the URL is longer than 8192 bytes; use a shorter one")
	}
	text = trim(text)
	if strings.ContainsFunc(text, unicode.IsSpace) {
		return target{}, errors.New("the URL contains white space; write a space as %20")
	}
	u, err := url.Parse(text)
	switch {
	case err != nil:
		return target{}, errors.New("the URL is malformed; check its host and port, and percent-encode special characters")
	case u.Scheme != "https" && u.Scheme != "http":
		return target{}, errors.New("the URL must start with https:// or http://")
	case u.Hostname() == "":
		return target{}, errors.New("the URL has no host; write it like https://example.com/webhooks")
	}
	if u.Port() != "" {
		if port, err := strconv.ParseUint(u.Port(), 10, 16); err != nil || port == 0 {
			return target{}, errors.New("the URL's port must be from 1 to 65535")
		}
	}
	to := target{url: u}
	if u.User != nil {
		to.password, _ = u.User.Password()
		to.basicAuth = base64.StdEncoding.EncodeToString([]byte(u.User.Username() + ":" + to.password))
		u.User = nil
	}
	return to, nil
}

// tokens returns the parts of the path and query that are long enough to be a
// credential, both as sent and decoded.
func (to target) tokens() (parts []string) {
	for part := range strings.FieldsFuncSeq(to.url.RequestURI(), func(r rune) bool { return strings.ContainsRune("/?&=", r) }) {
		if len(part) >= minTokenBytes {
			decoded, _ := url.QueryUnescape(part)
			parts = append(parts, part, decoded)
		}
	}
	return parts
}

// trim removes what an editor or a paste leaves around a value.
func trim(text string) string {
	return strings.TrimSpace(bom.Trim(text))
}
