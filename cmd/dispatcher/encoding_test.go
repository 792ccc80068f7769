package main

import (
	"errors"
	"io"
	"net/http"
	"net/http/cookiejar"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/receiver"
	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
)

func newEncodedSite(t *testing.T, encoding string) *site {
	t.Parallel()
	return newSite(t, apptest.Options{DatabaseURL: pgtest.EncodedDatabase(t, encoding)})
}

func declineEveryChargeWith(s *site, message string) {
	s.Stripe.SetFaults(func(c fakestripe.Call) fakestripe.Fault {
		if c.Op != fakestripe.OpCreate {
			return fakestripe.Fault{}
		}
		return fakestripe.Fault{Kind: fakestripe.Custom, Status: http.StatusPaymentRequired, Body: `{"error": {"type": "card_error",
			"code": "card_declined", "decline_code": "generic_decline", "message": "` + message + `",
			"payment_intent": {"id": "pi_1", "object": "payment_intent", "status": "requires_payment_method", "amount": 1999, "currency": "usd"}}}`}
	})
}

func TestDeclineIsRecordedOnALatin1DatabaseWithWhatItCanHoldOfTheText(t *testing.T) {
	s := newEncodedSite(t, "LATIN1")
	declineEveryChargeWith(s, "Zoë’s card was declined 💳")
	s.Enqueue("charge", apptest.Billing, apptest.ChargePayload)
	s.Enqueue("escaped", apptest.Billing, strings.Replace(apptest.ChargePayload, "cus_1", `cus_\u2019`, 1))
	s.start("run")
	row := s.Await("charge", dedupe.StateDeclined)
	if !strings.Contains(row.LastError, "Zoë's card was declined ?") || row.Attempts != 1 {
		t.Errorf("the row is %+v", row)
	}
	s.Until("the other charge ends", func() bool { return s.Row("escaped").State.Finished() })
}

