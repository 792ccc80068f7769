package email

import (
	"slices"
	"strings"
	"unicode"

	"github.com/outbox-dispatcher/dispatcher/internal/strictjson"
)

// maxEntries bounds the lists and objects for which Resend states no limit.
const maxEntries = 1000

// into stores what read makes of v, unless v is null or absent.
func into[T any](field *T, v strictjson.Value, read func(strictjson.Value) (T, error)) (err error) {
	if !isNull(v) {
		*field, err = read(v)
	}
	return err
}

func isNull(v strictjson.Value) bool { return v.Kind() == strictjson.Null }

// readList returns the elements that are not null.
func readList(v strictjson.Value, limit int) ([]strictjson.Value, error) {
	elements, err := v.Elements(limit)
	return slices.DeleteFunc(elements, isNull), err
}

// readObject returns the members that are not null, with their names trimmed.
// Two names that fold to the same text are refused.
func readObject(v strictjson.Value, limit int, fold func(string) string) ([]strictjson.Member, error) {
	var members []strictjson.Member
	count := 0
	err := v.Members(func(name string) string { return fold(strings.TrimSpace(name)) }, func(m strictjson.Member) error {
		if count++; count > limit {
			return v.Errorf("has more than %d entries", limit)
		}
		if m.Name = strings.TrimSpace(m.Name); !isNull(m.Value) {
			members = append(members, m)
		}
		return nil
	})
	return members, err
}

// readFields reads an object with fixed names. The result has an entry for each of them.
func readFields(v strictjson.Value, names ...string) (map[string]strictjson.Value, error) {
	members, err := readObject(v, maxEntries, foldField)
	if err != nil {
		return nil, err
	}
	fields := make(map[string]strictjson.Value, len(names))
	for _, name := range names {
		fields[name] = v.Absent(name)
	}
	for _, m := range members {
		folded := foldField(m.Name)
		i := slices.IndexFunc(names, func(name string) bool { return foldField(name) == folded })
		switch {
		case i >= 0:
			fields[names[i]] = m.Value
		case folded == "scheduledat":
			return nil, m.Errorf("is not supported; set the row's send_after column instead")
		default:
			return nil, m.Errorf("is not a known field; use %s", strings.Join(names, ", "))
		}
	}
	return fields, nil
}

var separators = strings.NewReplacer("_", "", "-", "")

// foldField makes reply_to, replyTo and Reply-To the same name.
func foldField(name string) string { return strings.ToLower(separators.Replace(name)) }

// readLine reads a string, a number or a boolean as trimmed text that is safe in a mail header.
func readLine(v strictjson.Value) (string, error) {
	if v.Kind() == strictjson.Object || v.Kind() == strictjson.List {
		return "", v.Errorf("must be a string")
	}
	text := strings.TrimSpace(v.Text())
	if hasControl(text) {
		return "", v.Errorf("must be one line, with no control characters")
	}
	return text, nil
}

func hasControl(text string) bool {
	return strings.ContainsFunc(text, func(r rune) bool { return r != '\t' && unicode.IsControl(r) })
}

// isWord reports whether text is made of the characters that Resend allows in a tag.
func isWord(text string) bool {
	return text != "" && strings.Trim(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-") == ""
}
