package reconcile_test

import (
	"os"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app"
	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/duration"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
	"github.com/outbox-dispatcher/dispatcher/internal/reconcile"
)

func TestMain(m *testing.M) { os.Exit(pgtest.MainWithoutLeaks(m)) }

const day = duration.Day

func newRig(t *testing.T, o fakestripe.Options) *apptest.Rig {
	t.Parallel()
	return apptest.New(t, apptest.Options{Stripe: o})
}

func chargers(r *apptest.Rig) (all []*reconcile.Reconciler) {
	destinations, err := app.Destinations(r.T.Context(), r.Config, r.Store)
	r.Must(err)
	for _, d := range destinations {
		if d.Settings.MovesMoney {
			all = append(all, d.Reconciler)
		}
	}
	return all
}

// seed puts a payment at the fake Stripe.
func seed(r *apptest.Rig, key string, age time.Duration) {
	r.Stripe.Seed(fakestripe.Intent{BillingKey: dedupe.WireKey(key), Customer: "cus_1", Amount: 1999, Created: time.Now().Add(-age)})
}
