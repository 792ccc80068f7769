package main

import (
	"bytes"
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
)

// draftColumns are what a producer writes. The first three are required.
var draftColumns = []string{
	"dedupe_key", "destination", "payload", "send_after", "send_before", "priority", "ordering_key", "traceparent",
}

var errPayloadSize = errors.New("payload must be at most 10 MiB (10485760 bytes)")

// parseDraft reads one line of JSON. It walks the fields itself, since
// unmarshalling would let a repeated one silently win.
func parseDraft(line []byte) (d outbox.Draft, _ error) {
	for _, start := range []string{"```", "#", "//"} {
		if bytes.HasPrefix(line, []byte(start)) {
			return d, errors.New("JSON Lines has no comments or Markdown fences; remove this line")
		}
	}
	if line[0] != '{' || len(line) == 1 {
		return d, errors.New(`expected one whole JSON object on each line; jq -c converts indented JSON, and jq -c '.[]' an array`)
	}
	if err := checkJSON(line); err != nil {
		return d, err
	}
	decoder := json.NewDecoder(bytes.NewReader(line))
	if _, err := decoder.Token(); err != nil {
		return d, err
	}
	given := map[string]bool{}
	for decoder.More() {
		var value json.RawMessage
		token, err := decoder.Token()
		if err = errors.Join(err, decoder.Decode(&value)); err != nil {
			return d, err
		}
		name := strings.ToLower(strings.TrimSpace(fmt.Sprint(token)))
		if !slices.Contains(draftColumns, name) {
			return d, fmt.Errorf("unknown field %q; the fields are %s", shorten(name, 40), strings.Join(draftColumns, ", "))
		}
		if _, twice := given[name]; twice {
			return d, fmt.Errorf("%s is given twice", name)
		}
		if given[name] = string(value) != "null"; !given[name] {
			continue
		}
		text, err := columnText(name, value)
		if err == nil {
			err = setColumn(&d, name, text)
		}
		if err != nil {
			return d, err
		}
	}
	for _, name := range draftColumns[:3] {
		if !given[name] {
			return d, fmt.Errorf("%s is missing", name)
		}
	}
	return d, checkWindow(d)
}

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
func columnText(name string, value json.RawMessage) (text string, _ error) {
	if name == "payload" || wholeNumber.Match(value) || name == "priority" && value[0] != '"' {
		return string(value), nil
	}
	if json.Unmarshal(value, &text) != nil {
		return "", fmt.Errorf("%s must be a string", name)
	}
	if strings.ContainsRune(text, 0) || strings.ContainsRune(text, utf8.RuneError) {
		return "", fmt.Errorf("%s holds a null or a broken character", name)
	}
	return text, nil
}

// setColumn reads a column's text. The rules for keys are the database's, and
// a key is never tidied: it must equal the one that another producer writes.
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
