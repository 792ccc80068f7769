package email

import (
	"errors"
	"net/mail"
	"strings"

	"github.com/outbox-dispatcher/dispatcher/internal/senders"
	"github.com/outbox-dispatcher/dispatcher/internal/strictjson"
)

// maxAddressBytes is the longest line of a mail header.
const maxAddressBytes = 998

// The address stays out of errors, which outlive an erased payload.
var errAddress = errors.New(
	`must be an email address, as in ana@acme.test or Ana <ana@acme.test>; put a name with punctuation in double quotes`)

// CheckAddress reports whether text is one email address, with or without a name.
func CheckAddress(text string) error {
	_, err := wireAddress(text)
	return err
}

// wireAddress checks an address, and returns it as it is sent: with its domain in punycode.
func wireAddress(text string) (string, error) {
	text = strings.TrimSpace(text)
	if len(text) > maxAddressBytes || hasControl(text) {
		return "", errAddress
	}
	text, err := senders.ASCIIAddress(text)
	if err != nil {
		return "", err
	}
	parsed, err := mail.ParseAddress(text)
	// The parser also takes a group of one, and encoded line breaks in the name.
	if err != nil || strings.HasSuffix(text, ";") || hasControl(parsed.Name) {
		return "", errAddress
	}
	if domain := parsed.Address[strings.LastIndex(parsed.Address, "@")+1:]; !strings.Contains(domain, ".") {
		return "", errAddress
	}
	return text, nil
}

func parseFrom(v strictjson.Value) (string, error) {
	list, err := addressList(1)(v)
	if err != nil || len(list) == 0 {
		return "", err
	}
	return list[0], nil
}

// addressList reads a string or a list of strings. A blank one is left out.
func addressList(limit int) func(strictjson.Value) ([]string, error) {
	return func(v strictjson.Value) (list []string, err error) {
		items := []strictjson.Value{v}
		if v.Kind() == strictjson.List {
			if items, err = readList(v, limit); err != nil {
				return nil, err
			}
		}
		for _, item := range items {
			if len(item.Raw()) > limit*maxAddressBytes {
				return nil, item.Errorf("is too long")
			}
			text, err := readLine(item)
			if err != nil {
				return nil, err
			}
			for _, address := range splitAddresses(text) {
				if address, err = wireAddress(address); err != nil {
					return nil, item.Misfit(err.Error())
				}
				list = append(list, address)
			}
			if len(list) > limit {
				return nil, v.Errorf("has %d addresses or more; the limit is %d", len(list), limit)
			}
		}
		return list, nil
	}
}

// splitAddresses cuts text at the commas outside double quotes.
func splitAddresses(text string) []string {
	var list []string
	start, quoted := 0, false
	add := func(end int) {
		if address := strings.TrimSpace(text[start:end]); address != "" {
			list = append(list, address)
		}
		start = end + 1
	}
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case quoted && c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case c == ',' && !quoted:
			add(i)
		}
	}
	add(len(text))
	return list
}
