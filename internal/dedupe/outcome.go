package dedupe

// Outcome is what one request showed. The zero value is "may have happened",
// so a case that a sender forgot is the safe one.
type Outcome uint8

const (
	// Doubt means that the request may have had its effect.
	Doubt Outcome = iota
	// Sent means accepted; for a charge, paid.
	Sent
	// Processing means that the provider took the request and answers later.
	Processing
	// Declined means that the charge exists at the provider and is not paid.
	Declined
	// Rejected means no effect, and the same request will never succeed.
	Rejected
	// Retry means no effect, for a reason that may pass: no connection, or a
	// webhook receiver's 3xx or 4xx.
	Retry
	// Blocked means no effect, and this message waits for an operator's fix
	// (an unverified sender, a revoked connected account). Others may go on.
	Blocked
	// Throttled means no effect: the destination wants fewer requests.
	Throttled
	// Held means no effect, and no message can succeed until the destination
	// is mended: a bad API key, a used-up quota.
	Held
	// Gone means that a webhook receiver answered 410.
	Gone
)

// Outcomes lists every Outcome.
func Outcomes() []Outcome {
	return []Outcome{Doubt, Sent, Processing, Declined, Rejected, Retry, Blocked, Throttled, Held, Gone}
}

// String is the name used in outbox.attempts and in metrics.
func (o Outcome) String() string {
	return [...]string{
		"doubt", "sent", "processing", "declined", "rejected", "retry", "blocked", "throttled", "held", "gone",
	}[o]
}

// Caution is something heard from a provider that limits later sends of the
// same message. It is stored, and it is the error_code if the row ends unknown.
type Caution string

const (
	// ProviderError is a 500 from a provider that may still complete the request
	// at any later time. Retries under the live key are safe; an empty list is no
	// proof.
	ProviderError Caution = "provider_error"
	// StoredError is a 500 that the provider replayed: retrying shows nothing new.
	StoredError Caution = "stored_error"
	// KeyReused means that the key was used with another body, and that
	// request may have had its effect.
	KeyReused Caution = "key_reused"
	// LateReply means that a worker heard of an effect after losing its lease.
	LateReply Caution = "late_reply"
	// AwaitsApproval means that the provider has kept the request, and may carry it
	// out at any later time. The message is unknown at once.
	AwaitsApproval Caution = "approval_required"
	// GaveUp means that the retries ran out while the message was in doubt.
	GaveUp Caution = "gave_up"
	// BatchError is a reply after which a part of the message's batch may be queued, under a key that the
	// provider may not have kept. The batch is sent again only once looks have found none of its members.
	BatchError Caution = "batch_error"
	// BatchOverQuota is a refusal for the quota, of a batch that was in no doubt. The part that fitted may be queued.
	// A quota can outlast any key, so the batch is never sent again. A look that does not find the message ends its doubt.
	BatchOverQuota Caution = "batch_over_quota"
	// BatchForgotten means that a restore may have forgotten a batch that the message went in, and that batch's key.
	BatchForgotten Caution = "batch_forgotten"
)

// forbidsSend reports whether even a retry under the live key is ruled out.
func (c Caution) forbidsSend() bool {
	return c == StoredError || c == KeyReused || c == GaveUp || c == AwaitsApproval || c == BatchForgotten || c == BatchOverQuota
}

// mayStillComplete reports whether the provider may act on the request at any later time.
func (c Caution) mayStillComplete() bool {
	return c == ProviderError || c == StoredError || c == AwaitsApproval
}

// Late is the caution to store if its reply came after the lease was lost. The message is then
// still pending, so this must be a caution that the first release obeys too.
func (c Caution) Late() Caution {
	if c == AwaitsApproval {
		return StoredError
	}
	if c == BatchOverQuota {
		// Another worker may have sent the batch since, so no look may end the doubt.
		return BatchError
	}
	return c
}

// Verdict is what a look at the provider showed. The zero value proves nothing.
type Verdict uint8

const (
	// Inconclusive is a failed or partial look, or a customer that this API
	// key cannot see.
	Inconclusive Verdict = iota
	// Match is exactly one object that fits the message.
	Match
	// NoMatch is a complete list without the key.
	NoMatch
	// Conflict is two matches, or one that differs from the message.
	Conflict
	// Unavailable means that looking again will not help: a send-only API
	// key, a deleted customer.
	Unavailable
	// Moot means that a follow-up has had no effect, and that its object leaves it nothing
	// to do. It is failed if the look's outcome is Rejected, and otherwise cancelled.
	Moot
)

// Verdicts lists every Verdict.
func Verdicts() []Verdict {
	return []Verdict{Inconclusive, Match, NoMatch, Conflict, Unavailable, Moot}
}

// String is the name used in a message's history and in metrics.
func (v Verdict) String() string {
	return [...]string{"inconclusive", "match", "no_match", "conflict", "unavailable", "moot"}[v]
}
