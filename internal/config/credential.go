package config

import (
	"errors"
	"path/filepath"

	"github.com/outbox-dispatcher/dispatcher/internal/secret"
)

// setSecret reads a credential that is given as key or as key_file, and returns
// whether either is present.
func (s *section) setSecret(key string, target *secret.Value, check func(string) error) bool {
	inline, file := s.value(key), s.value(key+"_file")
	switch {
	case inline.given && file.given:
		file.report(key + " is set too; keep one of the two")
	case file.text != "":
		file.external = true
		set(file, target, func(path string) (secret.Value, error) {
			if !filepath.IsAbs(path) {
				path = filepath.Join(filepath.Dir(s.Path), path)
			}
			v, err := secret.FromFile(path)
			if err != nil {
				return v, errors.New(err.Error() + "; name a file that holds only the secret, by a path that is absolute or relative to this file")
			}
			return v, check(v.Reveal())
		})
	default:
		inline.setSecret(target, check)
	}
	return inline.given || file.given
}

func (s *section) requireSecret(key string, check func(string) error) secret.Value {
	var v secret.Value
	if !s.setSecret(key, &v, check) && !s.malformed {
		s.child(key).report("missing; set " + key + " or " + key + "_file")
	}
	return v
}

func (v value) setSecret(target *secret.Value, check func(string) error) bool {
	return set(v, target, func(text string) (secret.Value, error) { return secret.New(text), check(text) })
}
