package app_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

// mishap is one way for a send to go wrong, in each provider's terms.
type mishap struct {
	stripe fakestripe.Fault
	resend fakeresend.Fault
}

var (
	requestLost = mishap{fakestripe.Fault{Kind: fakestripe.DropBefore}, fakeresend.Fault{Kind: fakeresend.Drop}}
	replyLost   = mishap{fakestripe.Fault{Kind: fakestripe.DropAfter}, fakeresend.Fault{Kind: fakeresend.AcceptThenDrop}}
	answer400   = mishap{
		fakestripe.Fault{Kind: fakestripe.Custom, Status: 400, Body: `{"error": {"type": "invalid_request_error", "message": "No."}}`},
		fakeresend.Fault{Kind: fakeresend.Refuse, Status: 400, Name: "validation_error", Message: "No."},
	}
	answer401 = mishap{
		fakestripe.Fault{Kind: fakestripe.Unauthorized},
		fakeresend.Fault{Kind: fakeresend.Refuse, Status: 401, Name: "invalid_api_key"},
	}
	answer429 = mishap{
		fakestripe.Fault{Kind: fakestripe.RateLimit},
		fakeresend.Fault{Kind: fakeresend.Refuse, Status: 429, Name: "rate_limit_exceeded"},
	}

	validPayload = map[string]string{
		apptest.Billing: apptest.ChargePayload, apptest.Email: apptest.EmailPayload, apptest.CRM: apptest.WebhookPayload,
	}
	neverTwice = []string{apptest.Billing, apptest.Email}
	everyType  = []string{apptest.Billing, apptest.Email, apptest.CRM}
)

// onSend decides the fate of the nth email or charge request under a key. Reads work.
func onSend(r *apptest.Rig, fate func(key string, n int) mishap) {
	r.Stripe.SetFaults(func(c fakestripe.Call) fakestripe.Fault {
		if c.Op != fakestripe.OpCreate {
			return fakestripe.Fault{}
		}
		return fate(c.Key, c.N).stripe
	})
	r.Resend.SetFaults(func(c fakeresend.Call) fakeresend.Fault {
		if c.Op != fakeresend.OpSend {
			return fakeresend.Fault{}
		}
		return fate(c.Key, c.N).resend
	})
}

// sendsMeet gives each key's sends these fates in turn. The last one repeats.
func sendsMeet(r *apptest.Rig, fates ...mishap) {
	onSend(r, func(_ string, n int) mishap { return fates[min(n, len(fates))-1] })
}

func effectsOf(r *apptest.Rig, key string) int {
	return r.Stripe.Effects(key) + r.Resend.Effects(key) + r.Receiver.Count(key)
}

// sendsSeen counts the requests that tried to deliver something.
func sendsSeen(r *apptest.Rig) int {
	return r.Stripe.Count(fakestripe.OpCreate) + r.Resend.Calls(fakeresend.OpSend) + r.Receiver.Stats().Requests
}

// wantOneEffectEach checks the keys that EnqueueMany made.
func wantOneEffectEach(r *apptest.Rig, prefix string, n int) {
	r.T.Helper()
	for i := 1; i <= n; i++ {
		if key := fmt.Sprint(prefix, i); effectsOf(r, key) != 1 {
			r.T.Fatalf("%s had %d effects", key, effectsOf(r, key))
		}
	}
}

func forEachOf(t *testing.T, destinations []string, test func(t *testing.T, r *apptest.Rig, destination string)) {
	t.Parallel()
	for _, destination := range destinations {
		t.Run(destination, func(t *testing.T) { test(t, newRig(t), destination) })
	}
}

