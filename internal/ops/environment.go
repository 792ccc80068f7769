package ops

import (
	"context"
	"errors"
	"fmt"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

// ErrNoOwnEnvironment means that the configuration does not set a copy apart from its original.
var ErrNoOwnEnvironment = errors.New("a copy needs an environment of its own")

// MarkResult is what marking a copy did, or would do.
type MarkResult struct {
	Environment string `json:"environment"`
	From        string `json:"from"`
	DryRun      bool   `json:"dry_run"`
	// AlreadyMarked means that an earlier run finished, and nothing was changed.
	AlreadyMarked bool `json:"already_marked"`
	// Unstamped means that the outbox had no stamp to confirm From.
	Unstamped bool `json:"unstamped"`
	outbox.Marking
}

// MarkCopy gives a copy of the origin's outbox to this process's environment.
func (o *Operator) MarkCopy(ctx context.Context, origin string, dryRun bool) (MarkResult, error) {
	result := MarkResult{Environment: o.Store.Environment(), From: origin, DryRun: dryRun}
	switch result.Environment {
	case "":
		return result, fmt.Errorf("%w, and this configuration has none; set environment, or DISPATCHER_ENVIRONMENT, to a name such as staging", ErrNoOwnEnvironment)
	case origin:
		return result, fmt.Errorf("%w, and this configuration has %q; use the copy's own configuration", ErrNoOwnEnvironment, origin)
	}
	stamp, err := o.Store.ReadStamp(ctx)
	if err != nil {
		return result, err
	}
	result.AlreadyMarked, result.Unstamped = stamp.Name == result.Environment && !stamp.Marking, stamp.Name == ""
	if result.Marking, err = o.Store.PlanMarking(ctx, origin); err != nil || dryRun {
		return result, err
	}
	return result, o.Store.MarkCopy(ctx, origin)
}

// checkEnvironment returns no check where neither the process nor the outbox has an environment.
func (o *Operator) checkEnvironment(ctx context.Context) []Check {
	const name = "environment"
	mine := o.Store.Environment()
	stamp, err := o.Store.ReadStamp(ctx)
	if err == nil {
		err = stamp.Conflict(mine)
	}
	switch {
	case err != nil:
		return []Check{{name, Failed, err.Error()}}
	case stamp.Name != "":
		return []Check{{name, Passed, stamp.String()}}
	case mine != "":
		return []Check{{name, Passed, fmt.Sprintf("the outbox has no stamp; dispatcher run will stamp it %q, and processes without that environment will then stop sending", mine)}}
	}
	return nil
}

// environmentConcerns says why this process's configuration would send nothing. Someone who
// looks with a database URL alone has no such configuration, and is told only of a marking.
func (o *Operator) environmentConcerns(stamp outbox.Stamp) []Concern {
	mine := o.Store.Environment()
	conflict := stamp.Conflict(mine)
	onlyLooking := mine == "" && len(o.Configured) == 0 && o.OwnTroubles == nil && !o.StandsBy
	if conflict == nil || onlyLooking && !stamp.Marking {
		return nil
	}
	next := command("check", "")
	if stamp.Marking {
		next = command("mark-copy", "", "--from", stamp.CopiedFrom)
	}
	return []Concern{{Kind: KindEnvironment, Count: 1, Message: conflict.Error(), Command: next}}
}
