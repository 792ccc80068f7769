package app_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// tickets is a type that nothing else has heard of. Its provider has no
// idempotency keys, so every request that arrives is an effect.
type tickets struct {
	mu                sync.Mutex
	requests, effects map[string]int
}

func (*tickets) Close()                                          {}
func (*tickets) Fields(*senders.Settings) []senders.Field        { return nil }
func (p *tickets) Open(senders.Settings) (senders.Sender, error) { return p, nil }

func (*tickets) Credential() senders.Credential { return senders.NewCredential("", "key") }

func (*tickets) Recognise(context.Context, senders.WitnessRequest) senders.LookResult {
	return senders.LookResult{Verdict: dedupe.NoMatch}
}

func (*tickets) Prepare(_ string, payload []byte) (senders.Prepared, error) {
	return senders.Prepared{Frozen: payload}, nil
}

// Send loses the first request or the first reply of the keys that say so.
func (p *tickets) Send(_ context.Context, req senders.Request) senders.Result {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.requests[req.Key]++
	first := p.requests[req.Key] == 1
	if !first || req.Key != "request-lost" {
		p.effects[req.Key]++
	}
	if first && req.Key != "answered" {
		return senders.Result{Outcome: dedupe.Doubt, Code: senders.CodeTimeout}
	}
	return senders.Result{Outcome: dedupe.Sent}
}

func (p *tickets) Look(_ context.Context, req senders.LookRequest) senders.LookResult {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.effects[req.Key] == 0 {
		return senders.LookResult{Verdict: dedupe.NoMatch}
	}
	return senders.LookResult{Verdict: dedupe.Match, Result: senders.Result{Outcome: dedupe.Sent}}
}

func TestANewTypeIsServedByItsTraitsAlone(t *testing.T) {
	t.Parallel()
	type ending struct {
		state             dedupe.State
		attempts, effects int
	}
	for name, c := range map[string]struct {
		traits                 dedupe.Traits
		replyLost, requestLost ending
	}{
		"no traits":           {dedupe.Traits{}, ending{dedupe.StateSent, 1, 1}, ending{dedupe.StateUnknown, 1, 0}},
		"resent if not found": {dedupe.Traits{ResentIfNotFound: true}, ending{dedupe.StateSent, 1, 1}, ending{dedupe.StateSent, 2, 1}},
		"may repeat":          {dedupe.Traits{MayRepeat: true}, ending{dedupe.StateSent, 2, 2}, ending{dedupe.StateSent, 2, 1}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := apptest.New(t, apptest.Options{})
			provider := &tickets{requests: map[string]int{}, effects: map[string]int{}}
			r.Config.Add("helpdesk", senders.Type{Name: "tickets", Defaults: senders.Settings{
				Traits: c.traits, Timeout: time.Minute, Concurrency: 1, Settle: 50 * time.Millisecond,
				Retry: senders.Retry{Initial: 10 * time.Millisecond, Max: 100 * time.Millisecond, GiveUpAfter: time.Hour},
			}}, provider)
			r.Start()

			for key, want := range map[string]ending{"answered": {dedupe.StateSent, 1, 1}, "reply-lost": c.replyLost, "request-lost": c.requestLost} {
				r.Enqueue(key, "helpdesk", "{}")
				r.Until(key+" has ended", func() bool { return r.Row(key).State != dedupe.StatePending })
				row := r.Row(key)
				provider.mu.Lock()
				got := ending{row.State, row.Attempts, provider.effects[key]}
				provider.mu.Unlock()
				if got != want {
					t.Errorf("%s: %+v, want %+v", key, got, want)
				}
			}
			if replayed := apptest.Value[bool](r, `SELECT outbox.retry('answered')`); replayed != c.traits.MayRepeat {
				t.Errorf("a sent message was replayed: %v", replayed)
			}
		})
	}
}
