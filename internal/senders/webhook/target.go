package webhook

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/outbox-dispatcher/dispatcher/internal/bom"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

const (
	maxURLBytes   = 8192
	minTokenBytes = 16
)

// target is a checked URL with its credentials taken out.
type target struct {
	url *url.URL
	// tlsAddress is the host and port of an https URL, and empty for plain http.
	tlsAddress string
	password   string
	basicAuth  string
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
	u, err := url.Parse(escapeAfterHost(text))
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
	host, err := senders.ASCIIDomain(u.Hostname())
	if err != nil {
		return target{}, fmt.Errorf("the URL %w", err)
	}
	u.Host = strings.Replace(u.Host, u.Hostname(), host, 1)
	to := target{url: u}
	if u.Scheme == "https" {
		to.tlsAddress = net.JoinHostPort(host, cmp.Or(u.Port(), "443"))
	}
	if u.User != nil {
		to.password, _ = u.User.Password()
		to.basicAuth = base64.StdEncoding.EncodeToString([]byte(u.User.Username() + ":" + to.password))
		u.User = nil
	}
	return to, nil
}

// afterHost splits a URL where its path or query starts.
var afterHost = regexp.MustCompile(`(?s)^([^/?#]*//[^/?#]*)(.*)$`)

// escapeAfterHost percent-encodes what may not stand in a path or a query, and keeps the
// escapes that are there. net/url would send a query raw, and turn a path's %2F into a slash.
func escapeAfterHost(text string) string {
	parts := afterHost.FindStringSubmatch(text)
	if parts == nil {
		return text
	}
	out, rest := []byte(parts[1]), parts[2]
	inQuery := false
	for i, c := range []byte(rest) {
		inQuery = inQuery || c == '?'
		if c > unicode.MaxASCII || strings.IndexByte("\"<>\\^`{|}", c) >= 0 || inQuery && c == '%' && !startsWithEscape(rest[i:]) {
			out = fmt.Appendf(out, "%%%02X", c)
		} else {
			out = append(out, c)
		}
	}
	return string(out)
}

func startsWithEscape(text string) bool {
	_, err := url.PathUnescape(text[:min(len(text), len("%00"))])
	return err == nil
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
