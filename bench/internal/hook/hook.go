// Package hook defines the webhook that every contender sends. Messages are
// numbered, and a number decides the key and the body.
package hook

import (
	"fmt"
	"strings"
)

const (
	// KeyPrefix is followed by the message's number.
	KeyPrefix = "invoice-paid/"
	// Digits is the width of a number in a key and in a body.
	Digits = 10
	// BodyBytes is the length of every body.
	BodyBytes = 500
	// BodyPrefix is followed by the message's number. The body is spelled as
	// jsonb prints it, so that River sends the same bytes.
	BodyPrefix = `{"id": "`
)

var bodySuffix = func() string {
	const start, end = `", "data": "`, `"}`
	return start + strings.Repeat("x", BodyBytes-len(BodyPrefix)-Digits-len(start)-len(end)) + end
}()

// KeySQL and BodySQL are Key and Body as SQL expressions of a column n.
var (
	KeySQL  = fmt.Sprintf(`'%s' || lpad(n::text, %d, '0')`, KeyPrefix, Digits)
	BodySQL = fmt.Sprintf(`'%s' || lpad(n::text, %d, '0') || '%s'`, BodyPrefix, Digits, bodySuffix)
)

// Key is the dedupe key and webhook-id of message n.
func Key(n int) string { return fmt.Sprintf("%s%0*d", KeyPrefix, Digits, n) }

// Body is the payload of message n.
func Body(n int) []byte {
	return fmt.Appendf(make([]byte, 0, BodyBytes), "%s%0*d%s", BodyPrefix, Digits, n, bodySuffix)
}
