package senders

import (
	"errors"
	"net/url"
	"strings"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/duration"
)

// Text is an Accept that stores a value which passes check.
func Text(to *string, check func(string) error) func(string) error {
	return func(text string) error {
		err := check(text)
		if err == nil {
			*to = text
		}
		return err
	}
}

// Duration is an Accept that stores a duration.
func Duration(to *time.Duration) func(string) error {
	return func(text string) error {
		d, err := duration.ParseSetting(text)
		if err == nil {
			*to = d
		}
		return err
	}
}

const (
	// DayKeyWindow is the key window of a provider that keeps a key for a day. It
	// leaves an hour for clocks that differ and requests that are slow.
	DayKeyWindow = 23 * time.Hour
	// DefaultSettle is the default of Settings.Settle.
	DefaultSettle = 10 * time.Minute
)

// DayKeyWindowField is key_window for a provider that keeps a key for a day.
func DayKeyWindowField(s *Settings) Field {
	return Field{Key: "key_window", Accept: func(text string) error {
		if d, err := duration.ParseSetting(text); err == nil && d > DayKeyWindow {
			return errors.New("the provider forgets a key after a day, and a retry would then repeat the effect; write " +
				duration.Format(DayKeyWindow) + " or less")
		}
		return Duration(&s.KeyWindow)(text)
	}}
}

// SettleField is settle, for a provider that can be looked at.
func SettleField(s *Settings) Field { return Field{Key: "settle", Accept: Duration(&s.Settle)} }

// BaseURLField is base_url, which replaces a provider's address with a fake's or a proxy's.
func BaseURLField(to *string) Field { return Field{Key: "base_url", Accept: Text(to, CheckBaseURL)} }

// CheckBaseURL keeps the URL out of its error, since it may hold a password.
func CheckBaseURL(text string) error {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User != nil || strings.ContainsAny(text, "?#") {
		return errors.New("write an http or https URL with no user, query or fragment, such as https://proxy.acme.test")
	}
	return nil
}

// CheckAPIKey catches the usual slips in copying a key.
func CheckAPIKey(key string) error {
	if strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r > '~' || r == '"' || r == '\'' }) {
		return errors.New("an API key has no spaces, quotes or characters outside ASCII; copy the key alone")
	}
	if strings.HasPrefix(key, "$") {
		return errors.New("this looks like a variable, not a key; in the file, write it as ${NAME}")
	}
	return nil
}