func TestLaterRefusalsDoNotClearDoubt(t *testing.T) {
	forEachOf(t, neverTwice, func(t *testing.T, r *apptest.Rig, destination string) {
		sendsMeet(r, replyLost, answer429, answer401, answer400)
		r.Enqueue("k", destination, validPayload[destination])
		d := r.Start()
		r.Until("each refusal was recorded", func() bool { return sendsSeen(r) >= 6 || r.Row("k").State.Finished() })
		d.Stop()
		if row := r.Row("k"); row.State != dedupe.StatePending || apptest.Value[bool](r, `SELECT outbox.cancel('k')`) {
			t.Fatalf("the row should be pending and beyond cancelling, but was %+v", row)
		}

		sendsMeet(r, mishap{})
		r.Start()
		if row := r.Await("k", dedupe.StateSent); effectsOf(r, "k") != 1 || row.ProviderID == "" {
			t.Errorf("the row is %+v with %d effects", row, effectsOf(r, "k"))
		}
	})
}

// oneOfTwoArrives puts two rows in doubt, of which only "arrived" has its effect,
// and refuses their retries.
func oneOfTwoArrives(r *apptest.Rig, destination string) {
	onSend(r, func(key string, n int) mishap {
		switch {
		case n > 1:
			return answer400
		case key == "arrived":
			return replyLost
		}
		return requestLost
	})
	r.Enqueue("arrived", destination, validPayload[destination])
	r.Enqueue("lost", destination, validPayload[destination])
}

func wantFoundAndUnknown(r *apptest.Rig) (unknown apptest.Row) {
	r.T.Helper()
	r.Await("arrived", dedupe.StateSent)
	unknown = r.Await("lost", dedupe.StateUnknown)
	if arrived, lost := effectsOf(r, "arrived"), effectsOf(r, "lost"); arrived != 1 || lost != 0 || unknown.ErrorCode == "" {
		r.T.Errorf("%d and %d effects, and the unknown row is %+v", arrived, lost, unknown)
	}
	return unknown
}

func TestDoubtPastSendBeforeGetsALookAndIsNotCancelled(t *testing.T) {
	forEachOf(t, neverTwice, func(t *testing.T, r *apptest.Rig, destination string) {
		oneOfTwoArrives(r, destination)
		attemptOnce(r, destination)
		r.Exec(`UPDATE outbox.messages SET send_before = now()`)
		if expired, err := r.Store.Expire(t.Context()); expired != 0 || err != nil {
			t.Fatalf("%d rows in doubt expired: %v", expired, err)
		}
		r.Exec(`SELECT outbox.retry(dedupe_key) FROM outbox.messages`)
		r.Start()
		if wantFoundAndUnknown(r); sendsSeen(r) != 2 {
			t.Errorf("%d requests started after send_before", sendsSeen(r)-2)
		}
	})
}

func TestDoubtPastGiveUpAfterGetsALookAndIsNotFailed(t *testing.T) {
	forEachOf(t, neverTwice, func(t *testing.T, r *apptest.Rig, destination string) {
		r.Settings(destination).Retry.GiveUpAfter = 300 * time.Millisecond
		oneOfTwoArrives(r, destination)
		r.Start()
		if row := wantFoundAndUnknown(r); row.ErrorCode != "gave_up" {
			t.Errorf("the row is %+v", row)
		}
	})
}

func TestDoubtBecomesUnknownWhilePausedAndIsAdoptedAfterwards(t *testing.T) {
	forEachOf(t, neverTwice, func(t *testing.T, r *apptest.Rig, destination string) {
		r.Settings(destination).Retry.GiveUpAfter = 24 * time.Hour
		oneOfTwoArrives(r, destination)
		attemptOnce(r, destination)
		_, err := r.Store.Pause(t.Context(), destination)
		r.Must(err)
		r.Enqueue("untried", destination, validPayload[destination])
		dayPasses(r)
		r.Start()
		r.Await("lost", dedupe.StateUnknown)
		row := r.Await("arrived", dedupe.StateUnknown)
		reads := r.Stripe.Count(fakestripe.OpList) + r.Resend.Calls(fakeresend.OpList)
		if row.ErrorCode != "not_checked" || reads != 0 || r.Row("untried").State != dedupe.StatePending {
			t.Fatalf("after %d reads the rows are %+v and %+v", reads, row, r.Row("untried"))
		}

		sendsMeet(r, mishap{})
		_, err = r.Store.Resume(t.Context(), destination)
		r.Must(err)
		r.Await("untried", dedupe.StateSent)
		if wantFoundAndUnknown(r); sendsSeen(r) != 3 {
			t.Errorf("%d requests for three rows", sendsSeen(r))
		}
	})
}

