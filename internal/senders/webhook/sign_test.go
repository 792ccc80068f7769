package webhook

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/secret"
)

func TestSignaturesMatchThePublishedVectors(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		secret, id string
		at         int64
		body, want string
	}{
		{secretA, "msg_p5jXN8AQM9LWM0D4loKWxJek", 1614265330, `{"test": 2432232314}`, "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="},
		{secretB, "msg_27UH4WbU6Z5A5EzD8u03UvzRbpk", 1649367553, `{"email":"test@example.com","username":"test_user"}`, "v1,tZ1I4/hDygAJgO5TYxiSd6Sd0kDW6hPenDe+bTa3Kkw="},
	} {
		for _, saved := range []string{c.secret, "\uFEFF" + c.secret + " \r\n", strings.TrimPrefix(c.secret, "whsec_")} {
			got, err := new(Sender).sign([]string{saved}, c.id, time.Unix(c.at, 0), []byte(c.body))
			if err != nil || got != c.want {
				t.Errorf("secret %q: got %q (%v), want %q", saved, got, err, c.want)
			}
		}
	}
}

func TestBadSecretIsRefusedWithoutBeingQuoted(t *testing.T) {
	t.Parallel()
	for text, cause := range map[string]string{
		"": "empty", "whsec_": "empty", "whsec_hush-hush": "base64", "v1,whsec_hush": "base64",
		"hush": "24 bytes", "whsec_" + strings.Repeat("hush", 7) + "hus=": "24 bytes",
	} {
		_, errNew := New(Config{URL: "https://example.com", Secret: secret.New(text)}, 1)
		for _, err := range []error{CheckSecret(text), errNew} {
			if err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "hush") {
				t.Errorf("%q: got %v, want a word on %s", text, err, cause)
			}
		}
	}
}

func TestBadURLIsRefusedWithoutBeingQuoted(t *testing.T) {
	t.Parallel()
	for text, cause := range map[string]string{
		"": "https://", "example.com/hush": "https://", "ftp://example.com/hush": "https://",
		"https:hush": "no host", "https://:443/hush": "no host",
		"https://a:hush%@example.com": "malformed", "https://example.com/hush\x00": "malformed",
		"https://example.com/?hush hush": "white space",
		"https://example.com:0/hush":     "port", "https://example.com:65536/hush": "port",
		"https://example.com/" + strings.Repeat("hush", 2048): "longer",
	} {
		if err := CheckURL(text); err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%.40q: got %v, want a word on %s", text, err, cause)
		}
	}
	if err := CheckURL(" HTTPS://Example.com:65535/a?b#c\r\n"); err != nil {
		t.Error(err)
	}
}

func TestCacheStaysBounded(t *testing.T) {
	t.Parallel()
	var c cache[int]
	for i := range maxCached + 10 {
		if got, err := c.get(strconv.Itoa(i), strconv.Atoi); err != nil || got != i || len(c.parsed) > maxCached {
			t.Fatalf("entry %d: got %d (%v) with %d cached", i, got, err, len(c.parsed))
		}
	}
}
