package dedupe_test

import (
	"net/url"
	"strings"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
)

// Providers and receivers store these values, so no row here may ever change.
func TestWireFormsNeverChange(t *testing.T) {
	t.Parallel()
	a := func(n int) string { return strings.Repeat("a", n) }
	const (
		long   = "%h02d7160d77e18c6447be80c2e355c7ed4388545271702c50253b0914c65ce5fe"
		spaced = "%h6b6c2945011ea99f32371ed034f10f81bd4b42ddf48d04e9da5349142b27b858"
		dotted = "%h4894b4b3a37f328e927e96acd2df696615ab95010244636afa0ae5b49ccfd359"
	)
	for _, c := range []struct{ key, wire, webhookID string }{
		{"order-42/paid:v1#ep_7", "order-42/paid:v1#ep_7", "order-42/paid:v1#ep_7"},
		{"!~", "!~", "!~"},
		{"ann@example.com", "ann@example.com", "ann@example%2Ecom"},
		{" k ", "%20k%20", "%20k%20"},
		{"100%", "100%25", "100%25"},
		{"%2E", "%252E", "%252E"},
		{"%h", "%25h", "%25h"},
		{"é🎉", "%C3%A9%F0%9F%8E%89", "%C3%A9%F0%9F%8E%89"},
		{"a\r\n\t\x7f", "a%0D%0A%09%7F", "a%0D%0A%09%7F"},
		{a(255), a(255), a(255)},
		{a(256), long, long},
		{a(252) + " ", a(252) + "%20", a(252) + "%20"},
		{a(253) + " ", spaced, spaced},
		{a(254) + ".", a(254) + ".", dotted},
	} {
		if got := dedupe.WireKey(c.key); got != c.wire {
			t.Errorf("WireKey(%q) = %q, want %q", c.key, got, c.wire)
		}
		if got := dedupe.WebhookID(c.key); got != c.webhookID {
			t.Errorf("WebhookID(%q) = %q, want %q", c.key, got, c.webhookID)
		}
	}
}

// A form that decodes to its key, or is its hash, cannot be another key's form.
func FuzzWireFormsAreSafeAndDistinct(f *testing.F) {
	for _, key := range []string{"k", "a.b c", "%h00", "%41", "é\xff\x00", strings.Repeat(".", 86), strings.Repeat("é", 255)} {
		f.Add(key)
	}
	f.Fuzz(func(t *testing.T, key string) {
		id := dedupe.WebhookID(key)
		if strings.Contains(id, ".") {
			t.Errorf("webhook id %q has a full stop", id)
		}
		for _, wire := range []string{dedupe.WireKey(key), id} {
			if len(wire) > 255 || strings.ContainsFunc(wire, func(r rune) bool { return r < '!' || r > '~' }) {
				t.Errorf("%q is not fit for a header", wire)
			}
			if wire == "%h"+dedupe.Hash(key) && 3*len(key) > 255 {
				continue
			}
			if back, err := url.PathUnescape(wire); err != nil || back != key {
				t.Errorf("%q decodes to %q (%v), want %q", wire, back, err, key)
			}
		}
	})
}
