package main

import (
	"slices"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

// How many keys are named for each reason.
const (
	keysInJSON = 1000
	keysInText = 5
)

type actionReport struct {
	Action  outbox.Action `json:"action"`
	DryRun  bool          `json:"dry_run"`
	Changed int           `json:"changed"`
	// Already counts the messages that were as asked, which is no failure.
	Already int           `json:"already"`
	Refused int           `json:"refused"`
	Reasons []actionGroup `json:"reasons"`
	sample  []string
}

// actionGroup is the messages that were left alone for one reason.
type actionGroup struct {
	Reason  string   `json:"reason"`
	Refused bool     `json:"refused"`
	Count   int      `json:"count"`
	Keys    []string `json:"keys"`
}

func newActionReport(r outbox.Request) *actionReport {
	return &actionReport{Action: r.Action, DryRun: r.DryRun, Reasons: []actionGroup{}}
}

func (r *actionReport) total() int { return r.Changed + r.Already + r.Refused }

func (r *actionReport) add(e outbox.Effect) {
	switch {
	case e.Changed:
		if r.Changed++; len(r.sample) < keysInText {
			r.sample = append(r.sample, e.Key)
		}
		return
	case e.Already:
		r.Already++
	default:
		r.Refused++
	}
	i := slices.IndexFunc(r.Reasons, func(g actionGroup) bool { return g.Reason == e.Refusal && g.Refused != e.Already })
	if i < 0 {
		i, r.Reasons = len(r.Reasons), append(r.Reasons, actionGroup{Reason: e.Refusal, Refused: !e.Already})
	}
	g := &r.Reasons[i]
	if g.Count++; len(g.Keys) < keysInJSON {
		g.Keys = append(g.Keys, e.Key)
	}
}

// printAction reports, and fails if anything was refused.
func (c *cli) printAction(a action, r *actionReport, keys []string, state dedupe.State) error {
	var outcome error
	if r.Refused > 0 {
		outcome = exit{code: 1}
	}
	if c.json {
		if err := printJSON(c.out, r); err != nil {
			return err
		}
		return outcome
	}
	done := a.done
	if r.DryRun {
		done = "Would " + string(a.name)
	}
	switch {
	case len(keys) != 1:
		say(c.out, "%s %s\n", done, amountOf(r.Changed, joinPresent(" ", string(state), "message")))
		if r.DryRun {
			say(c.out, "%s", someKeys(r.sample, r.Changed))
		}
	case r.Changed == 1:
		say(c.out, "%s %s\n", done, plain(keys[0]))
	}
	for _, g := range r.Reasons {
		w, lead := c.out, "No need to"
		if g.Refused {
			w, lead = c.err, "dispatcher: cannot"
		}
		if g.Count == 1 {
			say(w, "%s %s %s: %s\n", lead, a.name, plain(g.Keys[0]), g.Reason)
		} else {
			say(w, "%s %s %d messages: %s\n%s", lead, a.name, g.Count, g.Reason, someKeys(g.Keys, g.Count))
		}
	}
	return outcome
}

// someKeys lists the first few of a number of keys.
func someKeys(keys []string, total int) (lines string) {
	for _, key := range keys[:min(len(keys), keysInText)] {
		lines += "  " + plain(key) + "\n"
	}
	if total > keysInText {
		lines += "  and " + count(total-keysInText) + " more\n"
	}
	return lines
}
