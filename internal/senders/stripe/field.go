package stripe

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/outbox-dispatcher/dispatcher/internal/strictjson"
)

var (
	idShape      = lazyRegexp(`^[\w-]{1,255}$`)
	decimalShape = regexp.MustCompile(`^-?\d*\.\d*$`)
)

// field is one member of a charge's payload, or of an object inside it.
type field struct{ strictjson.Member }

// eachField visits the members of an object that are not null.
func eachField(object strictjson.Value, visit func(field) error) error {
	return object.Members(strictjson.Exact, func(m strictjson.Member) error {
		if m.Kind() == strictjson.Null {
			return nil
		}
		return visit(field{m})
	})
}

func (f field) tooLong(limit int) error {
	return f.Errorf("may have at most %d characters", limit)
}

// text reads a string or a number. A blank string, which Stripe would refuse, is nil.
func (f field) text(limit int) (*string, error) {
	text := f.Text()
	switch {
	case f.Kind() != strictjson.String && f.Kind() != strictjson.Number:
		return nil, f.Errorf("must be a string")
	case utf8.RuneCountInString(text) > limit:
		return nil, f.tooLong(limit)
	case strings.TrimSpace(text) == "":
		return nil, nil
	}
	return &text, nil
}

func (f field) amount(least int64) (*int64, error) {
	text := strings.TrimSpace(f.Text())
	amount, err := strconv.ParseInt(text, 10, 64)
	switch {
	case decimalShape.MatchString(text):
		return nil, f.Errorf("has a decimal point; give minor units, such as 15000 for 150.00")
	case errors.Is(err, strconv.ErrRange):
		return nil, f.Errorf("is out of range")
	case err != nil:
		return nil, f.Errorf("must be a whole number of minor units, such as 1999 for 19.99")
	case amount < least:
		return nil, f.Errorf("must be at least %d", least)
	}
	return &amount, nil
}

// id returns nil for a blank string. It asks for no prefix, because older
// cards, sources and customers have others.
func (f field) id(example string) (*string, error) {
	id, isString := strings.TrimSpace(f.Text()), f.Kind() == strictjson.String
	switch {
	case isString && id == "":
		return nil, nil
	case !isString || !idShape().MatchString(id):
		return nil, f.Errorf("must be a Stripe id, such as %q", example)
	}
	return &id, nil
}

// account refuses a blank string: read as absent, it would send the money to
// the platform instead.
func (f field) account() (*string, error) {
	id, err := f.id("acct_123")
	if err == nil && (id == nil || !strings.HasPrefix(*id, "acct_")) {
		return nil, f.Errorf(`must be a connected account's id, such as "acct_123"`)
	}
	return id, err
}

// lazyRegexp compiles a pattern when it is first used. One with {1,255} takes a
// quarter of a megabyte, which a process with no Stripe destination can save.
func lazyRegexp(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}
