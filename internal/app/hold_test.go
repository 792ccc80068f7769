package app_test

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/receiver"
)

// probesMade counts the probes of a destination's present hold.
func probesMade(r *apptest.Rig, destination string) int {
	return apptest.Value[int](r, `SELECT coalesce(max(probes), 0) FROM outbox.lanes WHERE destination = $1 AND held_since IS NOT NULL`, destination)
}

func TestFaultOfTheDestinationFailsNoRowAndEndsByItself(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		destination, code string
		spoil, mend       func(*apptest.Rig)
	}{
		"revoked Resend key": {
			apptest.Email, "invalid_api_key",
			func(r *apptest.Rig) { r.Resend.SetKey(apptest.ResendKey, fakeresend.Revoked) },
			func(r *apptest.Rig) { r.Resend.SetKey(apptest.ResendKey, fakeresend.FullAccess) },
		},
		"quota": {
			apptest.Email, "monthly_quota_exceeded",
			func(r *apptest.Rig) { r.Resend.SetQuotas(0, 5) },
			func(r *apptest.Rig) { r.Resend.SetQuotas(0, 0) },
		},
		"revoked Stripe key": {
			apptest.Billing, "invalid_api_key",
			func(r *apptest.Rig) { r.Stripe.SetAPIKey(apptest.StripeKey, fakestripe.KeyRevoked) },
			func(r *apptest.Rig) { r.Stripe.SetAPIKey(apptest.StripeKey, fakestripe.KeyValid) },
		},
		"Stripe key of the other mode": {
			apptest.Billing, "wrong_mode",
			func(r *apptest.Rig) { r.Stripe.SetCustomer("cus_1", fakestripe.CustomerOtherMode) },
			func(r *apptest.Rig) {
				// The right mode has the customer, and none of the refusals stored in the other.
				r.Stripe.SetCustomer("cus_1", fakestripe.CustomerExists)
				r.Stripe.ExpireKeys()
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			const rows, concurrency = 100, 4
			r := newRig(t)
			r.Settings(c.destination).Concurrency = concurrency
			r.Settings(c.destination).Retry.GiveUpAfter = time.Millisecond
			c.spoil(r)
			r.EnqueueMany("k", c.destination, validPayload[c.destination], rows)
			r.Start()
			r.Until("several probes have failed", func() bool { return probesMade(r, c.destination) >= 4 || r.Count(dedupe.StateFailed) > 0 })

			requests, lane := sendsSeen(r), r.Backlog(c.destination)
			if wasted := requests - r.Count(dedupe.StateSent) - probesMade(r, c.destination); wasted > 2*concurrency {
				t.Errorf("%d requests were wasted besides the probes", wasted)
			}
			if lane.Failed != 0 || lane.HeldSince == nil || lane.NextProbe == nil || lane.HoldCode != c.code || lane.HoldReason == "" {
				t.Fatalf("the status is %+v", lane)
			}

			c.mend(r)
			r.AwaitCount(dedupe.StateSent, rows)
			wantOneEffectEach(r, "k", rows)
			if most := apptest.Value[int](r, `SELECT max(attempts) FROM outbox.messages`); most != 1 || probesMade(r, c.destination) != 0 {
				t.Errorf("a row spent %d attempts, and the hold is at probe %d", most, probesMade(r, c.destination))
			}
		})
	}
}

func TestThrottledMessageWaitsAndSpendsNoAttempt(t *testing.T) {
	forEachOf(t, everyType, func(t *testing.T, r *apptest.Rig, destination string) {
		r.Settings(destination).Retry.GiveUpAfter = time.Millisecond
		sendsMeet(r, answer429, answer429, answer429, mishap{})
		r.Receiver.SetFaults(func(c receiver.Call) (fault receiver.Fault) {
			if c.Attempt <= 3 {
				fault.Status = http.StatusTooManyRequests
			}
			return fault
		})
		r.Enqueue("k", destination, validPayload[destination])
		r.Start()
		if row := r.Await("k", dedupe.StateSent); row.Attempts != 1 || sendsSeen(r) != 4 || effectsOf(r, "k") != 1 {
			t.Errorf("the row is %+v, with %d effects of %d requests", row, effectsOf(r, "k"), sendsSeen(r))
		}
	})
}

