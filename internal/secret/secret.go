// Package secret holds credentials so that they cannot be printed by accident.
package secret

import (
	"fmt"
	"io"
	"log/slog"
)

const mask = "[secret]"

// Value is a credential. However it is formatted, logged or marshalled, it
// shows as a mask. The zero Value is empty.
type Value struct {
	// A function hides the text from reflection, and lets a file be read again.
	read func() string
}

// New wraps a fixed credential.
func New(text string) Value { return Value{func() string { return text }} }

// Reveal returns the current credential. Call it for each use, since one that
// comes from a file can change.
func (v Value) Reveal() string {
	if v.read == nil {
		return ""
	}
	return v.read()
}

// Format implements fmt.Formatter.
func (Value) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, mask) }

// LogValue implements slog.LogValuer.
func (Value) LogValue() slog.Value { return slog.StringValue(mask) }

// MarshalText implements encoding.TextMarshaler.
func (Value) MarshalText() ([]byte, error) { return []byte(mask), nil }
