package main

import (
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/ops"
)

// restoredSite has sent an email and a charge, and then gone back to a backup
// in which those and two more, all of this age, were never attempted.
func restoredSite(t *testing.T, age, keyTTL time.Duration) *site {
	t.Parallel()
	s := newSite(t, apptest.Options{Stripe: fakestripe.Options{KeyTTL: keyTTL}, Resend: fakeresend.Options{KeyTTL: keyTTL}})
	insert := func(suffix string) {
		s.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, created_at)
			VALUES ('charge' || $1, 'billing', $2::text::json, now() - $4::interval), ('email' || $1, 'email', $3::text::json, now() - $4::interval)`,
			suffix, apptest.ChargePayload, apptest.EmailPayload, age)
	}
	insert("-sent")
	s.Drain()
	s.AwaitCount(dedupe.StateSent, 2)
	s.Exec(`DELETE FROM outbox.messages`)
	insert("-sent")
	insert("-unsent")
	return s
}

func (s *site) wantEffects(suffix string, charges, emails int) {
	s.T.Helper()
	if c, e := s.Stripe.Effects("charge"+suffix), s.Resend.Effects("email"+suffix); c != charges || e != emails {
		s.T.Errorf("%s: %d charges and %d emails, want %d and %d", suffix, c, e, charges, emails)
	}
}

func TestRestoreInsideTheWindowRepeatsNothing(t *testing.T) {
	s := restoredSite(t, time.Hour, 24*time.Hour)
	s.ok("reconcile", "--after-restore").expect(0, "billing: 2 put in doubt", "email: 2 put in doubt", "Start the dispatchers")
	s.wantEffects("-unsent", 0, 0)
	s.Start()
	s.AwaitCount(dedupe.StateSent, 4)
	s.wantEffects("-sent", 1, 1)
	s.wantEffects("-unsent", 1, 1)
}

func TestRestoreOutsideTheWindowRepeatsNothing(t *testing.T) {
	s := restoredSite(t, 48*time.Hour, time.Nanosecond)
	r := s.ok("reconcile", "--after-restore", "--json")
	result := decode[ops.ReconcileResult](r)
	if result.PutInDoubt[apptest.Email] != 2 || result.Destinations[0].Sent != 1 || result.Destinations[1].Sent != 1 {
		t.Error(r)
	}
	s.ok("reconcile", "--after-restore")
	s.Start()
	s.Await("charge-unsent", dedupe.StateSent)
	if row := s.Await("email-unsent", dedupe.StateUnknown); row.ErrorCode != "not_found" {
		t.Errorf("%+v", row)
	}
	s.wantEffects("-sent", 1, 1)
	s.wantEffects("-unsent", 1, 0)
}
