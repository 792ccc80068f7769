package fakestripe

import (
	"net/http"
	"strings"
	"time"
)

// storedKey is an idempotency key that Stripe remembers.
type storedKey struct {
	// fingerprint is compared byte for byte and includes the API version: the
	// strictest reading of "the same parameters".
	fingerprint string
	first       time.Time
	running     bool
	answer      reply
}

// write runs a confirm, a cancel or a refund under its key, and plays the faults that are a stored 500.
func (s *Server) write(c call, problem *reply, effect func() reply) reply {
	return s.once(c, problem, func() reply {
		switch c.fault.Kind {
		case Error500:
		case Error500Charged:
			effect()
		case Error500Late:
			s.late = append(s.late, lateEffect{s.opts.Now().Add(c.fault.AppearAfter), func() { effect() }})
		default:
			return effect()
		}
		return internalError()
	})
}

// once executes a request under its idempotency key, with the lock held, unless the key
// is known. A problem is a validation error, which is never stored.
func (s *Server) once(c call, problem *reply, execute func() reply) reply {
	if problem != nil && !s.opts.KeyBeforeValidation {
		return *problem
	}
	s.mu.Lock()
	keys, now := s.account(c.scope).keys, s.opts.Now()
	fingerprint := strings.Join([]string{s.log[c.Key][c.N-1].Version, string(c.Op), c.ID, c.body}, " ")
	stored := &storedKey{fingerprint: fingerprint, first: now, running: true}
	if old := keys[c.Key]; old != nil && (old.running || now.Sub(old.first) < s.opts.KeyTTL) {
		defer s.mu.Unlock()
		return old.repeat(stored.fingerprint)
	}
	if problem == nil && c.Key != "" {
		keys[c.Key] = stored
	}
	s.mu.Unlock()
	if problem != nil {
		return *problem
	}

	s.run(c)

	s.lock()
	defer s.mu.Unlock()
	stored.answer, stored.running = execute(), false
	return stored.answer
}

func (k *storedKey) repeat(fingerprint string) reply {
	switch {
	case k.running:
		return failure(http.StatusConflict, apiError{
			Type: typeInvalid, Code: "idempotency_key_in_use", Message: "Another request with this key is in progress.",
		})
	case k.fingerprint != fingerprint:
		return failure(http.StatusBadRequest, apiError{
			Type: "idempotency_error", Message: "This key was first used with other parameters.",
		})
	}
	answer := k.answer
	answer.replayed = true
	return answer
}
