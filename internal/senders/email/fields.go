package email

import (
	"cmp"
	"encoding/json"
	"strings"
	"unicode/utf8"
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

func parseHeaders(v value) (map[string]string, error) {
	members, err := v.object(maxEntries, strings.ToLower)
	if err != nil {
		return nil, err
	}
	headers := make(map[string]string, len(members))
	for _, m := range members {
		if !visibleASCII(m.name) || strings.Contains(m.name, ":") {
			return nil, m.errorf("a header's name must be ASCII, with no space, colon or control character")
		}
		if headers[m.name], err = m.line(); err != nil {
			return nil, err
		}
	}
	return headers, nil
}

func parseTags(v value) ([]tag, error) {
	members, err := tagMembers(v)
	if err != nil {
		return nil, err
	}
	var tags []tag
	for _, m := range members {
		text, err := m.line()
		switch {
		case err != nil:
			return nil, err
		case strings.EqualFold(m.name, keyTag):
			return nil, v.errorf("the name %s is reserved; choose another", keyTag)
		case !isWord(m.name) || !isWord(text) || max(len(m.name), len(text)) > maxTagChars:
			return nil, m.errorf("a tag's name and value must each be 1 to %d of A-Z a-z 0-9 _ -", maxTagChars)
		}
		tags = append(tags, tag{m.name, text})
	}
	return tags, nil
}

// tagMembers reads Resend's list of names and values, or a plain object.
func tagMembers(v value) ([]member, error) {
	if v.is('{') {
		return v.object(maxTags, exact)
	}
	items, err := v.list(maxTags)
	if err != nil {
		return nil, err
	}
	var members []member
	for _, item := range items {
		f, err := item.fields("name", "value")
		if err != nil {
			return nil, err
		}
		name, err := f["name"].line()
		if err != nil {
			return nil, err
		}
		members = append(members, member{name, value{item.path, f["value"].raw}})
	}
	return members, nil
}

func parseTemplate(v value) (*template, error) {
	f, err := v.fields("id", "variables")
	if err != nil {
		return nil, err
	}
	var t template
	if err := cmp.Or(into(&t.ID, f["id"], value.line), into(&t.Variables, f["variables"], parseVariables)); err != nil {
		return nil, err
	}
	if t.ID == "" {
		return nil, f["id"].errorf("is required")
	}
	return &t, nil
}

func parseVariables(v value) (map[string]json.RawMessage, error) {
	members, err := v.object(maxVariables, exact)
	if err != nil {
		return nil, err
	}
	variables := make(map[string]json.RawMessage, len(members))
	for _, m := range members {
		switch {
		case m.name == "" || utf8.RuneCountInString(m.name) > maxVariableName:
			return nil, m.errorf("a variable's name must have 1 to %d characters", maxVariableName)
		case !m.is('"') && !m.isNumber():
			return nil, m.errorf("must be a string or a number")
		case m.is('"') && utf8.RuneCountInString(unquote(m.raw)) > maxVariableChars:
			return nil, m.errorf("is longer than %d characters", maxVariableChars)
		}
		variables[m.name] = m.raw
	}
	return variables, nil
}
