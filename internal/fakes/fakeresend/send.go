package fakeresend

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"time"
)

// Email is one real effect.
type Email struct {
	ID string
	// Key is the idempotency key that it was sent under, if any.
	Key string
	// Batched says that it came in a batch, whose key is Key.
	Batched              bool
	CreatedAt            time.Time
	From, Subject        string
	To, Cc, Bcc, ReplyTo []string
	Tags                 []Tag
	// Content is empty without Options.KeepBodies.
	Content
	// LastEvent is the latest event of any recipient, such as "delivered".
	LastEvent string
}

// Tag is a label on an email.
type Tag struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// slotID keeps the keys of batches apart from those of single emails, so neither protects the other.
type slotID struct {
	apiKey, key string
	batch       bool
}

// slot is what is remembered under an idempotency key.
type slot struct {
	expires     time.Time
	fingerprint [32]byte
	// reply is nil while the first request is in flight.
	reply *reply
	stuck bool
	// queued has the emails of a batch so far. If it is interrupted, the next request goes on from there.
	queued      []accepted
	interrupted bool
}

// ReleaseLocks frees the keys that StuckLock left in flight.
func (s *Server) ReleaseLocks() {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.slots, func(_ slotID, held *slot) bool { return held.stuck })
}

func (s *Server) send(in incoming, fault Fault, header http.Header) reply {
	if in.keyed && (in.key == "" || len(in.key) > 256) {
		return failure(http.StatusBadRequest, "invalid_idempotency_key", "The key must have 1 to 256 characters.")
	}
	id := slotID{key: in.key, batch: in.batch}
	if s.opts.ScopeByAPIKey {
		id.apiKey = in.apiKey
	}
	mine := &slot{fingerprint: s.fingerprint(in), stuck: fault.Kind == StuckLock}
	if in.keyed {
		if earlier, taken := s.take(id, mine); taken {
			s.wait(fault)
			return earlier
		}
	}
	s.wait(fault)
	if mine.stuck {
		return reply{}
	}
	if in.batch {
		return s.sendBatch(in, fault, header, id, mine)
	}
	m, out := parseMessage(in.body)

	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case fault.Kind == Fail500:
		out = serverError()
	case m != nil:
		out = s.accept(in.key, m, header)
	}
	return s.remember(id, mine, fault, out)
}

// remember keeps a reply under its key, or frees the key. The caller holds the lock.
func (s *Server) remember(id slotID, mine *slot, fault Fault, out reply) reply {
	if fault.Kind == AcceptThen500 && s.opts.StoreErrors {
		out = serverError()
	}
	if out.status == http.StatusOK || s.opts.StoreErrors {
		mine.reply = &out
	} else if s.slots[id] == mine {
		delete(s.slots, id)
	}
	return out
}

// take claims a key, or returns the answer that its earlier use dictates.
func (s *Server) take(id slotID, mine *slot) (earlier reply, taken bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.opts.Now()
	held := s.slots[id]
	switch {
	case held == nil || !now.Before(held.expires):
		mine.expires = now.Add(s.opts.KeyTTL)
		s.slots[id] = mine
		return reply{}, false
	case held.fingerprint != mine.fingerprint:
		return failure(http.StatusConflict, "invalid_idempotent_request", "This key was used with another body."), true
	case held.interrupted:
		mine.expires, mine.queued = held.expires, held.queued
		s.slots[id] = mine
		return reply{}, false
	case held.reply == nil:
		return failure(http.StatusConflict, "concurrent_idempotent_requests", "A request with this key is in progress."), true
	default:
		return *held.reply, true
	}
}

func (s *Server) fingerprint(in incoming) [32]byte {
	var value any
	if !s.opts.NormalizeBodies || json.Unmarshal(in.body, &value) != nil {
		return in.hash
	}
	normal, _ := json.Marshal(value) // What was just decoded can be encoded.
	return sha256.Sum256(normal)
}

// accept sends the email if the account allows it. The caller holds the lock.
func (s *Server) accept(key string, m *message, header http.Header) reply {
	now := s.opts.Now()
	if refusal, refused := s.checkSender(m); refused {
		return refusal
	}
	if refusal, refused := s.spendQuota(len(m.recipients()), now, header); refused {
		return refusal
	}
	return jsonReply(http.StatusOK, accepted{s.queue(key, false, m, now)})
}

type accepted struct {
	ID string `json:"id"`
}

// queue is the effect, and returns the email's id. The caller holds the lock.
func (s *Server) queue(key string, batched bool, m *message, now time.Time) string {
	email := Email{
		ID: newID(), Key: key, Batched: batched, CreatedAt: now, From: m.From, Subject: m.Subject,
		To: m.To, Cc: m.Cc, Bcc: m.Bcc, ReplyTo: m.ReplyTo, Tags: m.Tags,
	}
	if m.Template != nil {
		email.From = cmp.Or(email.From, "template@fake.test")
		email.Subject = cmp.Or(email.Subject, "Subject of template "+m.Template.ID)
	}
	if s.opts.KeepBodies {
		email.Content = m.content()
	}
	s.announceFates(&email)
	s.position[email.ID] = len(s.emails)
	s.emails = append(s.emails, email)
	s.effects[key]++
	for _, to := range m.recipients() {
		s.received[bareAddress(to)]++
	}
	return email.ID
}

func newID() string {
	var b [16]byte
	_, _ = rand.Read(b[:])
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}
