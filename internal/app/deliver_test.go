package app_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/receiver"
	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
)

func TestMain(m *testing.M) { os.Exit(pgtest.MainWithoutLeaks(m)) }

func newRig(t *testing.T) *apptest.Rig {
	t.Helper()
	t.Parallel()
	return apptest.New(t, apptest.Options{})
}

// newRigAlone is for a test with many rows or large payloads. Under the race detector, such a
// test and those that run beside it starve each other until their timeouts pass.
func newRigAlone(t *testing.T) *apptest.Rig {
	t.Helper()
	return apptest.New(t, apptest.Options{})
}

func TestEachRowHasOneEffectAndARerunHasNone(t *testing.T) {
	r := newRig(t)
	for range 2 {
		r.Enqueue("mail/1", apptest.Email, apptest.EmailPayload)
		r.Enqueue("hook/1", apptest.CRM, apptest.WebhookPayload)
		r.Enqueue("bill/1", apptest.Billing, apptest.ChargePayload)
		r.Drain()
	}
	for _, key := range []string{"mail/1", "hook/1", "bill/1"} {
		row := r.Row(key)
		if row.State != dedupe.StateSent || row.SentAt == nil || row.FinishedAt == nil || row.Attempts != 1 || row.ErrorCode != "" {
			t.Errorf("%s is %+v", key, row)
		}
		if (row.ProviderID == "") != (key == "hook/1") {
			t.Errorf("%s has the provider id %q", key, row.ProviderID)
		}
	}
	if mail, hook, bill := len(r.Resend.Requests("mail/1")), r.Receiver.Stats().Requests, len(r.Stripe.Requests("bill/1")); mail != 1 || hook != 1 || bill != 1 {
		t.Errorf("requests: %d emails, %d webhooks, %d charges", mail, hook, bill)
	}
	if n := apptest.Value[int](r, `SELECT count(*) FROM outbox.attempts WHERE outcome = 'sent' AND attempt = 1`); n != 3 {
		t.Errorf("outbox.attempts has %d successes", n)
	}
}

func TestProcessesShareATableWithoutRepeats(t *testing.T) {
	r := newRig(t)
	for range 3 {
		r.Start()
	}
	r.EnqueueMany("hook/", apptest.CRM, apptest.WebhookPayload, 3000)
	r.EnqueueMany("bill/", apptest.Billing, apptest.ChargePayload, 200)
	r.EnqueueMany("mail/", apptest.Email, apptest.EmailPayload, 200)
	r.AwaitCount(dedupe.StateSent, 3400)
	if s := r.Receiver.Stats(); s.Requests != 3000 || s.Distinct != 3000 {
		t.Errorf("the receiver saw %+v", s)
	}
	if bills, mails := r.Stripe.Count(fakestripe.OpCreate), r.Resend.Calls(fakeresend.OpSend); bills != 200 || mails != 200 {
		t.Errorf("%d charge requests and %d email requests", bills, mails)
	}
}

func TestBadPayloadFailsAloneWithItsFieldNamed(t *testing.T) {
	r := newRig(t)
	r.Enqueue("dollars", apptest.Billing, strings.Replace(apptest.ChargePayload, "1999", "150.00", 1))
	r.Enqueue("nobody", apptest.Email, `{"subject": "Hi", "text": "Hello"}`)
	r.Enqueue("good", apptest.Billing, apptest.ChargePayload)
	r.Drain()
	for key, field := range map[string]string{"dollars": "amount", "nobody": "to"} {
		if row := r.Row(key); row.State != dedupe.StateFailed || row.ErrorCode != "invalid_payload" || !strings.Contains(row.LastError, field) {
			t.Errorf("%s is %+v", key, row)
		}
	}
	if r.Row("good").State != dedupe.StateSent || r.Stripe.Count(fakestripe.OpCreate) != 1 || r.Resend.Calls(fakeresend.OpSend) != 0 {
		t.Error("only the good row should have been sent")
	}
}

