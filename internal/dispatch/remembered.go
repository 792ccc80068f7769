package dispatch

import (
	"context"
	"slices"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// waitOutOwnRefusal makes a message wait if a reply comes from its own stored refusal. Taken
// as it is, that reply would make a corrected message unknown, and fail a retried one again.
func (e *Engine) waitOutOwnRefusal(ctx context.Context, t *task, result senders.Result) senders.Result {
	policy := t.settings().Policy()
	if !policy.MayWaitOutKey() {
		return result
	}
	reply, own, err := e.ownRefusal(ctx, t, result)
	if err != nil {
		// Doubt with no caution decides nothing. The next attempt gets the same reply, and asks again.
		e.Log.Warn("cannot read the message's earlier refusals", "destination", t.Destination, "key", t.Key, "error", err)
		return senders.Result{Status: result.Status, Code: result.Code, Detail: result.Detail, Replayed: true}
	}
	wait, remembered := policy.WaitForKey(reply, own, t.Now())
	if !remembered {
		return result
	}
	detail := "the provider still has this message's earlier refusal under its key; it is looked up and sent once that is forgotten"
	if reply == dedupe.OldRefusal {
		detail += ": " + result.Detail
	}
	return senders.Result{
		Outcome: dedupe.Blocked, Status: result.Status, Code: dedupe.KeyRemembered, Detail: detail,
		RetryAfter: wait, Replayed: true,
	}
}

// ownRefusal says how a reply shows that the key is known and, if it does, reads the message's latest refusal.
func (e *Engine) ownRefusal(ctx context.Context, t *task, result senders.Result) (reply dedupe.KeyReply, own dedupe.Refused, err error) {
	if result.Replayed && result.NextRequest != "" {
		// A correction was undone. The object that the stored reply names has been cancelled since, and is no way round.
		superseded, err := e.Store.Superseded(ctx, t.Message)
		if err != nil {
			return reply, own, err
		}
		if slices.Contains(superseded, result.ProviderID) {
			result.NextRequest = ""
		}
	}
	if reply = keyReply(result); reply != dedupe.FreshReply {
		own, err = e.Store.Refused(ctx, t.Message)
	}
	return reply, own, err
}

func keyReply(r senders.Result) dedupe.KeyReply {
	switch {
	case r.Caution == dedupe.KeyReused && r.Code == string(dedupe.KeyReused):
		return dedupe.OtherRequest
	// With a next request, the sender has a way round the stored reply.
	case r.Replayed && r.NextRequest == "" && (r.Outcome == dedupe.Rejected || r.Outcome == dedupe.Blocked):
		return dedupe.OldRefusal
	}
	return dedupe.FreshReply
}
