package dedupe_test

import (
	"slices"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
)

// keyLife is how long both providers remember an idempotency key.
const keyLife = 24 * time.Hour

// provider models how a provider treats one key. It knows nothing of the rule.
type provider struct {
	ignoresKeys bool

	effects  []*effect
	errors   []*storedError
	underway []request

	// kept is by credential: at worst, even one account's credentials do not share their keys.
	kept map[string]keptReply
}

// keptReply is what the key replays until it expires: an effect or an error.
type keptReply struct {
	until time.Time
	work  *effect
	err   *storedError
}

// accountOf a credential is its first letter.
func accountOf(credential string) string { return credential[:min(len(credential), 1)] }

// effect is one email or one PaymentIntent.
type effect struct {
	status     dedupe.Outcome
	listedAt   time.Time
	credential string
}

// storedError is a 500 from Stripe, whose payment may yet be completed.
type storedError struct {
	settledAt time.Time
	// A 500 that the database does not know of is completed only until
	// settledAt. Later than that is a risk which the guarantees state.
	recorded, forgotten bool
	closed              bool
	credential          string
}

// request is a send that reaches the provider. Its status is what becomes of it
// under a fresh key, where Doubt stands for a stored 500.
type request struct {
	status             dedupe.Outcome
	arrivesAt, shownAt time.Time
	credential         string
}

// answer is what comes back.
type answer struct {
	outcome dedupe.Outcome
	caution dedupe.Caution
	stored  *storedError
}

func (p *provider) serve(r request) answer {
	if kept := p.kept[r.credential]; !p.ignoresKeys && r.arrivesAt.Before(kept.until) {
		if kept.err != nil {
			return answer{dedupe.Doubt, dedupe.StoredError, kept.err}
		}
		return answer{outcome: kept.work.status}
	}
	until := r.arrivesAt.Add(keyLife)
	if r.status == dedupe.Doubt {
		err := &storedError{settledAt: r.shownAt, credential: r.credential}
		p.kept[r.credential], p.errors = keptReply{until: until, err: err}, append(p.errors, err)
		return answer{dedupe.Doubt, dedupe.ProviderError, err}
	}
	work := &effect{r.status, r.shownAt, r.credential}
	p.kept[r.credential], p.effects = keptReply{until: until, work: work}, append(p.effects, work)
	return answer{outcome: r.status}
}

// catchUp serves the delayed requests that have arrived by now.
func (p *provider) catchUp(now time.Time) {
	slices.SortStableFunc(p.underway, func(a, b request) int { return a.arrivesAt.Compare(b.arrivesAt) })
	for len(p.underway) > 0 && !p.underway[0].arrivesAt.After(now) {
		p.serve(p.underway[0])
		p.underway = p.underway[1:]
	}
}

// completeErrors pays what was answered with a 500.
func (p *provider) completeErrors(now time.Time) {
	for _, e := range p.errors {
		if !e.closed && ((e.recorded && !e.forgotten) || !now.After(e.settledAt)) {
			e.closed = true
			p.effects = append(p.effects, &effect{dedupe.Sent, now, e.credential})
		}
	}
}

func (p *provider) finishProcessing(status dedupe.Outcome) {
	for _, e := range p.effects {
		if e.status == dedupe.Processing {
			e.status = status
		}
	}
}

func (p *provider) list(now time.Time, credential string) dedupe.LookResult {
	look := dedupe.LookResult{Verdict: dedupe.NoMatch, Listed: now}
	for _, e := range p.effects {
		if !e.listedAt.After(now) && accountOf(e.credential) == accountOf(credential) {
			look.Verdict, look.Outcome = dedupe.Match, e.status
		}
	}
	return look
}
