package stripe

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

var (
	errSyntax = errors.New("payload: is not valid JSON")

	idShape      = lazyRegexp(`^[\w-]{1,255}$`)
	decimalShape = regexp.MustCompile(`^-?\d*\.\d*$`)
)

// field is a value of a payload that is being read token by token. That shows
// repeated keys, which Unmarshal hides, and refuses nesting at its first bracket.
type field struct {
	decoder *json.Decoder
	// parent is the name of the enclosing object, or empty at the top.
	parent, name string
	// value is the whole of a scalar, or the opening bracket of anything else.
	value json.Token
}

func (f field) fault(problem string) error {
	path := senders.Clean(f.name, 80)
	if path != f.name || (path == "" && f.parent != "") {
		path = strconv.Quote(path)
	}
	if f.parent != "" {
		path = f.parent + "." + path
	}
	return errors.New(cmp.Or(path, "payload") + ": " + problem)
}

func (f field) tooLong(limit int) error {
	return f.fault(fmt.Sprintf("may have at most %d characters", limit))
}

// members visits each member of an object that is not null. A visitor must
// read a nested value to its end, or fail.
func (f field) members(visit func(field) error) error {
	if f.value != json.Delim('{') {
		return f.fault("must be a JSON object")
	}
	seen := map[string]bool{}
	for {
		token, err := f.decoder.Token()
		if err != nil {
			return errSyntax
		}
		name, isName := token.(string)
		if !isName {
			return nil
		}
		member := field{decoder: f.decoder, parent: f.name, name: name}
		if member.value, err = f.decoder.Token(); err != nil {
			return errSyntax
		}
		if seen[name] {
			return member.fault("appears twice")
		}
		seen[name] = true
		if member.value == nil {
			continue
		}
		if err := visit(member); err != nil {
			return err
		}
	}
}

// scalar returns a string, or a number as it was written.
func (f field) scalar() (string, bool) {
	switch value := f.value.(type) {
	case string:
		return value, true
	case json.Number:
		return value.String(), true
	}
	return "", false
}

// text returns nil for a blank string, which Stripe would refuse.
func (f field) text(limit int) (*string, error) {
	text, isScalar := f.scalar()
	switch {
	case !isScalar:
		return nil, f.fault("must be a string")
	case utf8.RuneCountInString(text) > limit:
		return nil, f.tooLong(limit)
	case strings.TrimSpace(text) == "":
		return nil, nil
	}
	return &text, nil
}

func (f field) amount(least int64) (*int64, error) {
	text, _ := f.scalar()
	text = strings.TrimSpace(text)
	amount, err := strconv.ParseInt(text, 10, 64)
	switch {
	case decimalShape.MatchString(text):
		return nil, f.fault("has a decimal point; give minor units, such as 15000 for 150.00")
	case errors.Is(err, strconv.ErrRange):
		return nil, f.fault("is out of range")
	case err != nil:
		return nil, f.fault("must be a whole number of minor units, such as 1999 for 19.99")
	case amount < least:
		return nil, f.fault(fmt.Sprintf("must be at least %d", least))
	}
	return &amount, nil
}

// id returns nil for a blank string. It asks for no prefix, because older
// cards, sources and customers have others.
func (f field) id(example string) (*string, error) {
	id, isString := f.value.(string)
	id = strings.TrimSpace(id)
	switch {
	case isString && id == "":
		return nil, nil
	case !idShape().MatchString(id):
		return nil, f.fault(fmt.Sprintf("must be a Stripe id, such as %q", example))
	}
	return &id, nil
}

// account refuses a blank string: read as absent, it would send the money to
// the platform instead.
func (f field) account() (*string, error) {
	id, err := f.id("acct_123")
	if err == nil && (id == nil || !strings.HasPrefix(*id, "acct_")) {
		return nil, f.fault(`must be a connected account's id, such as "acct_123"`)
	}
	return id, err
}

// lazyRegexp is for long repetitions, which compile to a quarter of a megabyte
// that a process with no Stripe destination would never use.
func lazyRegexp(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}
