package email

import (
	"cmp"
	"encoding/json"
	"strings"
	"unicode/utf8"

	"github.com/outbox-dispatcher/dispatcher/internal/strictjson"
)

const (
	// maxTags leaves one of Resend's 75 for keyTag.
	maxTags          = 74
	maxTagChars      = 256
	maxVariables     = 50
	maxVariableName  = 50
	maxVariableChars = 2000
)

type tag struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

type template struct {
	ID        string                     `json:"id"`
	Variables map[string]json.RawMessage `json:"variables,omitempty"`
}

func parseHeaders(v strictjson.Value) (map[string]string, error) {
	members, err := readObject(v, maxEntries, strings.ToLower)
	if err != nil {
		return nil, err
	}
	headers := make(map[string]string, len(members))
	for _, m := range members {
		if !visibleASCII(m.Name) || strings.Contains(m.Name, ":") {
			return nil, m.Errorf("a header's name must be ASCII, with no space, colon or control character")
		}
		if headers[m.Name], err = readLine(m.Value); err != nil {
			return nil, err
		}
	}
	return headers, nil
}

func parseTags(v strictjson.Value) ([]tag, error) {
	members, err := tagMembers(v)
	if err != nil {
		return nil, err
	}
	var tags []tag
	for _, m := range members {
		text, err := readLine(m.Value)
		switch {
		case err != nil:
			return nil, err
		case strings.EqualFold(m.Name, keyTag):
			return nil, v.Errorf("the name %s is reserved; choose another", keyTag)
		case !isWord(m.Name) || !isWord(text) || max(len(m.Name), len(text)) > maxTagChars:
			return nil, m.Errorf("a tag's name and value must each be 1 to %d of A-Z a-z 0-9 _ -", maxTagChars)
		}
		tags = append(tags, tag{m.Name, text})
	}
	return tags, nil
}

// tagMembers reads Resend's list of names and values, or a plain object.
func tagMembers(v strictjson.Value) ([]strictjson.Member, error) {
	if v.Kind() == strictjson.Object {
		return readObject(v, maxTags, strictjson.Exact)
	}
	items, err := readList(v, maxTags)
	if err != nil {
		return nil, err
	}
	var members []strictjson.Member
	for _, item := range items {
		f, err := readFields(item, "name", "value")
		if err != nil {
			return nil, err
		}
		name, err := readLine(f["name"])
		if err != nil {
			return nil, err
		}
		// An error names the pair as a whole, as in tags[0].
		pair := strictjson.Member{Name: name, Value: f["value"]}
		pair.Path = item.Path
		members = append(members, pair)
	}
	return members, nil
}

func parseTemplate(v strictjson.Value) (*template, error) {
	f, err := readFields(v, "id", "variables")
	if err != nil {
		return nil, err
	}
	var t template
	if err := cmp.Or(into(&t.ID, f["id"], readLine), into(&t.Variables, f["variables"], parseVariables)); err != nil {
		return nil, err
	}
	if t.ID == "" {
		return nil, f["id"].Errorf("is required")
	}
	return &t, nil
}

func parseVariables(v strictjson.Value) (map[string]json.RawMessage, error) {
	members, err := readObject(v, maxVariables, strictjson.Exact)
	if err != nil {
		return nil, err
	}
	variables := make(map[string]json.RawMessage, len(members))
	for _, m := range members {
		switch {
		case m.Name == "" || utf8.RuneCountInString(m.Name) > maxVariableName:
			return nil, m.Errorf("a variable's name must have 1 to %d characters", maxVariableName)
		case m.Kind() != strictjson.String && m.Kind() != strictjson.Number:
			return nil, m.Errorf("must be a string or a number")
		case m.Kind() == strictjson.String && utf8.RuneCountInString(m.Text()) > maxVariableChars:
			return nil, m.Errorf("is longer than %d characters", maxVariableChars)
		}
		variables[m.Name] = m.Raw()
	}
	return variables, nil
}
