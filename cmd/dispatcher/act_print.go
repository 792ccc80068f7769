package main

import "github.com/outbox-dispatcher/dispatcher/internal/ops"

// keysInText is how many keys are printed for each reason.
const keysInText = 5

func (p *progress) showAction(r ops.ActionResult) {
	if r.Total() == 0 {
		p.show("%s: %d found", r.Action, r.Found)
	} else {
		p.show("%s: %d looked at, %d refused", r.Action, r.Total(), r.Refused)
	}
}

// printAction prints a result, and returns exit code 1 if anything was refused.
func (c *cli) printAction(done string, r ops.ActionResult, keys []string) error {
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
	if r.DryRun {
		done = "Would " + string(r.Action)
	}
	switch {
	case len(keys) != 1:
		say(c.out, "%s %s\n", done, ops.CountOf(r.Changed, ops.JoinPresent(" ", string(r.State), "message")))
		if r.DryRun {
			say(c.out, "%s", someKeys(r.ChangedKeys, r.Changed))
		}
	case r.Changed == 1:
		say(c.out, "%s %s\n", done, plain(keys[0]))
	}
	c.printTotals(r.Totals)
	for _, g := range r.Reasons {
		w, lead := c.out, "No need to"
		if g.Refused {
			w, lead = c.err, "dispatcher: cannot"
		}
		if g.Count == 1 {
			say(w, "%s %s %s: %s\n", lead, r.Action, plain(g.Keys[0]), g.Reason)
		} else {
			say(w, "%s %s %d messages: %s\n%s", lead, r.Action, g.Count, g.Reason, someKeys(g.Keys, g.Count))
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