func TestNoRequestStartsOutsideSendAfterAndSendBefore(t *testing.T) {
	r := newRig(t)
	r.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, send_after, send_before) VALUES
		('soon', 'crm', '1', now() + '500 ms', NULL), ('tomorrow', 'crm', '1', now() + '1 day', NULL),
		('never', 'crm', '1', 'infinity', NULL), ('open', 'crm', '1', '-infinity', 'infinity'),
		('late', 'crm', '1', NULL, now() - interval '1 s'), ('empty', 'crm', '1', now() + '1 day', now() + '100 ms')`)
	r.Start()
	r.Await("soon", dedupe.StateSent)
	r.Await("open", dedupe.StateSent)
	for _, key := range []string{"late", "empty"} {
		if row := r.Await(key, dedupe.StateCancelled); row.ErrorCode != "expired" || row.Attempts != 0 {
			t.Errorf("%s is %+v", key, row)
		}
	}
	if apptest.Value[bool](r, `SELECT started_at < send_after FROM outbox.attempts JOIN outbox.messages USING (dedupe_key) WHERE dedupe_key = 'soon'`) {
		t.Error("it was sent early")
	}
	if s := r.Receiver.Stats(); s.Requests != 2 {
		t.Errorf("the receiver saw %+v", s)
	}
}

func TestBackoffAndRetryAfterSurviveARestart(t *testing.T) {
	r := newRig(t)
	r.Receiver.SetFaults(func(receiver.Call) receiver.Fault {
		return receiver.Fault{Status: 503, Header: map[string][]string{"Retry-After": {"3600"}}}
	})
	r.Enqueue("k", apptest.CRM, "1")
	r.Drain()
	r.Drain()
	if row := r.Row("k"); row.State != dedupe.StatePending || row.Attempts != 1 || row.ErrorCode != "http_503" || r.Receiver.Stats().Requests != 1 {
		t.Errorf("the row is %+v after %d requests", row, r.Receiver.Stats().Requests)
	}
}

func TestWebhookFailsAfterGiveUpAfter(t *testing.T) {
	r := newRig(t)
	r.Settings(apptest.CRM).Retry.GiveUpAfter = time.Second
	r.Receiver.SetFaults(func(receiver.Call) receiver.Fault { return receiver.Fault{Status: 500} })
	r.Enqueue("k", apptest.CRM, "1")
	r.Start()
	row := r.Await("k", dedupe.StateFailed)
	if row.ErrorCode != "gave_up" || !strings.Contains(row.LastError, "500") || row.Attempts != r.Receiver.Stats().Requests {
		t.Errorf("the row is %+v after %d requests", row, r.Receiver.Stats().Requests)
	}
}

func TestWebhookThatMayHaveArrivedIsNotCancelledByItsSendBefore(t *testing.T) {
	r := newRig(t)
	r.Receiver.SetFaults(func(receiver.Call) receiver.Fault { return receiver.Fault{Accept: true, Status: 503} })
	r.Enqueue("k", apptest.CRM, "1")
	attemptOnce(r, apptest.CRM)
	r.Exec(`UPDATE outbox.messages SET send_before = now()`)
	r.Start()
	if row := r.Await("k", dedupe.StateFailed); row.ErrorCode != "expired" {
		t.Errorf("the row is %+v", row)
	}
}

func TestUnservedDestinationStaysPendingAndIsNamed(t *testing.T) {
	r := newRig(t)
	r.Enqueue("typo", "emial", apptest.EmailPayload)
	r.Enqueue("fine", apptest.CRM, "1")
	d := r.Start()
	r.Await("fine", dedupe.StateSent)
	r.Until("the log names it", func() bool { return strings.Contains(d.Log(), "destination=emial") })
	if l := r.Backlog("emial"); l.Served || l.Pending != 1 {
		t.Errorf("the status is %+v", l)
	}
	_, page := r.Get(d.URL + "/metrics")
	for _, want := range []string{
		`dispatcher_unserved_messages{destination="emial"} 1`, `dispatcher_oldest_due_seconds{destination="crm"} 0`,
		`dispatcher_attempts_total{destination="crm",outcome="sent"} 1`, `dispatcher_attempts_total{destination="email",outcome="sent"} 0`,
	} {
		if !strings.Contains(page, want) {
			t.Errorf("the metrics lack %s", want)
		}
	}

	r.Exec(`UPDATE outbox.messages SET destination = 'email' WHERE dedupe_key = 'typo'`)
	r.Await("typo", dedupe.StateSent)
}

func TestShutdownFinishesRequestsInFlight(t *testing.T) {
	r := newRig(t)
	r.Config.ShutdownTimeout = apptest.Patience
	r.Settings(apptest.CRM).Concurrency = 2
	r.Receiver.SetFaults(func(receiver.Call) receiver.Fault { return receiver.Fault{Delay: 300 * time.Millisecond} })
	r.EnqueueMany("k", apptest.CRM, "1", 500)
	d := r.Start()
	r.Until("a request is in flight", func() bool { return r.Receiver.Stats().InFlight > 0 })
	d.Stop()
	s, lane := r.Receiver.Stats(), r.Backlog(apptest.CRM)
	if sent := r.Count(dedupe.StateSent); sent == 0 || sent != s.Requests || lane.InFlight != 0 || int(lane.Due) != 500-sent {
		t.Errorf("%d are sent, the receiver saw %+v, and the status is %+v", sent, s, lane)
	}
}
