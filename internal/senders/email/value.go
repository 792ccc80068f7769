package email

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// maxEntries bounds the lists and objects for which Resend states no limit.
const maxEntries = 1000

// value is a piece of a payload that json.Valid has accepted. It points into
// the payload, where encoding/json would copy it and hide duplicate keys.
type value struct {
	// path names it in errors.
	path string
	// raw is nil for a value that is absent or null.
	raw []byte
}

type member struct {
	name string
	value
}

func (v value) errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %s", v.path, fmt.Sprintf(format, args...))
}

func (v value) absent() bool { return v.raw == nil }

func (v value) is(opening byte) bool { return v.raw != nil && v.raw[0] == opening }

func (v value) isNumber() bool {
	return v.raw != nil && (v.raw[0] == '-' || (v.raw[0] >= '0' && v.raw[0] <= '9'))
}

func newValue(path string, raw []byte) value {
	if raw[0] == 'n' {
		raw = nil
	}
	return value{path, raw}
}

// child is the path of a member. An odd name is quoted and cut, to keep errors printable.
func (v value) child(name string) string {
	if len(name) > 64 || !isWord(name) {
		name = fmt.Sprintf("%.64q", name)
	}
	return strings.TrimPrefix(v.path+"."+name, rootPath+".")
}

// parts returns the pieces between the commas and colons of a list or an
// object, or false if there are more than limit.
func (v value) parts(limit int) ([][]byte, bool) {
	var parts [][]byte
	start, depth, quoted := 1, 0, false
	for i := 1; i < len(v.raw) && len(parts) <= limit; i++ {
		switch c := v.raw[i]; {
		case quoted && c == '\\':
			i++
		case quoted || c == '"':
			quoted = quoted != (c == '"')
		case c == '[' || c == '{':
			depth++
		case depth > 0 && (c == ']' || c == '}'):
			depth--
		case depth == 0 && (c == ',' || c == ':' || c == ']' || c == '}'):
			if part := bytes.TrimSpace(v.raw[start:i]); len(part) > 0 {
				parts = append(parts, part)
			}
			start = i + 1
		}
	}
	return parts, len(parts) <= limit
}

// list returns the elements that are not null.
func (v value) list(limit int) ([]value, error) {
	if v.absent() {
		return nil, nil
	}
	if !v.is('[') {
		return nil, v.errorf("must be a list")
	}
	parts, ok := v.parts(limit)
	if !ok {
		return nil, v.errorf("has more than %d entries", limit)
	}
	var items []value
	for i, part := range parts {
		if item := newValue(v.path+"["+strconv.Itoa(i)+"]", part); !item.absent() {
			items = append(items, item)
		}
	}
	return items, nil
}

// object returns the members that are not null. Two names with the same fold are refused.
func (v value) object(limit int, fold func(string) string) ([]member, error) {
	if v.absent() {
		return nil, nil
	}
	if !v.is('{') {
		return nil, v.errorf("must be a JSON object")
	}
	parts, ok := v.parts(2 * limit)
	if !ok {
		return nil, v.errorf("has more than %d entries", limit)
	}
	var members []member
	seen := map[string]bool{}
	for pair := range slices.Chunk(parts, 2) {
		name := strings.TrimSpace(unquote(pair[0]))
		item := newValue(v.child(name), pair[1])
		if seen[fold(name)] {
			return nil, item.errorf("is given twice; keep one")
		}
		seen[fold(name)] = true
		if !item.absent() {
			members = append(members, member{name, item})
		}
	}
	return members, nil
}

// fields reads an object with fixed names. The result has an entry for each of them.
func (v value) fields(names ...string) (map[string]value, error) {
	members, err := v.object(maxEntries, foldField)
	if err != nil {
		return nil, err
	}
	fields := make(map[string]value, len(names))
	for _, name := range names {
		fields[name] = value{path: v.child(name)}
	}
	for _, m := range members {
		folded := foldField(m.name)
		i := slices.IndexFunc(names, func(name string) bool { return foldField(name) == folded })
		switch {
		case i >= 0:
			fields[names[i]] = m.value
		case folded == "scheduledat":
			return nil, m.errorf("is not supported; set the row's send_after column instead")
		default:
			return nil, m.errorf("is not a known field; use %s", strings.Join(names, ", "))
		}
	}
	return fields, nil
}

var separators = strings.NewReplacer("_", "", "-", "")

// foldField makes reply_to, replyTo and Reply-To the same name.
func foldField(name string) string { return strings.ToLower(separators.Replace(name)) }

func exact(name string) string { return name }

// line reads a string, a number or a boolean as trimmed text that is safe in a mail header.
func (v value) line() (string, error) {
	if v.is('{') || v.is('[') {
		return "", v.errorf("must be a string")
	}
	if !v.is('"') {
		return string(v.raw), nil
	}
	text := strings.TrimSpace(unquote(v.raw))
	if hasControl(text) {
		return "", v.errorf("must be one line, with no control characters")
	}
	return text, nil
}

func unquote(raw []byte) string {
	var text string
	_ = json.Unmarshal(raw, &text) // A valid JSON string always decodes.
	return text
}

func hasControl(text string) bool {
	return strings.ContainsFunc(text, func(r rune) bool { return r != '\t' && unicode.IsControl(r) })
}

// isWord reports whether text is made of the characters that Resend allows in a tag.
func isWord(text string) bool {
	return text != "" && strings.Trim(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-") == ""
}
