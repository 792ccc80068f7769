package email

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
)

// Tags come back in Resend's events, so their names and forms must never change.
const (
	// environmentTag is added if the process has an environment.
	environmentTag = "outbox_environment"
	// keyPartTag, numbered from 1, holds the dedupe key itself. It is added if the destination
	// takes events, because the database can find a key at once, but not its hash.
	keyPartTag = "outbox_key_part_"
)

// Stamp implements senders.Stamper.
func (s *Sender) Stamp(environment string) {
	// A tag cannot hold a full stop, and an environment's name has no capitals.
	s.environment = strings.ReplaceAll(environment, ".", "DOT")
}

// withOwnTags adds ours to the producer's.
func (s *Sender) withOwnTags(tags []tag, key string) ([]tag, error) {
	const most = maxTags + 1
	tags = append(tags, tag{Name: keyTag, Value: dedupe.Hash(key)})
	if s.environment != "" {
		if hasTag(tags, environmentTag) {
			return nil, fmt.Errorf("tags: the name %s is reserved; choose another", environmentTag)
		}
		if tags = append(tags, tag{Name: environmentTag, Value: s.environment}); len(tags) > most {
			return nil, fmt.Errorf("tags: at most %d fit beside the one that names the environment; remove one", maxTags-1)
		}
	}
	// An email can do without these: its events are then matched by a search.
	if parts := keyParts(key); s.Listens() && len(tags)+len(parts) <= most && !hasTag(tags, parts[0].Name) {
		tags = append(tags, parts...)
	}
	return tags, nil
}

func hasTag(tags []tag, name string) bool {
	return slices.ContainsFunc(tags, func(t tag) bool { return strings.EqualFold(t.Name, name) })
}

// keyParts returns at least one tag.
func keyParts(key string) (parts []tag) {
	for rest := base64.RawURLEncoding.EncodeToString([]byte(key)); rest != "" || parts == nil; {
		n := min(len(rest), maxTagChars)
		parts, rest = append(parts, tag{Name: keyPartTag + strconv.Itoa(len(parts)+1), Value: rest[:n]}), rest[n:]
	}
	return parts
}

// keyIn undoes keyParts. It returns "" unless the parts spell the key whose hash is in keyTag.
func keyIn(tags map[string]string) string {
	var encoded strings.Builder
	for i := 1; tags[keyPartTag+strconv.Itoa(i)] != ""; i++ {
		encoded.WriteString(tags[keyPartTag+strconv.Itoa(i)])
	}
	key, err := base64.RawURLEncoding.DecodeString(encoded.String())
	if err != nil || dedupe.Hash(string(key)) != tags[keyTag] {
		return ""
	}
	return string(key)
}