func TestEveryOtherTextIsRecordedOnALatin1Database(t *testing.T) {
	s := newEncodedSite(t, "LATIN1")
	const text, kept = "Zoë’s 日本", "Zoë's ??"
	s.Receiver.SetFaults(func(receiver.Call) receiver.Fault { return receiver.Fault{Status: http.StatusBadRequest, Body: text} })
	s.Stripe.SetFaults(func(fakestripe.Call) fakestripe.Fault {
		return fakestripe.Fault{Kind: fakestripe.Custom, Status: http.StatusUnauthorized, Body: `{"error": {"type": "invalid_request_error", "message": "` + text + `"}}`}
	})
	s.Enqueue("hook", apptest.CRM, apptest.WebhookPayload)
	s.Enqueue("charge", apptest.Billing, apptest.ChargePayload)
	s.Enqueue("mail", apptest.Email, `{"Zo\u00eb\u2019s \u65e5\u672c": 1}`)
	s.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, state) VALUES ('lost', 'elsewhere', '{}', 'unknown')`)
	daemon := s.start("run")
	s.ok("resolve", "lost", "--as", "failed", "--reason", text)
	s.ok("endpoint", "add", s.ReceiverURL, "--id", "ep_1", "--description", text)
	s.ok("endpoint", "disable", "ep_1", "--reason", text)
	s.ok("job", "run", "report", "--period", "1", "--code-version", text, "--", "true")
	s.ok("job", "rerun", "report", "1", "--reason", text)
	s.ok("job", "run", "report", "--period", "2", "--output", text+".csv", "--", "true")
	for _, texts := range []string{
		`reply FROM outbox.attempts`, `hold_reason FROM outbox.lanes`, `last_error FROM outbox.messages WHERE dedupe_key = 'mail'`,
		`detail FROM outbox.journal WHERE kind = 'action'`, `description FROM outbox.endpoints`, `disabled_reason FROM outbox.endpoints`,
		`detail FROM outbox.job_history`, `output FROM outbox.job_runs`,
	} {
		s.Until("the text is in "+texts, func() bool {
			return apptest.Value[bool](s.Rig, `SELECT EXISTS (SELECT FROM (SELECT `+texts+`) t (text) WHERE strpos(text, $1) > 0)`, kept)
		})
	}
	if strings.Contains(daemon.output(), "22P05") {
		t.Errorf("the daemon was refused:\n%s", daemon.output())
	}
}

func TestKeysAndPayloadsAreNeverAlteredOnALatin1Database(t *testing.T) {
	s := newEncodedSite(t, "LATIN1")
	s.Receiver.Keep()
	const payload = `{"name": "Zoë\u2019s"}`
	s.Stdin = `{"dedupe_key": "Zoë's", "destination": "crm", "payload": ` + payload + `}`
	s.ok("enqueue")
	for _, line := range []string{
		`{"dedupe_key": "Zoë’s", "destination": "crm", "payload": {}}`,
		`{"dedupe_key": "other", "destination": "crm", "payload": "Zoë’s"}`,
	} {
		s.Stdin = line
		s.run("enqueue").expect(1, "line 1", "LATIN1", "U+2019")
	}
	s.run("cancel", "Zoë’s").expect(1, "LATIN1", "U+2019")
	s.run("show", "Zoë’s").expect(1, "no message")
	if listed := s.ok("list", "--key", "Zoë’*").Stdout; strings.Contains(listed, "crm") {
		t.Errorf("the search found %s", listed)
	}
	s.ok("run", "--drain")
	if got := s.Receiver.Deliveries(); len(got) != 1 || string(got[0].Body) != payload || s.Receiver.Count("Zo%C3%AB's") != 1 {
		t.Errorf("the receiver got %+v", got)
	}
}

func TestKeyThatIsNotUTF8FailsAloneOnASQLASCIIDatabase(t *testing.T) {
	s := newEncodedSite(t, "SQL_ASCII")
	s.Settings(apptest.CRM).Rate = 5
	const token = "0123456789abcdef0123456789abcdef"
	s.configure("admin_token: " + token + "\n")
	s.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload) VALUES (E'caf\xe9', 'crm', '{}')`)
	s.EnqueueMany("behind/", apptest.CRM, apptest.WebhookPayload, 20)
	// The same byte in every other column that a producer writes.
	s.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, ordering_key, traceparent, send_after) VALUES
		(E'charge\xe9', 'billing', $1::text::json, NULL, NULL, NULL),
		('payload', 'email', E'{"subject": "caf\xe9"}', NULL, NULL, NULL),
		('destination', E'caf\xe9', '{}', NULL, NULL, NULL),
		('trace', 'email', $2::text::json, E'caf\xe9', E'caf\xe9', NULL),
		('front', 'email', $2::text::json, E'th\xe9', NULL, 'infinity'),
		('parked', 'email', $2::text::json, E'th\xe9', NULL, NULL)`, apptest.ChargePayload, apptest.EmailPayload)
	declineEveryChargeWith(s, "Zoë’s \xe9 card")
	s.Enqueue("declined", apptest.Billing, apptest.ChargePayload)

	address := s.start("run").url()
	s.AwaitCount(dedupe.StateSent, 21)
	for _, key := range []string{"caf\xe9", "charge\xe9", "payload"} {
		if row := s.Await(key, dedupe.StateFailed); !strings.Contains(row.LastError, "not valid UTF-8") {
			t.Errorf("%q is %+v", key, row)
		}
		s.ok("show", key).expect(0, "not valid UTF-8")
	}
	if row := s.Await("declined", dedupe.StateDeclined); !strings.Contains(row.LastError, "Zoë’s \uFFFD card") {
		t.Errorf("the decline is %+v", row)
	}
	if hooks, charges := s.Receiver.Stats().Requests, s.Stripe.Count(fakestripe.OpCreate); hooks != 20 || charges != 1 {
		t.Errorf("%d webhooks and %d charges were requested", hooks, charges)
	}

	for _, args := range [][]string{{"status"}, {"status", "--json"}, {"list"}, {"list", "--json"}, {"show", "destination"}} {
		if r := s.run(args...); r.Stderr != "" || !strings.Contains(r.Stdout, "caf") || !utf8.ValidString(r.Stdout) {
			t.Error(r)
		}
	}
	if _, page := s.Get(address + "/metrics"); !strings.Contains(page, `dispatcher_messages{destination="crm",state="failed"} 1`) {
		t.Errorf("the metrics are:\n%s", page)
	}
	jar, err := cookiejar.New(nil)
	s.Must(err)
	browser := http.Client{Jar: jar}
	defer browser.CloseIdleConnections()
	for _, path := range []string{"/sign-in?token=" + token, "/destinations", "/messages"} {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address+path, nil)
		s.Must(err)
		resp, err := browser.Do(req)
		s.Must(err)
		page, err := io.ReadAll(resp.Body)
		s.Must(errors.Join(err, resp.Body.Close()))
		if resp.StatusCode != http.StatusOK || !strings.Contains(string(page), "caf\uFFFD") {
			t.Errorf("%s answers %d:\n%s", path, resp.StatusCode, page)
		}
	}
}

func TestByteWithNoMeaningFailsItsRowAloneOnAWin1252Database(t *testing.T) {
	s := newEncodedSite(t, "WIN1252")
	s.EnqueueMany("before/", apptest.CRM, `"€ and ’"`, 3)
	// A producer that wrote UTF-8 and called it WIN1252 stores these bytes for a closing quotation mark.
	s.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload) VALUES ('garbled', 'crm', E'"\xe2\x80\x9d"')`)
	s.EnqueueMany("behind/", apptest.CRM, `"€ and ’"`, 3)
	s.Receiver.Keep()
	s.ok("run", "--drain")
	if got := s.Receiver.Deliveries(); len(got) != 6 || string(got[0].Body) != `"€ and ’"` {
		t.Errorf("the receiver got %+v", got)
	}
	s.ok("show", "garbled").expect(0, "failed", "no form in UTF-8")
}
