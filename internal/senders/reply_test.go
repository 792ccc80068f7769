package senders_test

import (
	"net/http"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

func retryAfter(text string) time.Duration {
	return senders.RetryAfter(http.Header{"Retry-After": {text}}, time.Date(2026, 3, 2, 12, 0, 0, 0, time.UTC))
}

func TestRetryAfterReadsBothFormsWithinADay(t *testing.T) {
	t.Parallel()
	const day = 24 * time.Hour
	for text, want := range map[string]time.Duration{
		"": 0, "0": 0, "-5": 0, "soon": 0, "1e3": 0,
		" 30 ": 30 * time.Second, "86399": day - time.Second, "86401": day,
		"9223372037": day, strings.Repeat("9", 40): day,
		"Mon, 02 Mar 2026 12:01:30 GMT":  90 * time.Second,
		"Monday, 02-Mar-26 12:01:30 GMT": 90 * time.Second,
		"Mon, 02 Mar 2026 11:00:00 GMT":  0,
		"Fri, 31 Dec 9999 23:59:59 GMT":  day,
	} {
		if got := retryAfter(text); got != want {
			t.Errorf("%q: got %v, want %v", text, got, want)
		}
	}
}

func FuzzRetryAfterStaysWithinADay(f *testing.F) {
	for _, text := range []string{"1", "-1", "18446744073709551616", "Mon, 01 Jan 0001 00:00:00 GMT"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if got := retryAfter(text); got < 0 || got > 24*time.Hour {
			t.Errorf("%q: got %v", text, got)
		}
	})
}

func TestCleanLeavesOnePrintableLine(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		text string
		max  int
		want string
	}{
		{"plain <b>é</b>", 99, "plain <b>é</b>"},
		{" a\r\n\tb\u2028c\n", 99, "a b c"},
		{"a\x00\x1b[2J\u009b\x7fb", 99, "a[2Jb"},
		{"a\u202eb\u2066c\u200f", 99, "abc"},
		{"a\xffb", 99, "a\uFFFDb"},
		{"a🎉", 4, "a"},
		{"a🎉", 5, "a🎉"},
		{"ab cd", 3, "ab"},
		{"a", 0, ""},
	} {
		if got := senders.Clean(c.text, c.max); got != c.want {
			t.Errorf("Clean(%q, %d) = %q, want %q", c.text, c.max, got, c.want)
		}
	}
}

func FuzzCleanIsSafeToStore(f *testing.F) {
	f.Add("a\x00\xff \u202e🎉", uint8(7))
	f.Fuzz(func(t *testing.T, text string, limit uint8) {
		got := senders.Clean(text, int(limit))
		if len(got) > int(limit) || !utf8.ValidString(got) || strings.ContainsFunc(got, unicode.IsControl) {
			t.Errorf("Clean(%q, %d) = %q", text, limit, got)
		}
	})
}
