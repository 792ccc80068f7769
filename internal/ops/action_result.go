package ops

import (
	"slices"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

// mostKeysKept bounds each list of keys in an ActionResult.
const mostKeysKept = 1000

// ActionResult is what an action did to many messages or, in a dry run, would do.
type ActionResult struct {
	Action outbox.Action `json:"action"`
	DryRun bool          `json:"dry_run"`
	// State is the one state that the action took, if it took only one.
	State dedupe.State `json:"-"`
	// Found counts a filter's matches.
	Found   int `json:"-"`
	Changed int `json:"changed"`
	// ChangedKeys holds the first of those.
	ChangedKeys []string `json:"-"`
	// Already counts the messages that were as asked, which is no failure.
	Already int      `json:"already"`
	Refused int      `json:"refused"`
	Reasons []Reason `json:"reasons"`
	// Totals adds up the changed messages, if the action was about approvals.
	Totals Totals `json:"totals,omitempty"`
}

// Reason groups the messages that were left alone for the same cause.
type Reason struct {
	Reason  string   `json:"reason"`
	Refused bool     `json:"refused"`
	Count   int      `json:"count"`
	Keys    []string `json:"keys"`
}

// Total is how many messages the action has come to.
func (r *ActionResult) Total() int { return r.Changed + r.Already + r.Refused }

func (r *ActionResult) add(e outbox.Effect) {
	switch {
	case e.Changed:
		if r.Changed++; len(r.ChangedKeys) < mostKeysKept {
			r.ChangedKeys = append(r.ChangedKeys, e.Key)
		}
		return
	case e.Already:
		r.Already++
	default:
		r.Refused++
	}
	refused := !e.Already
	i := slices.IndexFunc(r.Reasons, func(g Reason) bool { return g.Reason == e.Refusal && g.Refused == refused })
	if i < 0 {
		i, r.Reasons = len(r.Reasons), append(r.Reasons, Reason{Reason: e.Refusal, Refused: refused})
	}
	g := &r.Reasons[i]
	if g.Count++; len(g.Keys) < mostKeysKept {
		g.Keys = append(g.Keys, e.Key)
	}
}
