package ops_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/ops"
)

func TestAnEmptySelectionActsOnNothing(t *testing.T) {
	r := newRig(t)
	r.EnqueueMany("k", apptest.CRM, "1", 3)
	cancel := ops.Bulk{Action: ops.Cancel}
	if _, err := operator(r).ApplyToMatches(t.Context(), cancel, ops.Filter{}); !errors.Is(err, ops.ErrEmptyFilter) {
		t.Errorf("an empty filter gave %v", err)
	}
	_, err := operator(r).ApplyToKeys(t.Context(), cancel, ops.Keys{FromFile: true})
	r.Must(err)
	if n := r.Count(dedupe.StatePending); n != 3 {
		t.Errorf("%d of 3 messages are still pending", n)
	}
}

func TestAnInterruptedActionSaysExactlyWhatItCommitted(t *testing.T) {
	r := newRig(t)
	r.EnqueueMany("k", apptest.CRM, "1", 2*ops.ActionBatch)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	bulk := ops.Bulk{Action: ops.Cancel, Progress: func(sofar ops.ActionResult) {
		if sofar.Changed > 0 {
			interrupt()
		}
	}}
	result, err := operator(r).ApplyToMatches(ctx, bulk, ops.Filter{Age: time.Hour})
	if cancelled := r.Count(dedupe.StateCancelled); !errors.Is(err, context.Canceled) || result.Changed != cancelled || cancelled != ops.ActionBatch {
		t.Errorf("it said %d and %v, and %d are cancelled", result.Changed, err, cancelled)
	}
	if r.Row("k1").State != dedupe.StateCancelled {
		t.Error("it did not begin with the oldest")
	}
}
