package reconcile_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/reconcile"
)

func overdueAndPaid(r *apptest.Rig, n int) {
	r.EnqueueMany("k", apptest.Billing, apptest.ChargePayload, n)
	r.Exec(`UPDATE outbox.messages SET created_at = now() - interval '2 days'`)
	for i := range n {
		seed(r, fmt.Sprint("k", i+1), day)
	}
}

func startPass(r *apptest.Rig) (wait func() reconcile.Summary) {
	reconciler, ended := chargers(r)[0], make(chan error, 1)
	var sum reconcile.Summary
	go func() {
		var err error
		sum, err = reconciler.Pass(r.T.Context(), func(reconcile.Summary) {})
		ended <- err
	}()
	return func() reconcile.Summary {
		r.Must(<-ended)
		return sum
	}
}

func TestSlowLookDelaysNoOther(t *testing.T) {
	r := newRig(t, fakestripe.Options{})
	r.Settings(apptest.Billing).Concurrency = 4
	overdueAndPaid(r, 30)
	release := make(chan struct{})
	r.Stripe.SetFaults(func(c fakestripe.Call) fakestripe.Fault {
		if c.N == 1 {
			select {
			case <-release:
			case <-t.Context().Done():
			}
		}
		return fakestripe.Fault{}
	})
	wait := startPass(r)
	r.AwaitCount(dedupe.StateSent, 29)
	close(release)
	if sum := wait(); sum.Looked != 30 || sum.Sent != 30 {
		t.Errorf("%+v", sum)
	}
}

func TestPassKeepsItsLeaseWhileThrottled(t *testing.T) {
	r := newRig(t, fakestripe.Options{})
	s := r.Settings(apptest.Billing)
	s.Timeout, r.Config.LeaseMargin = 2*time.Second, time.Second
	s.Retry.Initial, s.Retry.Max = time.Minute, time.Minute
	overdueAndPaid(r, 1)
	r.Stripe.SetFaults(func(fakestripe.Call) fakestripe.Fault { return fakestripe.Fault{Kind: fakestripe.RateLimit} })
	startPass(r)
	r.Until("the look is throttled", func() bool { return r.Stripe.Count(fakestripe.OpList) > 0 })
	end := apptest.Value[time.Time](r, `SELECT due_at FROM outbox.queue`)
	r.Until("the lease is renewed", func() bool {
		return apptest.Value[bool](r, `SELECT lease_id IS NOT NULL AND due_at > $1 FROM outbox.queue`, end)
	})
}

func TestPassKeepsOverdueChargesInOrder(t *testing.T) {
	r := newRig(t, fakestripe.Options{})
	r.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, ordering_key, created_at)
		SELECT 'k' || i, 'billing', replace($1, 'pm_card_visa', 'pm_processing')::json, 'o', now() - interval '2 days'
		FROM generate_series(1, 3) i`, apptest.ChargePayload)
	r.Config.ReconcileInterval = time.Hour
	for range 2 {
		startPass(r)()
		r.Drain()
	}
	if effects := r.Stripe.AllEffects(); len(effects) != 1 || effects["k1"] != 1 {
		t.Errorf("while the first is processing, the effects are %v", effects)
	}
}

func TestPassSkipsARowThatAnApplicationHasLocked(t *testing.T) {
	r := newRig(t, fakestripe.Options{})
	r.Settings(apptest.Billing).Concurrency = 1
	overdueAndPaid(r, 3)
	tx := r.LockWith(`SELECT FROM outbox.messages WHERE dedupe_key = 'k1' FOR UPDATE`)
	if sum := startPass(r)(); sum.Locked != 1 || sum.Sent != 2 {
		t.Errorf("while it is locked: %+v", sum)
	}
	r.Must(tx.Rollback(t.Context()))
	if sum := startPass(r)(); sum.Locked != 0 || sum.Sent != 1 {
		t.Errorf("afterwards: %+v", sum)
	}
}

func TestPassRepeatsAThrottledLookThreeTimesAndNoOtherFailedOne(t *testing.T) {
	for name, c := range map[string]struct {
		fault                 fakestripe.Fault
		times                 int
		backoff               time.Duration
		wantLists, wantErrors int
	}{
		"a 429 that passes":      {fakestripe.Fault{Kind: fakestripe.RateLimit}, 2, time.Millisecond, 3, 0},
		"a 429 that lasts":       {fakestripe.Fault{Kind: fakestripe.RateLimit}, 100, time.Millisecond, 4, 1},
		"a 429 with a long wait": {fakestripe.Fault{Kind: fakestripe.RateLimit}, 100, time.Hour, 1, 1},
		"a 500":                  {fakestripe.Fault{Kind: fakestripe.Error500}, 100, time.Millisecond, 1, 1},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, fakestripe.Options{})
			s := r.Settings(apptest.Billing)
			s.Retry.Initial, s.Retry.Max = c.backoff, c.backoff
			overdueAndPaid(r, 1)
			r.Stripe.SetFaults(func(call fakestripe.Call) fakestripe.Fault {
				if call.N <= c.times {
					return c.fault
				}
				return fakestripe.Fault{}
			})
			sum := startPass(r)()
			if lists := r.Stripe.Count(fakestripe.OpList); lists != c.wantLists || sum.Errors != c.wantErrors || sum.Looked != 1 {
				t.Errorf("%d lists, and %+v", lists, sum)
			}
		})
	}
}
