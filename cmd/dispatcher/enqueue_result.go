package main

import (
	"fmt"
	"strings"

	"github.com/outbox-dispatcher/dispatcher/internal/ops"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

type enqueueResult struct {
	DryRun bool  `json:"dry_run"`
	New    int64 `json:"new"`
	// Existing counts every key that was taken, and so includes Replaced and Differs.
	Existing    int64               `json:"existing"`
	Replaced    int64               `json:"replaced"`
	Differs     int                 `json:"differs"`
	Differences []outbox.Difference `json:"differences"`
}

func parseOnConflict(text string) (outbox.OnConflict, error) {
	switch choice := outbox.OnConflict(strings.ToLower(strings.TrimSpace(text))); choice {
	case outbox.ConflictIgnore, outbox.ConflictError, outbox.ConflictReplace:
		return choice, nil
	}
	return "", wrongCall("--on-conflict is %q; give ignore, error or replace", text)
}

// printEnqueued returns an error if the keys that differ stopped the load.
func (c *cli) printEnqueued(o outbox.EnqueueOptions, sum outbox.Enqueued, read int64) (stopped error) {
	r := enqueueResult{o.DryRun, sum.New, read - sum.New, sum.Replaced, len(sum.Differences), append([]outbox.Difference{}, sum.Differences...)}
	c.printDifferences(sum.Differences)
	if o.Stops(sum) {
		r.New, stopped = 0, fmt.Errorf("%s taken by other content, so nothing was loaded", ops.CountOf(r.Differs, "key"))
	}
	if c.json {
		if err := printJSON(c.out, r); err != nil {
			return err
		}
	}
	if c.json || stopped != nil {
		return stopped
	}
	done, replaced, rest := "Enqueued", " and replaced ", ""
	if r.DryRun {
		done, replaced = "Would enqueue", " and replace "
	}
	if o.OnConflict == outbox.ConflictReplace {
		rest = fmt.Sprint(replaced, r.Replaced)
	}
	if kept := r.Existing - r.Replaced; kept > 0 {
		rest += "; " + ops.CountOf(kept, "key") + " existed already"
	}
	if r.Differs > 0 {
		rest += fmt.Sprintf(", %d with other content", r.Differs)
	}
	say(c.out, "%s %s%s\n", done, ops.CountOf(r.New, "new message"), rest)
	return nil
}

// printDifferences groups the keys by what keeps them from being replaced.
func (c *cli) printDifferences(all []outbox.Difference) {
	var obstacles []string
	keys := map[string][]string{}
	for _, d := range all {
		if keys[d.Obstacle] == nil {
			obstacles = append(obstacles, d.Obstacle)
		}
		keys[d.Obstacle] = append(keys[d.Obstacle], d.Key+": "+d.Changes)
	}
	for _, obstacle := range obstacles {
		advice, n := "--on-conflict replace corrects such a message", len(keys[obstacle])
		if obstacle != "" {
			advice = "Such a message cannot be replaced: " + obstacle
		}
		say(c.err, "Warning: left out %s whose key has other content. %s.\n%s", ops.CountOf(n, "message"), advice, someKeys(keys[obstacle], n))
		if n > keysInText && !c.json {
			say(c.err, "  (--json names them all)\n")
		}
	}
}
