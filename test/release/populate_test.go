//go:build release

package release

import "maps"

// payloads has a valid payload for the destination of each type.
var payloads = map[string]string{
	"billing": `{"amount": 1999, "currency": "usd", "customer": "cus_1", "payment_method": "pm_card_visa"}`,
	"email":   `{"to": "ana@acme.test", "subject": "Your week", "text": "Hello"}`,
	"crm":     `{"type": "invoice.paid"}`,
}

// each gives a message of each type the same value. Its key is NAME/DESTINATION.
func each(name, value string) facts {
	f := facts{}
	for destination := range payloads {
		f[name+"/"+destination] = value
	}
	return f
}

// enqueueEach adds a message of each type, under the keys that each gives.
func (s *site) enqueueEach(name string) {
	s.t.Helper()
	for destination, payload := range payloads {
		s.exec(s.producer, `SELECT outbox.enqueue($1, $2, $3::text)`, name+"/"+destination, destination, payload)
	}
}

// populate has a version store rows in every state, by really running. It
// returns the daemon, which then has nothing to do for an hour.
func (s *site) populate(v version) *daemon {
	s.t.Helper()
	s.ok(v, s.dispatcher, "job", "run", "nightly", "--period", "2020-01-01", "--", "sh", "-c", `echo 7 >"$DISPATCHER_RECORDS_FILE"`)
	s.exec(s.receiver, `SELECT outbox.receive('acme', 'stored')`)
	s.exec(s.producer, `
		INSERT INTO outbox.endpoints (id, url, secret, tenant)
		SELECT id, $1 || '/hooks/' || id, $2, 'acme' FROM unnest('{ep_plain,ep_rotating,ep_disabled}'::text[]) id`,
		s.serve(s.t, "endpoint"), webhookSecret)
	s.exec(s.producer, current.read(s.t, "test/release/testdata/rows.sql"))
	for _, name := range []string{"sent", "erased", "doubt"} {
		s.enqueueEach(name)
	}
	s.ok(v, s.dispatcher, "pause", "paused")

	d := s.start(v)
	states := facts{
		"full/billing": "sent", "full/email": "sent", "full/crm": "sent", "odd key é.%": "sent",
		"event#ep_plain": "sent", "event#ep_rotating": "sent",
		"declined/billing": "declined", "processing/billing": "processing",
		"unknown/billing": "unknown", "unknown/email": "unknown",
		"failed/email": "failed", "cancelled/email": "cancelled",
		"unverified/email": "pending: domain_not_verified", "throttled/busy": "pending: rate_limited",
	}
	maps.Copy(states, each("sent", "sent"))
	maps.Copy(states, each("erased", "sent"))
	maps.Copy(states, each("doubt", "pending: connection_lost"))
	s.await(states)
	s.awaitNotifications()
	s.exec(s.producer, `SELECT outbox.erase(dedupe_key) FROM outbox.messages WHERE dedupe_key LIKE 'erased/%'`)
	return d
}

// awaitNotifications waits for the notifications so far to be sent.
func (s *site) awaitNotifications() {
	s.t.Helper()
	s.await(s.query(`SELECT dedupe_key, 'sent' FROM outbox.messages WHERE dedupe_key LIKE 'dispatcher-notify/%'`))
}