func TestRetryAfterOfA429HoldsTheWholeDestination(t *testing.T) {
	r := newRig(t)
	r.Settings(apptest.Email).Concurrency = 1
	fault := answer429
	fault.resend.Header = http.Header{"Retry-After": {"1800"}}
	sendsMeet(r, fault)
	r.EnqueueMany("k", apptest.Email, apptest.EmailPayload, 20)
	r.Drain()
	r.Drain()
	if l := r.Backlog(apptest.Email); sendsSeen(r) != 1 || l.Pending != 20 || l.NextProbe == nil || l.NextProbe.Sub(*l.HeldSince) < 30*time.Minute {
		t.Errorf("after %d requests the status is %+v", sendsSeen(r), l)
	}
}

func TestUnverifiedSenderKeepsBackNoOtherRow(t *testing.T) {
	t.Parallel()
	r := apptest.New(t, apptest.Options{Resend: fakeresend.Options{Domains: []string{"acme.test"}}})
	r.Settings(apptest.Email).Retry.GiveUpAfter = time.Millisecond
	r.EnqueueMany("new/", apptest.Email, strings.Replace(apptest.EmailPayload, "{", `{"from": "hi@new.test", `, 1), 15)
	r.EnqueueMany("k", apptest.Email, apptest.EmailPayload, 50)
	r.Start()
	r.AwaitCount(dedupe.StateSent, 50)
	r.Until("the reason shows", func() bool { return r.Row("new/1").ErrorCode == "domain_not_verified" })
	if l := r.Backlog(apptest.Email); l.HeldSince != nil || l.Pending != 15 {
		t.Errorf("the status is %+v", l)
	}

	r.Resend.VerifyDomain("new.test")
	r.AwaitCount(dedupe.StateSent, 65)
	wantOneEffectEach(r, "new/", 15)
	wantOneEffectEach(r, "k", 50)
}

func TestRunOfServerErrorsPutsFewEmailsInDoubt(t *testing.T) {
	r := newRig(t)
	inDoubt := func() int {
		return apptest.Value[int](r, `SELECT count(*) FROM outbox.messages WHERE doubt_since IS NOT NULL`)
	}
	sendsMeet(r, mishap{resend: fakeresend.Fault{Kind: fakeresend.HTML502}})
	r.EnqueueMany("k", apptest.Email, apptest.EmailPayload, 2000)
	r.Start()
	r.Until("several probes have failed", func() bool { return probesMade(r, apptest.Email) >= 6 || inDoubt() > 200 })
	// Ten failures start the hold, while others are in flight or being recorded.
	if n, most := inDoubt(), 10+2*r.Settings(apptest.Email).Concurrency+probesMade(r, apptest.Email); n > most {
		t.Fatalf("%d emails are in doubt, more than %d", n, most)
	}
	if l := r.Backlog(apptest.Email); l.HoldCode != "server_error" || l.Pending != 2000 {
		t.Errorf("the status is %+v", l)
	}

	r.Exec(`DELETE FROM outbox.messages WHERE substr(dedupe_key, 2)::integer > 200`)
	sendsMeet(r, mishap{})
	r.AwaitCount(dedupe.StateSent, 200)
	wantOneEffectEach(r, "k", 200)
}

func TestHeldTimeDoesNotCountTowardsGivingUp(t *testing.T) {
	r := newRig(t)
	r.Settings(apptest.CRM).Retry.GiveUpAfter = time.Hour
	var mended, failedOnce atomic.Bool
	// The other row is the probe that passes, so the 500 has no excuse.
	r.Receiver.SetFaults(func(c receiver.Call) (fault receiver.Fault) {
		switch {
		case !mended.Load(), c.ID == "k" && r.Receiver.Count("other") == 0:
			fault.Status = http.StatusTooManyRequests
		case c.ID == "k" && !failedOnce.Swap(true):
			fault.Status = http.StatusInternalServerError
		}
		return fault
	})
	r.Enqueue("k", apptest.CRM, "1")
	r.Enqueue("other", apptest.CRM, "1")
	d := r.Start()
	r.Until("the destination is held", func() bool { return probesMade(r, apptest.CRM) > 0 })
	d.Stop()

	r.Exec(`UPDATE outbox.lanes SET held_since = held_since - interval '2 h', stopped_since = stopped_since - interval '2 h'`)
	r.Exec(`UPDATE outbox.queue SET tried_since = tried_since - interval '2 h'`)
	mended.Store(true)
	r.Start()
	if row := r.Await("k", dedupe.StateSent); row.Attempts != 2 || effectsOf(r, "k") != 1 {
		t.Errorf("the row is %+v with %d effects", row, effectsOf(r, "k"))
	}
}
