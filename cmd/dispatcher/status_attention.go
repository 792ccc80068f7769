package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

// fewConcerns is how many endpoints, and how many ordering keys, are named.
const fewConcerns = 5

// concern is something that may need a person, and the command to begin with.
type concern struct {
	Kind        string `json:"kind"`
	Destination string `json:"destination"`
	Count       int64  `json:"count"`
	// Key is the message that blocks others, or one that waits for a fix.
	Key     string `json:"key"`
	Message string `json:"message"`
	Command string `json:"command"`
}

func (c *cli) concerns(ctx context.Context, store *outbox.Store, lanes []laneReport, endpoints *laneReport) ([]concern, error) {
	all := []concern{}
	for _, l := range lanes {
		if l.Type != "endpoint" {
			all = append(all, c.laneConcerns(l)...)
		}
	}

	fixes, err := store.Fixes(ctx)
	if err != nil {
		return nil, err
	}
	for _, f := range fixes {
		n := amountOf(f.Messages, "message")
		if f.Partial {
			n = "at least " + n
		}
		all = append(all, concern{
			"needs_fix", f.Destination, f.Messages, f.Key,
			fmt.Sprintf("%s waiting for a fix (%s): %s", n, f.ErrorCode, f.Reason), c.suggest("show", f.Key),
		})
	}

	blockers, err := store.Blockers(ctx, fewConcerns+1)
	if err != nil {
		return nil, err
	}
	blockers = slices.DeleteFunc(blockers, func(b outbox.Blocker) bool { return !b.Stuck })
	for i, b := range blockers[:min(len(blockers), fewConcerns)] {
		text := fmt.Sprintf("%s blocked behind %s, which is %s (ordering key %s).", amountOf(b.Behind, "message"), b.Key, b.State, b.OrderingKey)
		if i == fewConcerns-1 && len(blockers) > fewConcerns {
			text += " More ordering keys are blocked; the view outbox.blocked has them all."
		}
		all = append(all, concern{"blocked", b.Destination, b.Behind, b.Key, text, c.suggest("show", b.Key)})
	}

	if endpoints != nil && endpoints.Status == "stalled" {
		all = append(all, concern{"stalled", outbox.AllEndpoints, endpoints.Due, "", stalledText, c.suggest("run", "")})
	}
	troubled := troubledEndpoints(lanes)
	for _, l := range troubled[:min(len(troubled), fewConcerns)] {
		all = append(all, c.laneConcerns(l)[0])
	}
	if more := int64(len(troubled) - fewConcerns); more > 0 {
		all = append(all, concern{
			"more_endpoints", outbox.AllEndpoints, more, "", count(more) + " more in trouble.", c.suggest("endpoint list", ""),
		})
	}
	return all, nil
}

// troubledEndpoints returns those that are stopped or have failures, the longest backlog first.
func troubledEndpoints(lanes []laneReport) []laneReport {
	troubled := slices.DeleteFunc(slices.Clone(lanes), func(l laneReport) bool {
		return l.Type != "endpoint" || l.Status == "ok" && l.Failed == 0
	})
	slices.SortStableFunc(troubled, func(a, b laneReport) int {
		return cmp.Or(cmp.Compare(b.Pending, a.Pending), cmp.Compare(b.Failed, a.Failed))
	})
	return troubled
}

const stalledText = "messages are due, yet none is in flight or was settled in the last minute. Check that a dispatcher runs, and its log."

func (c *cli) laneConcerns(l laneReport) (all []concern) {
	add := func(kind string, n int64, text, command string) {
		all = append(all, concern{kind, l.Destination, n, "", text, command})
	}
	list := func(state string) string {
		return c.suggest("list", "", "--state", state, "--destination", l.Destination)
	}
	waiting := amountOf(l.Pending, "message") + " waiting"
	switch l.Status {
	case "paused":
		add(l.Status, l.Pending, fmt.Sprintf("paused since %s, with %s.", stamp(l.PausedAt), waiting), c.suggest("resume", l.Destination))
	case "disabled":
		add(l.Status, l.Pending, joinPresent(": ", "disabled, with "+waiting, l.HoldReason), c.suggest("endpoint test", l.Destination))
	case "held":
		add(l.Status, l.Pending, fmt.Sprintf("held (%s) since %s, with %s: %s. It resumes by itself once that is mended. To probe now:",
			l.HoldCode, stamp(l.HeldSince), waiting, strings.TrimRight(l.HoldReason, ". ")), c.suggest("resume", l.Destination))
	case "stalled":
		add(l.Status, l.Due, stalledText, c.suggest("run", ""))
	case "unserved":
		if l.Type == "" && l.Pending > 0 {
			add(l.Status, l.Pending, "no dispatcher has ever served it, with "+waiting+
				". Start one that has it in its configuration or, if the name is a mistake, cancel them.", list("pending"))
		} else if l.Pending+l.Processing+l.Unknown > 0 {
			add(l.Status, l.Pending, "no running dispatcher serves it, with "+waiting+".", c.suggest("run", ""))
		}
	}
	if l.Unknown > 0 {
		add("unknown", l.Unknown, amountOf(l.Unknown, "unknown message")+", which may or may not have had an effect.", list("unknown"))
	}
	if l.Failed > 0 {
		add("failed", l.Failed, amountOf(l.Failed, "failed message")+".", list("failed"))
	}
	return all
}

func (c *cli) printConcerns(all []concern) {
	if len(all) == 0 {
		say(c.out, "\nNo message needs attention.\n")
		return
	}
	say(c.out, "\nNeeds attention\n")
	for _, n := range all {
		paragraph(c.out, "  ", n.Destination+": "+n.Message)
		say(c.out, "      %s\n", n.Command)
	}
}
