package config

import (
	"strings"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

const notifyTargets = `destinations:
  billing: {type: stripe, api_key: "${STRIPE_SECRET_KEY}"}
  crm: {type: webhook, url: "https://crm.acme.test", secret: "${CRM_WEBHOOK_SECRET}"}
  email: {type: resend, api_key: "${RESEND_API_KEY}", from: a@acme.test}
  nameless: {type: resend, api_key: "${RESEND_API_KEY}"}
notify:
`

func TestNotifyGivesARuleForEachEvent(t *testing.T) {
	t.Parallel()
	c := mustLoad(t, source(t, notifyTargets+`
  - {destination: crm, events: [message.failed, Job.Missed]}
  - {destination: crm, events: charge.disputed, from_destinations: [billing, endpoints]}
  - {destination: email, to: [b@acme.test, a@acme.test, b@acme.test], events: endpoint.disabled}`, fullEnv))
	equal(t, c.Notify, []outbox.NotifyRule{
		{Event: "message.failed", Destination: "crm"},
		{Event: "job.missed", Destination: "crm"},
		{Event: "charge.disputed", Destination: "crm", From: []string{"billing", "endpoints"}},
		{Event: "endpoint.disabled", Destination: "email", To: []string{"a@acme.test", "b@acme.test"}},
	})
}

func TestBadNotifyEntryIsRefusedWithCauseAndLine(t *testing.T) {
	t.Parallel()
	for entry, want := range map[string]string{
		`{events: job.missed}`:                                                     "notify.destination: missing",
		`{destination: CRM, events: job.missed}`:                                   `did you mean "crm"`,
		`{destination: ep_1234, events: job.missed}`:                               "no destination has this name",
		`{destination: billing, events: job.missed}`:                               "stripe destination cannot",
		`{destination: crm, events: []}`:                                           "notify.events: missing",
		`{destination: crm, events: message.canceled}`:                             `did you mean "message.cancelled"`,
		`{destination: crm, to: a@acme.test, events: job.missed}`:                  "this one is a webhook",
		`{destination: email, events: job.missed}`:                                 "notify.to: missing",
		`{destination: email, to: nobody, events: job.missed}`:                     "notify.to: ",
		`{destination: nameless, to: a@acme.test, events: job.missed}`:             "set its from",
		`{destination: crm, events: job.missed, url: x}`:                           "unknown setting",
		`{destination: crm, events: charge.disputed, from_destinations: [biling]}`: `did you mean "billing"`,
		`crm`: "expected settings",
	} {
		err := mustFail(t, source(t, notifyTargets+"  - "+entry, fullEnv))
		if len(err.Problems) != 1 || err.Problems[0].Line != 7 || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v; want %q on line 7", entry, err, want)
		}
	}
}
