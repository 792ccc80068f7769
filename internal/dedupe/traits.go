package dedupe

// Traits is how a destination behaves, as its sender declares it. The rule, the
// engine, the store and the operator's tools go by these, never by a type's name.
//
// Each trait but MovesMoney relaxes the rule, so the zero value is the safest:
// a message in doubt is never sent again, and one older than the key window is
// looked up before its first request.
//
// The JSON form is stored in outbox.lanes, so its keys never change.
type Traits struct {
	// MayRepeat means that the receiver drops a repeat by its id. Such a message
	// is never in doubt: it is retried until it is accepted, and never looked up.
	// The next four traits then mean nothing.
	MayRepeat bool `json:"may_repeat,omitempty"`

	// RetriedInDoubt means that the provider honours an idempotency key, so a
	// message in doubt is sent again, under its key, inside the key window.
	RetriedInDoubt bool `json:"retried_in_doubt,omitempty"`

	// WindowFromDoubt starts the key window at the first request in doubt.
	// Without it the window runs from when the message first became due, which
	// also covers requests that a restored backup has forgotten.
	WindowFromDoubt bool `json:"window_from_doubt,omitempty"`

	// ResentIfNotFound means that a complete look which finds nothing proves that
	// nothing happened, and so permits one more request. Without it, such a
	// message becomes unknown.
	ResentIfNotFound bool `json:"resent_if_not_found,omitempty"`

	// FinalAtOnce means that the provider accepts a request or does not, and
	// nothing changes later. An id in any reply then proves the effect, and looks
	// stop after one complete list. Without it, looks go on until a person acts.
	FinalAtOnce bool `json:"final_at_once,omitempty"`

	// MovesMoney has no part in the rule. The destination's messages must be
	// audited, keep their amounts past retention, and need a confirmation on the dashboard.
	MovesMoney bool `json:"moves_money,omitempty"`
}
