package outbox

import (
	"math"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// Change is what a worker writes to end one lease. It is the SQL type outbox.change.
// An empty State leaves the row of outbox.messages as it is.
type Change struct {
	MessageID   int64          `json:"message_id"`
	Token       int64          `json:"lease_id"`
	State       dedupe.State   `json:"state,omitempty"`
	Attempts    int            `json:"attempts"`
	Waits       int            `json:"waits"`
	DueAt       time.Time      `json:"due_at,omitzero"`
	DoubtSince  time.Time      `json:"doubt_since,omitzero"`
	DoubtUntil  time.Time      `json:"doubt_until,omitzero"`
	PermitUntil time.Time      `json:"permit_until,omitzero"`
	Caution     dedupe.Caution `json:"caution,omitempty"`
	// Warning is the caution that this reply gave. If the lease was lost, the rest of
	// the change is dropped, but this is still stored, to limit later sends.
	Warning    dedupe.Caution `json:"warning,omitempty"`
	ProviderID string         `json:"provider_id,omitempty"`
	// ErrorCode is nil to keep the last error. See Explain.
	ErrorCode *string `json:"error_code,omitempty"`
	LastError string  `json:"last_error,omitempty"`
	// Request and Charge are stored for a charge that a look found. Request also
	// replaces the frozen one, when a reply calls for that.
	Request []byte  `json:"request,omitempty"`
	Charge  *Charge `json:"charge,omitempty"`
	// Thaw drops the frozen request, so that the next one is built from the payload.
	Thaw  bool   `json:"thaw"`
	Entry *Entry `json:"entry,omitempty"`
	// Waiting means that the message waits for another, which does not count as trying.
	Waiting bool `json:"waiting,omitempty"`
	// Sighting moves the row of the charge that this message follows.
	Sighting *senders.Sighting `json:"sighting,omitempty"`

	// key ties a late result to its own message, since an id can be used again.
	key string
}

// Charge is what audits need of a charge.
type Charge struct {
	Customer string `json:"customer"`
	Amount   int64  `json:"amount"`
	Currency string `json:"currency"`
	Account  string `json:"account"`
}

// The kinds of Entry.
const (
	KindAttempt = "attempt"
	KindLook    = "look"
	KindAction  = "action"
)

// Entry is a line of a message's history.
type Entry struct {
	At         time.Time `json:"at"`
	Kind       string    `json:"kind"`
	Outcome    string    `json:"outcome"`
	Attempt    int       `json:"attempt,omitempty"`
	DurationMS int       `json:"duration_ms"`
	HTTPStatus int       `json:"http_status,omitempty"`
	ErrorCode  string    `json:"error_code,omitempty"`
	Detail     string    `json:"detail,omitempty"`
	Reply      string    `json:"reply,omitempty"`
	ProviderID string    `json:"provider_id,omitempty"`
	Late       bool      `json:"late,omitempty"`
	Actor      string    `json:"actor,omitempty"`
}

// Change turns the rule's answer into a write. The wait applies where the rule
// asks for a backoff or a later look.
func (m *Message) Change(next dedupe.Next, wait time.Duration) Change {
	c := Change{
		MessageID: m.ID, Token: m.token, key: m.Key, State: next.State, Attempts: m.Attempts, Waits: m.Waits,
		DoubtSince: next.DoubtSince, DoubtUntil: next.DoubtUntil, PermitUntil: next.PermitUntil,
		// A failed or cancelled message may be corrected and retried. A sent
		// webhook keeps its request, for replays. For a message that must not
		// repeat, the caller also sets Thaw once it is out of doubt.
		Thaw: next.State == dedupe.StateFailed || next.State == dedupe.StateCancelled,
	}
	if next.Caution != m.Caution {
		c.Caution = next.Caution
	}
	if next.State != m.State {
		c.Waits = 0
	}
	switch next.When {
	case dedupe.Backoff, dedupe.Watch:
		c.DueAt = m.Now().Add(wait)
		c.Waits++
	case dedupe.Again:
		c.DueAt = m.wasDue
		if c.DueAt.After(m.Claimed) {
			c.DueAt = m.Claimed
		}
		// One INSERT gives many messages the same due time. This keeps the message
		// ahead of those that were behind it.
		c.DueAt = c.DueAt.Add(-time.Microsecond)
	case dedupe.At:
		c.DueAt = next.Time
	case dedupe.Never:
	}
	return c
}

// WatchDelay is the wait before the next look at a message that is, or becomes,
// processing or unknown. It starts at first, and grows for as long as the state
// stays the same, because providers limit how much an account may read.
func (m *Message) WatchDelay(next dedupe.State, first time.Duration) time.Duration {
	// From the default of a minute, the waits grow to six hours.
	const growth, mostGrowth = 1.5, 360
	if next != m.State {
		return first
	}
	return time.Duration(float64(first) * min(math.Pow(growth, float64(m.Waits)), mostGrowth))
}

// Release gives a message back as it was, in the place that it had. It needs no Load.
func (m *Message) Release() Change {
	c := m.Change(dedupe.Next{Row: m.Row, When: dedupe.Again}, 0)
	c.State, c.Thaw = "", false
	return c
}

// causes say in words what the rule's error codes mean.
var causes = map[dedupe.Cause]string{
	dedupe.CauseExpired:                 "send_before passed",
	dedupe.CauseGaveUp:                  "gave up after retry.give_up_after",
	dedupe.CauseNotFound:                "a request may have reached the provider, but its list does not show the message",
	dedupe.CauseOtherAccount:            "a request may have reached the provider, and nothing shows that the present API key is of the same account",
	dedupe.Cause(dedupe.AwaitsApproval): "the provider waits for an approval, and may then complete the request",
	dedupe.Cause(dedupe.ProviderError):  "the provider answered 500, and may still complete the request",
	dedupe.Cause(dedupe.StoredError):    "the provider keeps answering 500 for this key, and may still complete the request",
	dedupe.Cause(dedupe.KeyReused):      "the provider has seen this key with another request, which may have had its effect",
	dedupe.Cause(dedupe.BatchError):     "the provider may have queued a part of its batch, and nothing shows whether this message was in that part",
	dedupe.Cause(dedupe.BatchOverQuota): "its batch crossed the provider's quota, and nothing shows whether this message was queued before that",
	dedupe.Cause(dedupe.BatchForgotten): "it may have gone in a batch that a restore has forgotten, and no look found it",
	dedupe.Cause(dedupe.LateReply):      "a worker heard the provider accept it, too late to record that",
}

// Explain sets error_code and last_error from the rule's cause, or else from
// the reply. With neither, it clears them.
func (c *Change) Explain(cause dedupe.Cause, code, detail string) {
	if cause != "" {
		if detail != "" {
			detail = ": " + detail
		}
		code, detail = string(cause), causes[cause]+detail
	}
	c.ErrorCode, c.LastError = &code, detail
}
