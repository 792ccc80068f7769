// Package strictjson reads JSON that a person or a producer wrote. Unlike
// json.Unmarshal, it refuses a repeated name instead of keeping the last, names
// the field in every error, and does not copy large values.
package strictjson

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// Kind is the JSON type of a Value.
type Kind int

// The kinds. A value that is absent counts as Null.
const (
	Null Kind = iota
	Bool
	Number
	String
	List
	Object
)

// Value is a piece of valid JSON. It points into the bytes given to Parse. The
// zero Value is Null.
type Value struct {
	// Path names the value in errors, as in attachments[0].path. It is empty at the top.
	Path string
	raw  []byte
}

// Member is one entry of an object.
type Member struct {
	Name string
	Value
}

// Error is a fault of one value.
type Error struct{ Path, Problem string }

func (e *Error) Error() string { return cmp.Or(e.Path, "payload") + ": " + e.Problem }

// Parse checks that data is one JSON value in UTF-8. Its error does not quote data.
func Parse(data []byte) (Value, error) {
	switch {
	case !utf8.Valid(data):
		return Value{}, &Error{Problem: "is not valid UTF-8"}
	case !json.Valid(data):
		return Value{}, &Error{Problem: "is not valid JSON, or is nested too deeply"}
	}
	return Value{raw: bytes.TrimSpace(data)}, nil
}

// Errorf returns an *Error about v.
func (v Value) Errorf(format string, args ...any) error {
	return &Error{v.Path, fmt.Sprintf(format, args...)}
}

// Kind returns the type of v.
func (v Value) Kind() Kind {
	switch jsontext.Value(v.raw).Kind() {
	case jsontext.KindTrue, jsontext.KindFalse:
		return Bool
	case jsontext.KindNumber:
		return Number
	case jsontext.KindString:
		return String
	case jsontext.KindBeginArray:
		return List
	case jsontext.KindBeginObject:
		return Object
	default:
		return Null
	}
}

// Raw returns v exactly as it was written. The caller must not change it.
func (v Value) Raw() []byte { return v.raw }

// Text returns the content of a string, or a number or a boolean as it was
// written. It is empty for the other kinds.
func (v Value) Text() (text string) {
	switch v.Kind() {
	case String:
		_ = json.Unmarshal(v.raw, &text) // A valid JSON string always decodes.
	case Number, Bool:
		text = string(v.raw)
	case Null, List, Object:
	}
	return text
}

var plainName = regexp.MustCompile(`^[\w-]+$`)

// Absent returns the Null that stands for a member which v does not have, so
// that an error can name it.
func (v Value) Absent(name string) Value { return Value{Path: v.pathOf(name)} }

// pathOf quotes and cuts an unusual name, to keep an error short and printable.
func (v Value) pathOf(name string) string {
	if len(name) > 64 || !plainName.MatchString(name) {
		name = fmt.Sprintf("%.64q", name)
	}
	if v.Path == "" {
		return name
	}
	return v.Path + "." + name
}

// Exact is the fold for names that are the same only if they are spelled the same.
func Exact(name string) string { return name }

// Members visits the members of an object in order, null ones too, and stops at
// the first error. It refuses two names that fold to the same text.
func (v Value) Members(fold func(string) string, visit func(Member) error) error {
	if v.Kind() != Object {
		return v.Misfit("must be a JSON object")
	}
	seen := map[string]bool{}
	for parts := v.open(); parts.more(); {
		name := Value{raw: parts.next()}.Text()
		member, folded := Member{name, Value{v.pathOf(name), parts.next()}}, fold(name)
		if parts.err != nil {
			return v.Errorf("is not valid JSON")
		}
		if seen[folded] {
			return member.Errorf("is given twice; keep one")
		}
		seen[folded] = true
		if err := visit(member); err != nil {
			return err
		}
	}
	return nil
}

// Elements returns the elements of a list, null ones too. It refuses more than limit.
func (v Value) Elements(limit int) ([]Value, error) {
	if v.Kind() != List {
		return nil, v.Misfit("must be a list")
	}
	var elements []Value
	for parts := v.open(); parts.more(); {
		if len(elements) == limit {
			return nil, v.Errorf("has more than %d entries", limit)
		}
		elements = append(elements, Value{fmt.Sprintf("%s[%d]", v.Path, len(elements)), parts.next()})
		if parts.err != nil {
			return nil, v.Errorf("is not valid JSON")
		}
	}
	return elements, nil
}

// cursor steps through the names and values directly inside an object or a list.
type cursor struct {
	raw     []byte
	decoder *jsontext.Decoder
	err     error
}

func (v Value) open() *cursor {
	// The decoder reads a bytes.Buffer in place, and would copy from any other reader.
	// The options make it take all that json.Valid does: repeated names, which Members
	// refuses itself, and escapes of half a character, such as \ud83c.
	decoder := jsontext.NewDecoder(bytes.NewBuffer(v.raw), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	_, err := decoder.ReadToken()
	return &cursor{v.raw, decoder, err}
}

func (c *cursor) more() bool {
	next := c.decoder.PeekKind()
	return next != jsontext.KindEndObject && next != jsontext.KindEndArray
}

// next cuts its result from raw, since the decoder's own is only good until the next call.
func (c *cursor) next() []byte {
	part, err := c.decoder.ReadValue()
	c.err = cmp.Or(c.err, err)
	end := int(c.decoder.InputOffset())
	return c.raw[end-len(part) : end : end]
}
