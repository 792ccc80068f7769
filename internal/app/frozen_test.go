package app_test

import (
	"strings"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/receiver"
)

func editPayload(r *apptest.Rig, key, old, edit string) {
	r.Exec(`UPDATE outbox.messages SET payload = replace(payload::text, $2, $3)::json WHERE dedupe_key = $1`, key, old, edit)
	r.Exec(`SELECT outbox.retry($1)`, key)
}

func TestRetryKeepsTheSenderThatWasTheDefault(t *testing.T) {
	r := newRig(t)
	sendsMeet(r, requestLost)
	r.Enqueue("old", apptest.Email, apptest.EmailPayload)
	attemptOnce(r, apptest.Email)

	sendsMeet(r, mishap{})
	r.ResendConfig().From = "news@acme.test"
	r.Exec(`SELECT outbox.retry('old')`)
	r.Enqueue("new", apptest.Email, apptest.EmailPayload)
	r.Drain()
	emails, want := r.Resend.Emails(), map[string]string{"old": "reports@acme.test", "new": "news@acme.test"}
	if len(emails) != 2 {
		t.Fatalf("the emails are %+v", emails)
	}
	for _, email := range emails {
		if email.From != want[email.Key] {
			t.Errorf("%s came from %s", email.Key, email.From)
		}
	}
}

func TestEditDoesNotChangeAnEmailInDoubt(t *testing.T) {
	r := newRig(t)
	sendsMeet(r, requestLost, answer400, mishap{})
	r.Enqueue("k", apptest.Email, apptest.EmailPayload)
	attemptOnce(r, apptest.Email)
	editPayload(r, "k", "ana@", "bo@")
	r.Start()
	r.Await("k", dedupe.StateSent)
	emails, requests := r.Resend.Emails(), r.Resend.Requests("k")
	if len(emails) != 1 || emails[0].To[0] != "ana@acme.test" || len(requests) != 3 || requests[0].BodyHash != requests[2].BodyHash {
		t.Errorf("%d requests sent %+v", len(requests), emails)
	}
}

func TestEditDoesNotChangeAChargeInDoubt(t *testing.T) {
	r := newRig(t)
	sendsMeet(r, requestLost, answer400, mishap{})
	r.Enqueue("k", apptest.Billing, apptest.ChargePayload)
	attemptOnce(r, apptest.Billing)
	editPayload(r, "k", "1999", "2999")
	r.Start()
	r.Await("k", dedupe.StateSent)
	intents, requests := r.Stripe.Intents("k"), r.Stripe.Requests("k")
	if len(intents) != 1 || intents[0].Amount != 1999 || len(requests) != 3 || requests[0].Body != requests[2].Body {
		t.Errorf("the requests %+v made %+v", requests, intents)
	}
}

func TestEditDoesNotRedirectTheLookForACharge(t *testing.T) {
	r := newRig(t)
	sendsMeet(r, replyLost, mishap{})
	r.Enqueue("k", apptest.Billing, apptest.ChargePayload)
	attemptOnce(r, apptest.Billing)
	editPayload(r, "k", "cus_1", "cus_2")
	dayPasses(r)
	r.Start()
	if r.Await("k", dedupe.StateSent); effectsOf(r, "k") != 1 || sendsSeen(r) != 1 {
		t.Errorf("%d effects of %d requests", effectsOf(r, "k"), sendsSeen(r))
	}
}

func TestEditDoesNotChangeAWebhookThatMayHaveArrived(t *testing.T) {
	r := newRig(t)
	r.Receiver.Keep()
	r.Receiver.SetFaults(func(c receiver.Call) receiver.Fault { return receiver.Fault{Accept: true, Drop: c.Attempt == 1} })
	r.Enqueue("k", apptest.CRM, apptest.WebhookPayload)
	attemptOnce(r, apptest.CRM)
	editPayload(r, "k", "paid", "voided")
	editPayload(r, "k", "voided", "disputed")
	r.Drain()
	if got := r.Receiver.Deliveries(); len(got) != 2 || string(got[1].Body) != apptest.WebhookPayload {
		t.Errorf("the receiver got %+v", got)
	}
}

func TestEditTakesEffectAfterAClearRefusal(t *testing.T) {
	forEachOf(t, neverTwice, func(t *testing.T, r *apptest.Rig, destination string) {
		sendsMeet(r, answer400, mishap{})
		r.Enqueue("k", destination, validPayload[destination])
		r.Drain()
		r.Await("k", dedupe.StateFailed)
		editPayload(r, "k", validPayload[destination], strings.NewReplacer("1999", "2999", "ana@", "bo@").Replace(validPayload[destination]))
		r.Drain()
		if r.Await("k", dedupe.StateSent); effectsOf(r, "k") != 1 {
			t.Fatalf("%d effects", effectsOf(r, "k"))
		}
		if destination == apptest.Email && r.Resend.Emails()[0].To[0] != "bo@acme.test" {
			t.Errorf("the email is %+v", r.Resend.Emails()[0])
		}
		if destination == apptest.Billing && r.Stripe.Intents("k")[0].Amount != 2999 {
			t.Errorf("the charge is %+v", r.Stripe.Intents("k")[0])
		}
	})
}

func TestWebhookBytesAreTheOnesInserted(t *testing.T) {
	r := newRig(t)
	r.Receiver.Keep()
	r.Receiver.SetFaults(func(c receiver.Call) receiver.Fault { return receiver.Fault{Accept: true, Drop: c.Attempt == 1} })
	payloads := map[string]string{
		"order":   `{"z":1,"a":2,"z":3}`,
		"spacing": " {\r\n\t\"a\" :  [ 1 ,2 ] }\n",
		"numbers": `[123456789012345678901234567890, 1.10, 1E+400, -0]`,
		"escapes": `"\u0000 \u00e9 é \/ \ud83d\ude00 <&> \\x41"`,
		"null":    `null`,
		"large":   `{"b":  "` + strings.Repeat("é", 100_000) + `", "a": 1}`,
	}
	for key, payload := range payloads {
		r.Enqueue(key, apptest.CRM, payload)
	}
	r.Start()
	r.AwaitCount(dedupe.StateSent, len(payloads))
	// The receiver keeps only what has a good signature.
	deliveries := r.Receiver.Deliveries()
	if len(deliveries) != 2*len(payloads) || r.Receiver.Stats().BadSignatures != 0 {
		t.Errorf("the receiver saw %+v", r.Receiver.Stats())
	}
	for _, d := range deliveries {
		if string(d.Body) != payloads[d.ID] {
			t.Errorf("attempt %d at %s sent %.80q", d.Attempt, d.ID, d.Body)
		}
	}
}
