package outbox

import (
	"strings"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
)

// Message is a row that this process has leased.
type Message struct {
	ID          int64
	Destination string
	Size        int
	// Attempts includes the coming attempt if the message may repeat, since the
	// claim counts that. Otherwise it does so only after BeginAttempts.
	Attempts int
	// Waits is how many steps of backoff the message has taken.
	Waits int
	// Tenant stands for the tenant of its endpoint: it is the lane's tenant_key.
	Tenant int64
	// Probe is which probe of its held destination this is, or 0.
	Probe int
	// NextSlotIn is how long after the claim the destination's rate allows more.
	NextSlotIn time.Duration
	// Plain means that it was claimed as the kind that Listener.ClaimNew takes: a small
	// webhook at its first attempt, for a configured destination that has no rate.
	Plain bool
	// Claimed is the database's time at the claim. Asked is this machine's, just before.
	Claimed, Asked time.Time

	// The rest is filled in by Load, which leaves Key empty if the row was deleted or the lease is gone.
	dedupe.Row
	Key         string
	Priority    int
	Ordered     bool
	Traceparent string
	ProviderID  string
	// Body is the frozen request if Frozen, and else the payload.
	Body   []byte
	Frozen bool
	// Endpoint is set for a row of outbox.endpoints that is enabled.
	Endpoint *Target
	// Unreadable says why the row's bytes are not text. Such a message is never sent.
	Unreadable error

	// token identifies the lease. Every write for the message must show it.
	token int64
	// wasDue is the message's place in the queue before the claim.
	wasDue time.Time
}

// Target is where and how an endpoint's webhooks are sent.
type Target struct {
	URL     string
	Secrets []string
	// Headers is the JSON of the extra headers, or empty.
	Headers string
}

// Fingerprint changes with the URL and with the headers. outbox.has_moved computes the same.
func (t *Target) Fingerprint() string {
	if t.Headers == "" {
		return dedupe.Hash(t.URL)
	}
	return dedupe.Hash(t.URL + " " + t.Headers)
}

// endpointPrefix starts the id of every endpoint, and the name of no configured destination.
const endpointPrefix = "ep_"

// IsEndpoint reports whether a destination names a row of outbox.endpoints.
func IsEndpoint(destination string) bool { return strings.HasPrefix(destination, endpointPrefix) }

// Now estimates the database's clock: its time at the claim, plus the time that has
// passed here. It errs late, so that a key's window never seems open when it has
// closed. It takes the wall clock or the monotonic one, whichever has moved
// further, because one can be set back and the other stops during a suspend.
func (m *Message) Now() time.Time {
	now := time.Now()
	return m.Claimed.Add(max(now.Sub(m.Asked), now.Round(0).Sub(m.Asked.Round(0))))
}

// Local turns a deadline by the database's clock into one by this machine's. It errs early.
func (m *Message) Local(t time.Time) time.Time {
	const century = 100 * 365 * 24 * time.Hour
	return m.Asked.Add(min(t.Sub(m.Claimed), century))
}
