package ops

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

// troubles joins what the watchdogs have stored with what this process's own has seen.
// Several processes often see the same thing, which is then listed once.
func (o *Operator) troubles(ctx context.Context) (distinct []outbox.Trouble, _ error) {
	all, err := o.Store.Troubles(ctx)
	if o.OwnTroubles != nil {
		all = append(all, o.OwnTroubles()...)
	}
	type identity struct {
		kind              outbox.TroubleKind
		step, destination string
	}
	listed := map[identity]bool{}
	for _, t := range all {
		if id := (identity{t.Kind, t.Step, t.Destination}); !listed[id] {
			listed[id], distinct = true, append(distinct, t)
		}
	}
	return distinct, err
}

// troubleConcerns names only the first few endpoints, since one fault can strike them all.
func (s Status) troubleConcerns() (all []Concern) {
	endpoints := 0
	for _, t := range s.Troubles {
		if t.Kind == outbox.TroubleStuck && s.stalled(t.Destination) && t.Detail == "" {
			continue
		}
		if outbox.IsEndpoint(t.Destination) {
			if endpoints++; endpoints > mostNamed {
				continue
			}
		}
		all = append(all, troubleConcern(t))
	}
	if more := int64(endpoints - mostNamed); more > 0 {
		all = append(all, Concern{
			Kind: KindMoreEndpoints, Destination: outbox.AllEndpoints, Count: more,
			Message: fmt.Sprint("at least ", more, " more are stalled, or meet errors in the database."), Command: command("check", ""),
		})
	}
	return all
}

// stalled reports whether the destination is listed already, as not moving at all.
func (s Status) stalled(name string) bool {
	if outbox.IsEndpoint(name) {
		return s.Endpoints != nil && s.Endpoints.Health == Stalled
	}
	return slices.ContainsFunc(s.Destinations, func(d DestinationStatus) bool { return d.Destination == name && d.Health == Stalled })
}

func troubleConcern(t outbox.Trouble) Concern {
	c := Concern{Kind: KindMismatch, Destination: t.Destination, Key: t.Key, Count: t.Messages, Command: command("check", "")}
	if t.Key != "" && t.Kind != outbox.TroubleFailing {
		c.Command = command("show", t.Key)
	}
	since, detail := stamp(&t.Since), strings.TrimRight(t.Detail, ". ")
	switch {
	case t.Kind == outbox.TroubleStuck:
		c.Kind = KindStalled
		c.Message = fmt.Sprintf("%s has been due since %s, and does not move: %s.", t.Key, since,
			cmp.Or(detail, "no pause, hold, rate or ordering key explains it. Check the dispatcher's log"))
	case t.Kind == outbox.TroubleStray:
		c.Message = "at least " + CountOf(t.Messages, "unfinished message") + " missing from the queue, as after an insert with triggers off. " +
			"A running dispatcher queues such messages, in doubt where they could take effect twice."
	case t.Kind == outbox.TroubleMended && t.Step == outbox.StepQueued:
		c.Message = fmt.Sprintf("%s found missing from the queue since %s, as after an insert with triggers off. "+
			"They may have been sent elsewhere, so they were queued in doubt where they could take effect twice.",
			CountOf(t.Messages, "unfinished message"), since)
	case t.Kind == outbox.TroubleMended:
		c.Message = fmt.Sprintf("%s found at odds with the ledger since %s, as after an edit with triggers off, and mended.",
			CountOf(t.Messages, "queue row"), since)
	default:
		c.Kind = KindDatabaseError
		c.Message = fmt.Sprintf("a dispatcher has failed to %s since %s: %s.", t.Step, since, detail)
		if t.Key != "" {
			c.Message += fmt.Sprintf(" It affects %s, such as %s.", CountOf(t.Messages, "message"), t.Key)
		}
	}
	return c
}
