package config

import (
	"strings"

	"github.com/outbox-dispatcher/dispatcher/internal/senders"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/catalog"
)

// readField reads one of the settings that a type of destination declares.
func (s *section) readField(f senders.Field) {
	switch {
	case f.Secret != nil && f.Optional:
		if !s.setSecret(f.Key, f.Secret, f.Accept) {
			s.refuseEmptySecret(f.Key)
		}
	case f.Secret != nil:
		*f.Secret = s.requireSecret(f.Key, f.Accept)
	case f.IfMissing != "":
		s.require(s.value(f.Key), f.IfMissing).setField(f)
	default:
		s.value(f.Key).setField(f)
	}
}

func (v value) setField(f senders.Field) {
	if f.Secret != nil {
		v.setSecret(f.Secret, f.Accept)
		return
	}
	if f.Choices == nil || v.setChoice(&v.text, f.Choices...) {
		v.setString(new(string), f.Accept)
	}
}

// fieldsOf describes a type's own settings. They are bound to no destination.
func fieldsOf(t senders.Type) []senders.Field { return t.NewConfig().Fields(new(senders.Settings)) }

// keysOf lists the keys that a type's own settings have in the file.
func keysOf(t senders.Type) []string {
	var keys []string
	for _, f := range fieldsOf(t) {
		keys = append(keys, f.Key)
		if f.Secret != nil {
			keys = append(keys, f.Key+"_file")
		}
	}
	return keys
}

// typesByKey names the types that each such key belongs to, so that an error can
// say where a misplaced setting would be right.
func typesByKey() map[string][]string {
	types := map[string][]string{}
	for _, t := range catalog.Types {
		for _, key := range keysOf(t) {
			types[key] = append(types[key], t.Name)
		}
	}
	return types
}

func typeNames(keep func(senders.Type) bool) []string {
	var names []string
	for _, t := range catalog.Types {
		if keep(t) {
			names = append(names, t.Name)
		}
	}
	return names
}

// listOf writes "a, b and c", or the same with another conjunction.
func listOf(words []string, conjunction string) string {
	last := len(words) - 1
	if last < 1 {
		return strings.Join(words, "")
	}
	return strings.Join(words[:last], ", ") + " " + conjunction + " " + words[last]
}
