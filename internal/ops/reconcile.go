package ops

import (
	"context"
	"errors"
	"fmt"

	"github.com/outbox-dispatcher/dispatcher/internal/reconcile"
)

// ErrNothingToReconcile means that no destination's messages can be looked up.
var ErrNothingToReconcile = errors.New("there is nothing to reconcile")

// ReconcileResult is how the looks at each destination came out.
type ReconcileResult struct {
	Destinations []reconcile.Summary `json:"destinations"`
	// PutInDoubt counts messages by destination, after a restore.
	PutInDoubt map[string]int64 `json:"put_in_doubt,omitempty"`
}

// Inconclusive returns an error for each destination where a look proved nothing, or nil.
func (r ReconcileResult) Inconclusive() (err error) {
	for _, s := range r.Destinations {
		if s.Errors > 0 {
			err = errors.Join(err, fmt.Errorf("%s: %d looks proved nothing: %s", s.Destination, s.Errors, s.LastError))
		}
	}
	return err
}

// Reconcile looks now at every overdue, processing and unknown message, one
// destination after another. It never sends.
func (o *Operator) Reconcile(ctx context.Context, all []*reconcile.Reconciler, progress func(reconcile.Summary)) (result ReconcileResult, _ error) {
	if len(all) == 0 {
		return result, ErrNothingToReconcile
	}
	for _, r := range all {
		summary, err := r.Pass(ctx, progress)
		if err != nil {
			return result, err
		}
		result.Destinations = append(result.Destinations, summary)
	}
	return result, nil
}

// Restore is Reconcile for a database restored from a backup, which has forgotten
// the attempts made since. So it first puts every pending, due message in doubt.
// It does that for all destinations before the first look, which may be slow or fail.
func (o *Operator) Restore(ctx context.Context, all []*reconcile.Reconciler, progress func(reconcile.Summary)) (ReconcileResult, error) {
	doubted := map[string]int64{}
	for _, r := range all {
		n, err := o.doubtAll(ctx, r)
		if err != nil {
			return ReconcileResult{}, fmt.Errorf("%s was not put in doubt, so start no dispatcher and run this again: %w", r.Destination, err)
		}
		doubted[r.Destination] = n
	}
	result, err := o.Reconcile(ctx, all, progress)
	result.PutInDoubt = doubted
	return result, err
}

// doubtAll first notes that a destination sends batches, since the backup may be older than that setting.
func (o *Operator) doubtAll(ctx context.Context, r *reconcile.Reconciler) (int64, error) {
	if err := o.Store.NoteBatching(ctx, r.Destination, r.Settings); err != nil {
		return 0, err
	}
	return o.Store.DoubtAll(ctx, r.Destination)
}
