package fakestripe

import (
	"net/http"
	"time"
)

// Op is an operation of the API.
type Op string

// The operations that the fake serves.
const (
	OpCreate   Op = "create"
	OpConfirm  Op = "confirm"
	OpRetrieve Op = "retrieve"
	OpList     Op = "list"
	OpCustomer Op = "customer"
	OpCancel   Op = "cancel"
	// OpRefund creates a refund.
	OpRefund         Op = "refund"
	OpRetrieveRefund Op = "retrieve_refund"
	OpListRefunds    Op = "list_refunds"
	OpDispute        Op = "dispute"
)

// Writes reports whether the operation changes something, and so takes an idempotency key.
func (op Op) Writes() bool {
	return op == OpCreate || op == OpConfirm || op == OpCancel || op == OpRefund
}

// Call describes a request to the fault hook.
type Call struct {
	Op Op
	// Key is the idempotency key of a write.
	Key string
	// N counts from 1: a write among those with its key, a read among those of its Op.
	N int
	// Account is the Stripe-Account header.
	Account string
	// ID is the object to fetch, the intent to confirm, cancel or refund, or the customer or intent to list by.
	ID string
	// StartingAfter is set on every page of a list but the first.
	StartingAfter string
}

// Kind is a way for a request to go wrong.
type Kind uint8

const (
	// None serves the request as usual.
	None Kind = iota
	// DropBefore closes the connection with nothing done.
	DropBefore
	// DropAfter serves the request and closes the connection instead of replying.
	DropAfter
	// Truncate serves the request and cuts the reply short.
	Truncate
	// EmptyObject serves the request and replies 200 with {}.
	EmptyObject
	// BadGateway is an HTML 502 with nothing done.
	BadGateway
	// BadGatewayAfter serves the request and replies with an HTML 502.
	BadGatewayAfter
	// Error500 is a 500 with nothing done. A write's 500 is stored under its
	// key, and like the next two it does not displace an earlier stored reply.
	Error500
	// Error500Charged is a stored 500 whose work was done.
	Error500Charged
	// Error500Late is a stored 500 whose work is done after Fault.AppearAfter.
	Error500Late
	// RateLimit is a limiter's 429 with nothing done.
	RateLimit
	// LockTimeout is a 429 for contention on an object, with nothing done.
	LockTimeout
	// Unauthorized is a 401 with nothing done.
	Unauthorized
	// Custom replies with Fault.Status, Header and Body, with nothing done.
	Custom
	// Refuse answers a write with Fault.Refusal, and stores that under its key.
	Refuse
)

// Fault is what happens to one request. The zero value is no fault.
type Fault struct {
	Kind Kind
	// Delay is added to Options.Latency.
	Delay time.Duration
	// During is called while the request runs: its idempotency key is in use
	// and no money has moved yet. It may block. A replay does not run.
	During func()
	// AppearAfter goes with Error500Late, and is measured by Options.Now.
	AppearAfter time.Duration

	// Status, Header and Body go with Custom.
	Status int
	Header http.Header
	Body   string
	// Refusal goes with Refuse.
	Refusal Refusal
}

// SetFaults installs a hook that is asked about every request; nil removes it.
// The hook runs concurrently and with no lock held, so it may block or call the Server.
func (s *Server) SetFaults(hook func(Call) Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults = hook
}

// refusal is the reply of a fault that keeps the request from being served.
func (f Fault) refusal(op Op) (answer reply, refused bool) {
	switch f.Kind {
	case DropBefore, BadGateway:
		return badGateway(), true
	case RateLimit:
		return rateLimited(), true
	case LockTimeout:
		return failure(http.StatusTooManyRequests, apiError{
			Type: typeInvalid, Code: "lock_timeout", Message: "Another request is using this object.",
		}), true
	case Unauthorized:
		return unauthorized("Invalid API Key provided."), true
	case Custom:
		return reply{status: f.Status, header: f.Header, body: []byte(f.Body)}, true
	case Error500, Error500Charged, Error500Late:
		return internalError(), !op.Writes()
	case None, DropAfter, Truncate, EmptyObject, BadGatewayAfter, Refuse:
	}
	return reply{}, false
}
