package senders

import (
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

const maxRetryAfter = 24 * time.Hour

// RetryAfter reads a Retry-After header, in seconds or as a date. The result is
// at most 24 hours, and 0 for a header that is missing, malformed or past.
func RetryAfter(h http.Header, now time.Time) time.Duration {
	text := strings.TrimSpace(h.Get("Retry-After"))
	if strings.Trim(text, "0123456789") == "" {
		// A number that overflows comes back as the largest one.
		seconds, err := strconv.ParseUint(text, 10, 32)
		if err != nil && !errors.Is(err, strconv.ErrRange) {
			return 0
		}
		return min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	at, err := http.ParseTime(text)
	if err != nil {
		return 0
	}
	return min(max(at.Sub(now), 0), maxRetryAfter)
}

// Clean makes a stranger's text safe to store and print: one line of valid
// UTF-8, at most maxBytes long. Each run of white space becomes one space, and
// other control characters and direction marks are dropped.
func Clean(text string, maxBytes int) string {
	var out strings.Builder
	gap := ""
	// Ranging over a string turns each invalid byte into U+FFFD.
	for _, r := range text {
		switch {
		case unicode.IsSpace(r):
			if out.Len() > 0 {
				gap = " "
			}
		case unicode.IsControl(r), unicode.Is(unicode.Bidi_Control, r):
		case out.Len()+len(gap)+utf8.RuneLen(r) > maxBytes:
			return out.String()
		default:
			out.WriteString(gap)
			out.WriteRune(r)
			gap = ""
		}
	}
	return out.String()
}
