package email

import (
	"context"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// Credential implements senders.Provider.
func (s *Sender) Credential() senders.Credential {
	return senders.NewCredential(s.base.String(), s.currentKey())
}

// Recognise fetches an email that an earlier API key sent. Only a key of the same team can.
func (s *Sender) Recognise(ctx context.Context, req senders.WitnessRequest) senders.LookResult {
	absent := lookResult(dedupe.NoMatch, "", "")
	if !validID(req.ProviderID) {
		return *absent
	}
	select {
	case <-ctx.Done():
		return *interrupted()
	case s.shared.turn <- struct{}{}:
		defer func() { <-s.shared.turn }()
	}
	l := &look{sender: s, req: senders.LookRequest{Timeout: req.Timeout, Pace: req.Pace}, apiKey: req.Credential.Key.Reveal()}
	switch _, failed := l.fetchTag(ctx, req.ProviderID); {
	case failed == nil:
		return *match(req.ProviderID)
	case failed.Result.Code == codeEmailNotFound:
		return *absent
	default:
		return *failed
	}
}
