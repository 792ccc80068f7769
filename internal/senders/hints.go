package senders

import (
	"context"
	"time"
)

// HintReader is a Listener whose events are only reasons to read: what the read shows is believed.
// The error of each read is ErrNotOurs or a *HintFault.
type HintReader interface {
	Payments
	// Whose reads the event's object, to learn which message made it.
	Whose(ctx context.Context, req HintRequest) (Owner, error)
	// Dispute reads the dispute that is the event's Part, and says when it was opened.
	Dispute(ctx context.Context, req HintRequest) (EventDetail, time.Time, error)
}

// EventDisputed is the Name of an event whose Part is a dispute.
const EventDisputed = "charge.disputed"

// HintRequest asks about an event's object, in the account that is its Scope. Timeout and Pace are as in LookRequest.
type HintRequest struct {
	Event
	Timeout time.Duration
	Pace    func(ctx context.Context) error
}

// HintFault is a read that failed. Its Outcome is Throttled or Held for a fault of the whole destination.
type HintFault struct{ Result }

func (f *HintFault) Error() string { return f.Code + ": " + f.Detail }
