package outbox

import "github.com/outbox-dispatcher/dispatcher/internal/senders"

// Preparer builds a request from a payload. Every senders.Provider is one.
type Preparer interface {
	Prepare(key string, payload []byte) (senders.Prepared, error)
}

// Request is what to send, or to look for. Once a request is frozen it is always
// that one, so an edit to the payload cannot change a message in doubt.
func (m *Message) Request(p Preparer) (senders.Prepared, error) {
	if m.Unreadable != nil {
		return senders.Prepared{}, m.Unreadable
	}
	if m.Frozen {
		return senders.Prepared{Frozen: m.Body}, nil
	}
	return p.Prepare(m.Key, m.Body)
}

// RefusePayload is the change for a message whose Request failed.
func (m *Message) RefusePayload(fault error) Change {
	const longestDetail = 500
	c := m.Change(m.Refuse(), 0)
	c.Explain("", "invalid_payload", senders.Clean(fault.Error(), longestDetail))
	return c
}
