// Package dedupe holds what keeps a message from taking effect twice: the form
// its key takes on the wire, and the rule that says whether it may be sent.
// Everything here is pure.
package dedupe

import (
	"crypto/sha256"
	"encoding/hex"
	"net/url"
	"regexp"
	"strings"
)

const maxWireBytes = 255

// WireKey is the Idempotency-Key and billing_key of a dedupe key. Providers
// and receivers store these values, so the mapping must never change.
func WireKey(key string) string { return encode(key, false) }

// WebhookID is WireKey with the full stop escaped too, because the signature
// format uses it as a separator.
func WebhookID(key string) string { return encode(key, true) }

// Hash is the key's SHA-256 in lower-case hex.
func Hash(key string) string {
	sum := sha256.Sum256([]byte(key))
	return hex.EncodeToString(sum[:])
}

var hashed = regexp.MustCompile(`^%h[0-9a-f]{64}$`)

// IsHashed reports whether a wire key stands for a key that was too long.
func IsHashed(wire string) bool { return hashed.MatchString(wire) }

// KeyOf undoes WireKey. A hash, or a key that another program wrote without
// escaping it, comes back as it is.
func KeyOf(billingKey string) string {
	if key, err := url.PathUnescape(billingKey); err == nil && WireKey(key) == billingKey {
		return key
	}
	return billingKey
}

// WireOf is the wire form of a billing_key, whether or not its writer escaped it.
func WireOf(billingKey string) string {
	if IsHashed(billingKey) {
		return billingKey
	}
	return WireKey(KeyOf(billingKey))
}

// HashOf is the Hash of the key that a billing_key stands for.
func HashOf(billingKey string) string {
	if IsHashed(billingKey) {
		return strings.TrimPrefix(billingKey, "%h")
	}
	return Hash(KeyOf(billingKey))
}

func encode(key string, escapeDot bool) string {
	const digits = "0123456789ABCDEF"
	var wire strings.Builder
	wire.Grow(len(key))
	for i := range len(key) {
		c := key[i]
		if c <= ' ' || c > '~' || c == '%' || (escapeDot && c == '.') {
			wire.Write([]byte{'%', digits[c>>4], digits[c&0xF]})
		} else {
			wire.WriteByte(c)
		}
	}
	if wire.Len() > maxWireBytes {
		// No escaped key starts this way, since "h" is not a hex digit.
		return "%h" + Hash(key)
	}
	return wire.String()
}
