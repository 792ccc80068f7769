// Package senders is the contract between the engine and the providers, and
// the HTTP plumbing that the providers share. Nothing here knows the database.
package senders

import (
	"context"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
)

// Sender makes exactly one HTTP request per call. It is safe for concurrent use.
type Sender interface {
	Send(ctx context.Context, req Request) Result
	// Close drops the idle connections.
	Close()
}

// Request is one attempt. Its context carries the timeout.
type Request struct {
	// Key is the dedupe key, not yet in its wire form.
	Key string
	// Body is Prepared.Frozen for a Provider, and else the payload.
	Body []byte
	// NotAfter is the last moment at which the request may be written. The
	// zero value sets no limit. See Passed.
	NotAfter time.Time
	// Traceparent is a valid W3C trace context for a webhook to carry, or empty.
	Traceparent string
	// Endpoint is set for a customer's endpoint, and nil for a configured destination.
	Endpoint *Endpoint
	// Credential is the one that a Provider must use. The zero value is its present one.
	Credential Credential
}

// Endpoint is a row of outbox.endpoints.
type Endpoint struct {
	URL string
	// Secrets all sign; there are two during a rotation.
	Secrets []string
	// Headers is the JSON of the extra headers, or empty. Their values are secrets.
	Headers string
}

// Result is what one request showed. Its zero value means "may have happened".
// No field may hold a secret.
type Result struct {
	Outcome dedupe.Outcome
	// Status is the HTTP status, or 0 if none was heard.
	Status int
	// Code is the stable error_code, in lower snake case; empty on success.
	Code string
	// Detail is one line for people.
	Detail string
	// Reply is the start of a receiver's or an API's answer to a failed attempt.
	Reply string
	// ProviderID names the object at the provider, such as an email or a PaymentIntent.
	ProviderID string
	// RetryAfter is how long the reply asked us to wait, if it did.
	RetryAfter time.Duration
	// Cooldown asks that the whole destination get no request for this long: its
	// rate headers show nothing left, or it answered 502 or 504.
	Cooldown time.Duration
	// ProxyIdleFor is set if the operator's proxy opened no tunnel, and its answer fits a dead
	// receiver as well as a dead proxy. It is how long ago the proxy last opened one to anybody.
	ProxyIdleFor time.Duration
	Caution      dedupe.Caution
	// Notice is a warning about the message, for the log. It changes no outcome. See Notices.
	Notice string

	// Refusal is set if many results like this one would point at the account.
	Refusal Refusal
	// Replayed means that the refusal is one that the provider had stored under the
	// idempotency key. It says nothing of how the destination is now.
	Replayed bool
	// NextRequest, if set, replaces the frozen request. It is for a refusal that
	// left an object behind, which the next attempt must complete and not make again.
	NextRequest string
	// Sighting is what the reply to a follow-up, or a read, showed of the charge.
	Sighting *Sighting
}

// Refusal makes a result count towards a hold. Results are alike if their codes are.
type Refusal struct {
	// Subject is whom the message is for, such as a customer. If it is empty, each message is its own.
	Subject string
	// Limit is how many different subjects, with no request accepted in between, hold
	// the destination. With 0 the result does not count.
	Limit int
}

// Provider is a Sender whose effects must never repeat. Every Sender without the
// trait MayRepeat is one.
type Provider interface {
	Sender
	// Prepare checks a payload and builds its request, with no I/O. An error
	// is a fault of the payload and names the field.
	Prepare(key string, payload []byte) (Prepared, error)
	// Look asks the provider what became of a message. It only reads.
	Look(ctx context.Context, req LookRequest) LookResult
	// Credential returns the present credential, with no request.
	Credential() Credential
	// Recognise reads an object that another credential made. The verdict is Match if it is
	// there, and NoMatch if the provider says that this credential has no such object, or cannot be asked.
	Recognise(ctx context.Context, req WitnessRequest) LookResult
}

// Prepared is a request ready to be stored and sent.
type Prepared struct {
	// Frozen holds everything that decides what goes on the wire except the
	// address and the API key. It is stored, so later releases must read it.
	Frozen []byte
	// Charge is set if the type has the trait MovesMoney, unless the message is a follow-up.
	Charge *Charge
	// Batchable means that a Batcher can send it together with others.
	Batchable bool
}

// Charge is the part of a charge that is kept for audits.
type Charge struct {
	Customer string
	Amount   int64
	Currency string
	// Account is the connected account, or empty.
	Account string
}

// LookRequest describes the message to look for.
type LookRequest struct {
	Key    string
	Frozen []byte
	// ProviderID, when set, is fetched instead of listing.
	ProviderID string
	// HeardID is an object that an earlier reply named, if any. Caution is the message's.
	HeardID string
	Caution dedupe.Caution
	// Superseded are the objects that refusals left behind before the message was corrected.
	Superseded []string
	// Credential is as in Request.
	Credential Credential
	// Since is the earliest time at which the effect could have happened. The
	// provider adds its own margin for clock skew.
	Since time.Time
	// MaxAge, unless 0, is for a Batcher, whose messages are looked up by the hundred. A list that another look
	// began up to so long ago will do. But it may permit a request, so it must show what was listed late, too.
	MaxAge time.Duration
	// Timeout bounds each request; the context bounds the whole look.
	Timeout time.Duration
	// Pace must be called before every request. It waits for the rate limit.
	Pace func(ctx context.Context) error
	// Followed is set if, and only if, the message is a follow-up.
	Followed *Followed
}

// LookResult is what a look showed. For a Match, Result is the object's real
// status. Otherwise its Code and Detail say why not, and an Outcome of
// Throttled or Held reports a fault of the whole destination.
type LookResult struct {
	Verdict dedupe.Verdict
	Result  Result
	// Age is how long before Look returned the list behind a NoMatch was
	// begun. It may predate the call when looks share a scan.
	Age time.Duration
	// IfSettled is as in dedupe.LookResult.
	IfSettled bool
}

// Passed reports whether a deadline is behind us by either clock. The monotonic
// clock stops while a machine is suspended, and the wall clock can be set back.
func Passed(deadline time.Time) bool {
	if deadline.IsZero() {
		return false
	}
	now := time.Now()
	return now.After(deadline) || now.Round(0).After(deadline.Round(0))
}

// Codes that the engine acts on. Providers add their own.
const (
	// CodeDeadline goes with Retry when NotAfter passed and nothing was written.
	CodeDeadline = "deadline_passed"
	// CodeRateLimited goes with Throttled.
	CodeRateLimited = "rate_limited"
)
