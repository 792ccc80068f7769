package outbox_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/receiver"
	"github.com/outbox-dispatcher/dispatcher/internal/jobs"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/migrations"
)

func notify(r *apptest.Rig, destination string, to []string, events ...string) {
	for _, event := range events {
		r.Config.Notify = append(r.Config.Notify, outbox.NotifyRule{Event: event, Destination: destination, To: to})
	}
}

func notifications(r *apptest.Rig) int {
	return apptest.Value[int](r, `SELECT count(*) FROM outbox.messages WHERE dedupe_key LIKE 'dispatcher-notify/%'`)
}

// heard lists the notifications that the receiver got, as type and subject.
func heard(r *apptest.Rig) (all []string) {
	for _, call := range r.Receiver.Deliveries() {
		if !strings.HasPrefix(call.ID, "dispatcher-notify/") {
			continue
		}
		var n struct {
			Type string
			Data struct {
				Key             string `json:"dedupe_key"`
				ID, Job, Period string
			}
		}
		r.Must(json.Unmarshal(call.Body, &n))
		all = append(all, n.Type+" "+n.Data.Key+n.Data.ID+n.Data.Job+n.Data.Period)
	}
	slices.Sort(all)
	return all
}

func TestEachOutcomeIsNotifiedOnceAmongSeveralDaemons(t *testing.T) {
	r := newRig(t)
	r.Receiver.Keep()
	r.Receiver.SetFaults(func(c receiver.Call) receiver.Fault {
		return receiver.Fault{Status: map[bool]int{true: 410}[c.Path == "/gone"]}
	})
	notify(r, apptest.CRM, nil, "message.sent", "message.declined", "message.failed", "message.cancelled", "endpoint.disabled")
	notify(r, apptest.CRM, nil, "message.sent")
	notify(r, apptest.Email, []string{"oncall@acme.test"}, "message.declined")
	daemon := r.As(migrations.Dispatcher)
	daemons := []*apptest.Daemon{daemon.Start(), daemon.Start(), daemon.Start()}

	r.Enqueue("bill", apptest.Billing, apptest.ChargePayload)
	r.Enqueue("card", apptest.Billing, strings.Replace(apptest.ChargePayload, "visa", "chargeDeclined", 1))
	r.Enqueue("mail", apptest.Email, apptest.EmailPayload)
	r.Enqueue("bad", apptest.Email, `{}`)
	r.Exec(`SELECT outbox.enqueue('late', 'crm', '1', send_before => now())`)
	r.Exec(`INSERT INTO outbox.endpoints (id, url, secret) VALUES ('ep_a', $1, $2)`, r.ReceiverURL+"/gone", apptest.WebhookSecret)
	r.Enqueue("gone", "ep_a", `1`)
	r.EnqueueMany("hook", apptest.CRM, `1`, 50)
	want := []string{
		"message.sent bill", "message.declined card", "message.sent mail", "message.failed bad", "message.cancelled late", "endpoint.disabled ep_a",
	}
	for i := range 50 {
		want = append(want, fmt.Sprint("message.sent hook", i+1))
	}
	slices.Sort(want)
	r.Until("all are heard", func() bool { return len(heard(r)) >= len(want) && len(r.Resend.Emails()) >= 2 })
	for _, d := range daemons {
		d.Stop()
	}
	r.Drain()

	if got := heard(r); !slices.Equal(got, want) || notifications(r) != len(want)+1 {
		t.Errorf("%d notifications; heard %q\nwant %q", notifications(r), got, want)
	}
	var emails []string
	for _, e := range r.Resend.Emails() {
		emails = append(emails, fmt.Sprint(e.To, e.Subject))
	}
	if len(emails) != 2 || !slices.Contains(emails, "[oncall@acme.test][dispatcher] message.declined: card") {
		t.Errorf("the emails are %q", emails)
	}
}

func TestNotificationCommitsAndRollsBackWithItsChange(t *testing.T) {
	r := newRig(t)
	r.Receiver.Keep()
	notify(r, apptest.CRM, nil, "message.cancelled", "message.sent", "message.processing", "message.unknown")
	r.Drain()
	producer := r.As(migrations.Producer)
	producer.Enqueue("k", "nobody", `1`)
	producer.Exec(`BEGIN; SELECT outbox.cancel('k'); ROLLBACK`)
	if n := notifications(r); n != 0 {
		t.Fatalf("a change that rolled back left %d notifications", n)
	}
	producer.Exec(`SELECT outbox.cancel('k'), outbox.cancel('k')`)
	if n := notifications(r); n != 1 {
		t.Fatalf("with no daemon running, a change left %d notifications", n)
	}

	r.Enqueue("slow", "nobody", `1`)
	r.Exec(`UPDATE outbox.messages SET state = 'processing' WHERE dedupe_key = 'slow'`)
	r.Exec(`UPDATE outbox.messages SET state = 'unknown' WHERE dedupe_key = 'slow'`)
	r.Exec(`SELECT outbox.resolve('slow', 'sent', 'seen', 'ana', NULL)`)
	r.Drain()
	if got := heard(r); !slices.Equal(got, []string{"message.cancelled k", "message.processing slow", "message.sent slow", "message.unknown slow"}) {
		t.Errorf("heard %q", got)
	}
}

func TestFailedNotificationIsNotNotified(t *testing.T) {
	r := newRig(t)
	notify(r, apptest.Email, []string{"not an address"}, "message.failed")
	r.Enqueue("bad", apptest.Email, `{}`)
	r.Drain()
	if n, failed := notifications(r), r.Count(dedupe.StateFailed); n != 1 || failed != 2 {
		t.Errorf("%d notifications and %d failed messages; want 1 and 2", n, failed)
	}
}

func TestJobAlertIsNotifiedOnceAmongSeveralDaemons(t *testing.T) {
	r := newRig(t)
	r.Receiver.Keep()
	job := jobs.Job{Name: "report", Unit: jobs.Day, Grace: jobs.DefaultGrace}
	var err error
	job.Schedule, err = jobs.ParseSchedule("@daily")
	r.Must(err)
	job.Zone, err = jobs.ParseZone("UTC")
	r.Must(err)
	r.Config.Jobs = []jobs.Job{job}
	notify(r, apptest.CRM, nil, "job.failed")
	first, second := r.Start(), r.Start()
	r.Exec(`SELECT outbox.fail_run('report', '2026-01-05', outbox.claim_run('report', '2026-01-05', '1 minute'), 'no disk', false)`)
	r.Until("the alert is heard", func() bool { return len(heard(r)) > 0 })
	first.Stop()
	second.Stop()
	r.Drain()
	if got := heard(r); !slices.Equal(got, []string{"job.failed report2026-01-05"}) || notifications(r) != 1 {
		t.Errorf("%d notifications; heard %q", notifications(r), got)
	}
}

func TestDaemonReplacesOnlyTheRulesOfItsOwnDestinations(t *testing.T) {
	r := newRig(t)
	rules := func() string {
		return apptest.Value[string](r, `SELECT string_agg(destination, ' ' ORDER BY destination) FROM outbox.notify_rules`)
	}
	notify(r, apptest.CRM, nil, "message.failed")
	notify(r, apptest.Email, []string{"oncall@acme.test"}, "message.failed")
	r.Drain()
	r.Config.Notify = nil
	if r.Drain(); rules() != "crm email" {
		t.Errorf("a drain with no notify section left rules for %q", rules())
	}
	r.Config.Destinations = r.Config.Destinations[:2]
	if r.Start(); rules() != "email" {
		t.Errorf("a daemon that serves crm and not email left rules for %q", rules())
	}
}
