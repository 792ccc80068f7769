package outbox_test

import (
	"strings"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/receiver"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

// act applies an action, and wants it refused with the given words, or done if there are none.
func act(r *apptest.Rig, action outbox.Action, key, refusal string) {
	r.T.Helper()
	for _, dryRun := range []bool{true, false} {
		effects, err := r.Store.Apply(r.T.Context(), outbox.Request{Action: action, Keys: []string{key}, DryRun: dryRun})
		r.Must(err)
		if e := effects[0]; e.Changed != (refusal == "") || !strings.Contains(e.Refusal, refusal) {
			r.T.Errorf("%s %s (dry run: %t) gave %+v, want the refusal %q", action, key, dryRun, e, refusal)
		}
	}
}

func slowRetries(r *apptest.Rig, destination string) {
	retry := &r.Settings(destination).Retry
	retry.Initial, retry.Max = time.Hour, time.Hour
}

func TestRetryReplaysAWebhookButNeverAnEmailOrCharge(t *testing.T) {
	r := newRig(t)
	r.Enqueue("hook", apptest.CRM, "1")
	r.Enqueue("mail", apptest.Email, apptest.EmailPayload)
	r.Enqueue("bill", apptest.Billing, apptest.ChargePayload)
	r.Enqueue("declined", apptest.Billing, strings.Replace(apptest.ChargePayload, "visa", "chargeDeclined", 1))
	r.Enqueue("bad", apptest.Email, `{}`)
	r.Drain()
	r.Exec(`UPDATE outbox.messages SET payload = $1::text::json WHERE dedupe_key = 'bad'`, apptest.EmailPayload)
	for key, refusal := range map[string]string{"hook": "", "bad": "", "mail": "never", "bill": "never", "declined": "new key", "none": "no message"} {
		act(r, outbox.Retry, key, refusal)
	}
	r.Drain()
	if r.Receiver.Count("hook") != 2 || r.Row("hook").Attempts != 2 || len(r.Resend.Emails()) != 2 || len(r.Stripe.Requests("bill")) != 1 {
		t.Errorf("%d webhooks, %d emails, %d charges", r.Receiver.Count("hook"), len(r.Resend.Emails()), len(r.Stripe.Requests("bill")))
	}
}

func TestCancelTakesOnlyWhatCannotHaveHappened(t *testing.T) {
	r := newRig(t)
	slowRetries(r, apptest.CRM)
	slowRetries(r, apptest.Email)
	hang := make(chan struct{})
	r.Resend.SetFaults(func(fakeresend.Call) fakeresend.Fault { return fakeresend.Fault{Kind: fakeresend.Drop} })
	r.Receiver.SetFaults(func(c receiver.Call) receiver.Fault {
		return map[string]receiver.Fault{"answered": {Status: 500}, "unanswered": {Drop: true}, "flying": {Hang: hang}}[c.ID]
	})
	r.Exec(`SELECT outbox.enqueue('later', 'crm', '1', send_after => now() + '1 day')`)
	r.Exec(`SELECT outbox.enqueue(k, 'crm', '1') FROM unnest('{answered,unanswered,flying}'::text[]) k`)
	r.Enqueue("doubt", apptest.Email, apptest.EmailPayload)
	r.Start()
	r.Until("all were tried", func() bool {
		return r.Backlog(apptest.CRM).Retrying == 2 && r.Backlog(apptest.Email).Retrying == 1 && r.Receiver.Stats().InFlight == 1
	})

	act(r, outbox.Retry, "later", "send_after")
	for key, refusal := range map[string]string{"later": "", "answered": "", "unanswered": "may have", "doubt": "may have", "flying": "in flight"} {
		act(r, outbox.Cancel, key, refusal)
	}
	refused(r, "doubt_is_never_no_effect", `UPDATE outbox.messages SET state = 'failed' WHERE dedupe_key = 'doubt'`)
	refused(r, "doubt_is_never_no_effect", `UPDATE outbox.messages SET state = 'cancelled' WHERE dedupe_key = 'doubt'`)
	close(hang)
	r.Await("flying", dedupe.StateSent)

	r.Receiver.SetFaults(nil)
	act(r, outbox.Retry, "answered", "")
	act(r, outbox.Retry, "unanswered", "")
	r.AwaitCount(dedupe.StateSent, 3)
}

func TestOnlyResolveEndsUnknownAndItKeepsTheReason(t *testing.T) {
	r := newRig(t)
	r.Settings(apptest.Email).KeyWindow = 300 * time.Millisecond
	r.Resend.SetFaults(func(c fakeresend.Call) fakeresend.Fault {
		return fakeresend.Fault{Kind: map[fakeresend.Op]fakeresend.Kind{fakeresend.OpSend: fakeresend.Drop}[c.Op]}
	})
	r.EnqueueMany("k", apptest.Email, apptest.EmailPayload, 2)
	d := r.Start()
	r.AwaitCount(dedupe.StateUnknown, 2)
	d.Stop()
	r.Resend.SetFaults(nil)
	act(r, outbox.Retry, "k1", "resolve")
	act(r, outbox.Cancel, "k1", "not pending")

	resolve := func(key string, state dedupe.State) bool {
		effect, err := r.Store.Resolve(t.Context(), outbox.Resolution{Key: key, As: state, Reason: "asked support"})
		r.Must(err)
		return effect.Changed
	}
	if !resolve("k1", dedupe.StateSent) || !resolve("k2", dedupe.StateFailed) || resolve("k1", dedupe.StateFailed) {
		t.Fatal("each should be resolved once")
	}
	if n := apptest.Value[int](r, `SELECT count(*) FROM outbox.journal WHERE detail LIKE '%asked support' AND actor <> ''`); n != 2 {
		t.Errorf("%d reasons were kept", n)
	}
	r.Settings(apptest.Email).KeyWindow = time.Hour
	act(r, outbox.Retry, "k2", "")
	r.Start()
	if r.Await("k2", dedupe.StateSent); r.Resend.Effects("k1") != 0 || r.Resend.Effects("k2") != 1 {
		t.Errorf("the effects are %v", r.Resend.AllEffects())
	}
}
