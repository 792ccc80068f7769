package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/strictjson"
)

// draftColumns are what a producer writes. The first three are required.
var draftColumns = []string{
	"dedupe_key", "destination", "payload", "send_after", "send_before", "priority", "ordering_key", "traceparent",
}

var errPayloadSize = errors.New("payload must be at most 10 MiB (10485760 bytes)")

// parseDraft reads one line of JSON Lines, which is not blank.
func parseDraft(line []byte) (d outbox.Draft, _ error) {
	for _, start := range []string{"```", "#", "//"} {
		if bytes.HasPrefix(line, []byte(start)) {
			return d, errors.New("JSON Lines has no comments or Markdown fences; remove this line")
		}
	}
	if line[0] != '{' || len(line) == 1 {
		return d, errors.New(`expected one whole JSON object on each line; jq -c converts indented JSON, and jq -c '.[]' an array`)
	}
	object, err := strictjson.Parse(line)
	if err != nil {
		return d, cmp.Or(checkJSON(line), err)
	}
	given := map[string]bool{}
	err = object.Members(columnName, func(m strictjson.Member) error {
		name := columnName(m.Name)
		if !slices.Contains(draftColumns, name) {
			return fmt.Errorf("unknown field %q; the fields are %s", shorten(name, 40), strings.Join(draftColumns, ", "))
		}
		if m.Kind() == strictjson.Null {
			return nil
		}
		given[name] = true
		text, err := columnText(name, m.Value)
		if err != nil {
			return err
		}
		return setColumn(&d, name, text)
	})
	if fault, ok := errors.AsType[*strictjson.Error](err); ok {
		// The message follows "line 3:", so it has no colon of its own.
		return d, errors.New(fault.Path + " " + fault.Problem)
	} else if err != nil {
		return d, err
	}
	for _, name := range draftColumns[:3] {
		if !given[name] {
			return d, fmt.Errorf("%s is missing", name)
		}
	}
	return d, checkWindow(d)
}

func columnName(field string) string { return strings.ToLower(strings.TrimSpace(field)) }

// checkJSON says where a syntax error is. Unlike strictjson, it quotes the bad
// character, since the message goes only to the person who gave the text.
func checkJSON(text []byte) error {
	if json.Valid(text) {
		return nil
	}
	err := json.Unmarshal(text, new(json.RawMessage))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("not valid JSON at byte %d: %w", syntax.Offset, err)
	}
	return err
}

var wholeNumber = regexp.MustCompile(`^-?\d+$`)

// columnText is a field's value as a flag would give it.
func columnText(name string, v strictjson.Value) (string, error) {
	isString := v.Kind() == strictjson.String
	if name == "payload" || wholeNumber.Match(v.Raw()) || name == "priority" && !isString {
		return string(v.Raw()), nil
	}
	if !isString {
		return "", fmt.Errorf("%s must be a string", name)
	}
	text := v.Text()
	if strings.ContainsRune(text, 0) || strings.ContainsRune(text, utf8.RuneError) {
		return "", fmt.Errorf("%s holds a null or a broken character", name)
	}
	return text, nil
}

// setColumn reads a column's text. Keys are left for the database to check. They
// are not even trimmed, since each must equal the key that another producer writes.
func setColumn(d *outbox.Draft, name, text string) (err error) {
	trimmed := strings.TrimSpace(text)
	switch name {
	case "dedupe_key":
		d.Key = text
	case "destination":
		d.Destination = trimmed
	case "payload":
		if d.Payload = text; len(text) > outbox.MaxPayloadBytes {
			return errPayloadSize
		}
	case "send_after":
		d.SendAfter, err = optionalTime(name, trimmed)
	case "send_before":
		d.SendBefore, err = optionalTime(name, trimmed)
	case "ordering_key":
		d.OrderingKey = text
	case "traceparent":
		d.Traceparent = trimmed
	case "priority":
		if trimmed == "" {
			return nil
		}
		n, _ := strconv.ParseFloat(trimmed, 64)
		if n != 1 && n != 2 && n != 3 {
			return errors.New("priority must be 1 (urgent), 2 (normal) or 3 (bulk)")
		}
		d.Priority = new(int32(n))
	}
	return err
}

func optionalTime(name, text string) (*time.Time, error) {
	if text == "" {
		return nil, nil
	}
	t, err := parseZonedTime(text)
	if err != nil {
		return nil, fmt.Errorf("%s is %q; write a time with its zone, such as 2026-10-23T09:00:00Z", name, shorten(text, 40))
	}
	return &t, nil
}

// checkWindow keeps a key from being used up by a message that could never go out.
func checkWindow(d outbox.Draft) error {
	if d.SendAfter != nil && d.SendBefore != nil && !d.SendAfter.Before(*d.SendBefore) {
		return errors.New("send_before must be later than send_after")
	}
	return nil
}
