//go:build unix

package main

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/duration"
)

// operator is the person who sees to the invoices that need attention.
type operator struct {
	*world
	invoices map[string]*invoice

	mu sync.Mutex
	// approved is when each key was first given to "dispatcher approve".
	approved map[string]time.Time
}

func newOperator(w *world, all []invoice) *operator {
	o := &operator{world: w, invoices: map[string]*invoice{}, approved: map[string]time.Time{}}
	for n := range all {
		o.invoices[all[n].key()] = &all[n]
	}
	return o
}

// A released daemon cannot read a retry, a void or a refund, and fails it as a bad payload.
const retryFailedSQL = `
	SELECT outbox.retry(m.dedupe_key) FROM outbox.follow_ups f JOIN outbox.messages m ON m.id = f.message_id
	WHERE m.state = 'failed' AND m.error_code = 'invalid_payload'`

// run makes a round every second until the context ends. What a fault keeps from one round is left for the next.
func (o *operator) run(ctx context.Context) {
	for duration.Sleep(ctx, time.Second) {
		o.approve(ctx)
		if retried, err := query[struct{ Changed bool }](ctx, o.db.url(), retryFailedSQL); err == nil {
			o.tally.add(failedByReleased, len(retried))
		}
	}
}

func (o *operator) approve(ctx context.Context) {
	waiting, _ := query[struct{ Key string }](ctx, o.db.url(), `
		SELECT m.dedupe_key FROM outbox.approvals a JOIN outbox.messages m ON m.id = a.message_id
		WHERE m.state = 'pending' AND a.approved_at IS NULL`)
	var keys []string
	o.mu.Lock()
	for _, w := range waiting {
		if o.invoices[invoiceKeyOf(w.Key)].approvable {
			keys = append(keys, w.Key)
			if _, before := o.approved[w.Key]; !before {
				o.approved[w.Key] = time.Now()
			}
		}
	}
	o.mu.Unlock()
	if len(keys) > 0 {
		_ = o.command(ctx, append([]string{"approve", "--reason", "agreed with the customer"}, keys...)...).Run()
	}
}

func (o *operator) approvals() map[string]time.Time {
	o.mu.Lock()
	defer o.mu.Unlock()
	return maps.Clone(o.approved)
}
