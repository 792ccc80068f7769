package stripe

import (
	"context"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// Credential implements senders.Provider.
func (s *Sender) Credential() senders.Credential {
	return senders.NewCredential(s.base, s.apiKey.Reveal())
}

// using returns a Sender whose API key cannot change.
func (s *Sender) using(c senders.Credential) *Sender {
	fixed := *s
	fixed.apiKey = c.Or(s.Credential).Key
	return &fixed
}

// Recognise fetches an intent that an earlier API key made. A customer would not do
// as evidence, because customers keep their ids when they are copied to another account.
func (s *Sender) Recognise(ctx context.Context, req senders.WitnessRequest) senders.LookResult {
	switch _, _, err := (reader{s.using(req.Credential), req.Account, req.Timeout, req.Pace, nil}).intent(ctx, req.ProviderID); {
	case err == nil:
		return senders.LookResult{Verdict: dedupe.Match}
	case err.missing, err.Result.Code == codeAccountInvalid, err.Result.Code == codeWrongMode:
		return senders.LookResult{Verdict: dedupe.NoMatch}
	default:
		return senders.LookResult{Result: err.Result}
	}
}
