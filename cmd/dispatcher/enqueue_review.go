package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/outbox-dispatcher/dispatcher/internal/config"
	"github.com/outbox-dispatcher/dispatcher/internal/ops"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/catalog"
)

// faultsInText is how many bad payloads are named.
const faultsInText = 20

// review gathers what a person should hear about the drafts of one enqueue, beyond their count.
type review struct {
	// settings holds each destination whose type is known.
	settings map[string]senders.Config
	// others are the drafts' destinations that are not in settings.
	others map[string]bool

	faults    int
	badDrafts []outbox.DraftError
	clashes   map[clashKind]*clashGroup
}

// clashKind says what has a key, and what to do about that.
type clashKind struct{ holder, advice string }

type clashGroup struct {
	count int
	keys  []string
}

// newReview takes a destination's type from the configuration, or else from the
// database, since a producer seldom has the daemon's file.
func newReview(ctx context.Context, cfg *config.Config, store *outbox.Store) (*review, error) {
	r := &review{settings: map[string]senders.Config{}, others: map[string]bool{}, clashes: map[clashKind]*clashGroup{}}
	served, err := store.DestinationTypes(ctx)
	for _, d := range served {
		if t, known := catalog.Find(d.Type); known {
			r.settings[d.Destination] = t.NewConfig()
		}
	}
	for _, d := range cfg.Destinations {
		r.settings[d.Name] = d.Sender
	}
	return r, err
}

func (r *review) check(d outbox.Draft) {
	settings, known := r.settings[d.Destination]
	if !known {
		r.others[d.Destination] = true
	}
	checker, ok := settings.(senders.PayloadChecker)
	if !ok {
		return
	}
	if err := checker.CheckPayload(d.Key, []byte(d.Payload)); err != nil {
		if r.faults++; r.faults <= faultsInText {
			r.badDrafts = append(r.badDrafts, outbox.DraftError{Line: d.Line, Rule: fmt.Sprintf("%s cannot send this payload: %v", d.Destination, err)})
		}
	}
}

func (r *review) noteClash(c outbox.Clash) {
	kind := clashKind{"a " + string(c.State) + " message", "A key stays taken unless its message is replaced"}
	if c.Elsewhere {
		kind = clashKind{"a message for another destination", "A key is unique across destinations"}
	}
	if r.clashes[kind] == nil {
		r.clashes[kind] = new(clashGroup)
	}
	g := r.clashes[kind]
	if g.count++; g.count <= keysInText {
		g.keys = append(g.keys, fmt.Sprintf("%s (%s, for %s)", c.Key, c.State, c.Destination))
	}
}

func (r *review) printFaults(w io.Writer, lead string) {
	for _, bad := range r.badDrafts {
		if bad.Line == 0 {
			say(w, "%s: %s\n", lead, plain(bad.Rule))
		} else {
			say(w, "%s: %s\n", lead, plain(bad.Error()))
		}
	}
	if r.faults > faultsInText {
		say(w, "%s: and %d more\n", lead, r.faults-faultsInText)
	}
}

func (c *cli) printReview(ctx context.Context, store *outbox.Store, r *review) {
	for _, kind := range slices.SortedFunc(maps.Keys(r.clashes), func(a, b clashKind) int { return strings.Compare(a.holder, b.holder) }) {
		g := r.clashes[kind]
		say(c.err, "Warning: %s had a key that belongs to %s. %s, so that adds nothing. \"dispatcher show KEY\" says what to do.\n%s",
			ops.CountOf(g.count, "message"), kind.holder, kind.advice, someKeys(g.keys, g.count))
	}
	// The messages are committed, so failing to print this note must not fail the command.
	unheard, _ := store.Unheard(ctx, slices.Collect(maps.Keys(r.others)))
	for _, name := range unheard[:min(len(unheard), keysInText)] {
		say(c.err, "Note: no dispatcher has served %q yet. Its messages wait until one does.\n", plain(name))
	}
}