func TestRowsInDoubtGoAheadOfAnUrgentBacklog(t *testing.T) {
	forEachOf(t, neverTwice, func(t *testing.T, r *apptest.Rig, destination string) {
		r.Settings(destination).Concurrency = 1
		sendsMeet(r, replyLost)
		r.Exec(`SELECT outbox.enqueue('doubt', $1, $2::text, priority => 3)`, destination, validPayload[destination])
		attemptOnce(r, destination)
		r.Exec(`SELECT outbox.enqueue('k' || i, $1, $2::text, priority => 1) FROM generate_series(1, 20) i`, destination, validPayload[destination])
		r.Exec(`SELECT outbox.retry('doubt')`)

		var (
			mu    sync.Mutex
			order []string
		)
		onSend(r, func(key string, _ int) mishap {
			mu.Lock()
			defer mu.Unlock()
			order = append(order, key)
			return mishap{}
		})
		r.Drain()
		mu.Lock()
		defer mu.Unlock()
		if slices.Index(order, "doubt") != 0 || len(order) != 21 || effectsOf(r, "doubt") != 1 {
			t.Errorf("%d effects, in the order %v", effectsOf(r, "doubt"), order)
		}
	})
}

func TestKeyUsedWithAnotherBodyGetsALookAndIsNotSentAgain(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		destination, old, edit string
		state                  dedupe.State
		code                   string
	}{
		"same charge":     {apptest.Billing, `{`, `{"description": "March", `, dedupe.StateSent, ""},
		"other amount":    {apptest.Billing, "1999", "2999", dedupe.StateUnknown, "amount_mismatch"},
		"other customer":  {apptest.Billing, "cus_1", "cus_2", dedupe.StateUnknown, "key_reused"},
		"same email":      {apptest.Email, "Hello", "Hello again", dedupe.StateSent, ""},
		"other recipient": {apptest.Email, "ana@", "bo@", dedupe.StateUnknown, "key_reused"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.Enqueue("k", c.destination, validPayload[c.destination])
			r.Drain()
			r.Exec(`DELETE FROM outbox.messages`)
			r.Enqueue("k", c.destination, strings.Replace(validPayload[c.destination], c.old, c.edit, 1))
			r.Start()
			if row := r.Await("k", c.state); row.ErrorCode != c.code || effectsOf(r, "k") != 1 || sendsSeen(r) != 2 {
				t.Errorf("the row is %+v, with %d effects of %d requests", row, effectsOf(r, "k"), sendsSeen(r))
			}
		})
	}
}

func TestPaidChargeDoesNotFailWhenLaterReadsDo(t *testing.T) {
	r := newRig(t)
	r.Settings(apptest.Billing).Retry.GiveUpAfter = 24 * time.Hour
	firstCreate(r, fakestripe.Truncate)
	r.Enqueue("k", apptest.Billing, apptest.ChargePayload)
	attemptOnce(r, apptest.Billing)
	dayPasses(r)
	r.Stripe.SetFaults(func(fakestripe.Call) fakestripe.Fault { return fakestripe.Fault{Kind: fakestripe.Error500} })
	r.Start()
	r.Await("k", dedupe.StateUnknown)
	r.Stripe.SetFaults(nil)
	if r.Await("k", dedupe.StateSent); effectsOf(r, "k") != 1 || sendsSeen(r) != 1 {
		t.Errorf("%d effects of %d requests", effectsOf(r, "k"), sendsSeen(r))
	}
}
