package main

import (
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
)

// fileWhereEmailIsAWebhook writes a second configuration, and returns its path.
func (s *site) fileWhereEmailIsAWebhook() string {
	usual := s.Config.Destinations
	defer func() { s.Config.Destinations = usual }()
	hook := *s.Destination(apptest.CRM)
	hook.Name = apptest.Email
	s.Config.Destinations = append(slices.Clone(usual[:2]), hook)
	return s.write("webhook.yaml", s.configText())
}

// startedDaemon runs a daemon, and waits until it delivers.
func (s *site) startedDaemon(args ...string) *process {
	s.T.Helper()
	daemon := s.start(append([]string{"run"}, args...)...)
	daemon.url()
	return daemon
}

func TestProcessWithAnotherTypeIsRefusedBesideADaemon(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.startedDaemon()
	other := s.fileWhereEmailIsAWebhook()
	for _, command := range []string{"run --drain", "reconcile", "reconcile --since 1d", "run"} {
		s.run(append(strings.Fields(command), "-c", other)...).expect(1, `"email" has type webhook here, but type resend`, "dispatcher.yaml")
	}
	s.Enqueue("k", apptest.Email, apptest.EmailPayload)
	if s.Await("k", dedupe.StateSent); s.Resend.Effects("k") != 1 || s.Receiver.Count("k") != 0 {
		t.Errorf("%d emails and %d webhooks went out", s.Resend.Effects("k"), s.Receiver.Count("k"))
	}
}

func TestSentEmailIsNotReplayedOnceItsDestinationIsAWebhook(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.Enqueue("mail", apptest.Email, apptest.EmailPayload)
	s.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, state, sent_at) VALUES ('imported', 'email', '{}', 'sent', now())`)
	daemon := s.startedDaemon()
	s.Await("mail", dedupe.StateSent)
	daemon.signal(syscall.SIGTERM).wait().expect(0)

	other := s.fileWhereEmailIsAWebhook()
	s.ok("run", "--drain", "-c", other)
	s.run("retry", "mail").expect(1, "never sent twice")
	for _, key := range []string{"mail", "imported"} {
		_, err := s.Store.Exec(t.Context(), `UPDATE outbox.messages SET state = 'pending', sent_at = NULL WHERE dedupe_key = $1`, key)
		if err == nil || apptest.Value[bool](s.Rig, `SELECT outbox.retry($1)`, key) {
			t.Errorf("SQL made %s pending again", key)
		}
	}

	s.Enqueue("hook", apptest.Email, apptest.WebhookPayload)
	s.ok("run", "--drain", "-c", other)
	if !apptest.Value[bool](s.Rig, `SELECT outbox.retry('hook')`) {
		t.Error("a webhook of the new type cannot be replayed")
	}
}

func TestUnfinishedEmailIsNotSentAsAWebhook(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.ok("run", "--drain")
	other := s.fileWhereEmailIsAWebhook()
	s.Enqueue("k", apptest.Email, apptest.EmailPayload)
	s.run("run", "--drain", "-c", other).expect(1, "cannot become type webhook", "unfinished")

	// With nothing unfinished the wrong file gets through, and must not lock the right one out.
	s.Exec(`SELECT outbox.cancel('k')`)
	s.ok("run", "--drain", "-c", other)
	s.Exec(`SELECT outbox.retry('k')`)
	if s.ok("run", "--drain"); s.Resend.Effects("k") != 1 || s.Receiver.Count("k") != 0 {
		t.Errorf("%d emails and %d webhooks went out", s.Resend.Effects("k"), s.Receiver.Count("k"))
	}
}

func TestReconcileWritesNoSettings(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.ok("reconcile")
	if n := apptest.Value[int](s.Rig, `SELECT count(*) FROM outbox.lanes WHERE num_nonnulls(type, retention, key_window) > 0`); n != 0 {
		t.Errorf("it wrote settings to %d lanes", n)
	}
}

func TestDaemonMendsALaneThatWasOverwrittenOrDeleted(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	daemon := s.startedDaemon()
	s.Exec(`UPDATE outbox.lanes SET type = 'webhook' WHERE destination = 'email'`)
	s.Enqueue("mail", apptest.Email, apptest.EmailPayload)
	// Only the lane knows of a message whose wake is gone.
	s.sql(`SELECT outbox.enqueue('hook', 'crm', '1'); DELETE FROM outbox.wake WHERE destination = 'crm'; DELETE FROM outbox.lanes WHERE destination = 'crm'`)
	s.Await("mail", dedupe.StateSent)
	s.Await("hook", dedupe.StateSent)
	daemon.await(`has been restored" destination=email type_found=webhook`)
	if s.Resend.Effects("mail") != 1 || s.Receiver.Count("hook") != 1 {
		t.Errorf("%d emails and %d webhooks went out", s.Resend.Effects("mail"), s.Receiver.Count("hook"))
	}
}

func TestLongestRetentionAmongDaemonsHolds(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.configure("retention: 365d\n")
	long := s.startedDaemon()
	s.Exec(`INSERT INTO outbox.events (dedupe_key, type, data, created_at) VALUES ('e', 't', '1', now() - interval '1 day')`)
	wantKept := func(when string) {
		t.Helper()
		if got := s.sql(`SELECT (SELECT count(payload) FROM outbox.messages), count(data) FROM outbox.events`); got != "3|1" {
			t.Fatalf("%s, the payloads and events left are %s; want 3|1", when, got)
		}
	}
	s.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, state, sent_at)
		SELECT d, d, '1', 'sent', now() - interval '1 day' FROM unnest('{crm,ep_a,retired}'::text[]) d`)
	// A row that is too old for everybody shows that a whole pass has been made.
	passes := 0
	awaitErasing := func() {
		for range 2 {
			passes++
			s.Exec(`INSERT INTO outbox.events (dedupe_key, type, data, created_at) VALUES ($1::int::text, 't', '1', now() - interval '2 years')`, passes)
			s.Until("a daemon erases", func() bool {
				return apptest.Value[bool](s.Rig, `SELECT data IS NULL FROM outbox.events WHERE dedupe_key = $1::int::text`, passes)
			})
		}
	}

	short := s.write("short.yaml", s.configText()+"retention: 200ms\n")
	s.startedDaemon("-c", short)
	awaitErasing()
	wantKept("beside the daemon that keeps a year")
	long.signal(syscall.SIGTERM).wait().expect(0)
	s.ok("run", "--drain", "-c", short)
	awaitErasing()
	wantKept("while that daemon restarts")

	s.configure("retention: 200ms\n")
	s.startedDaemon()
	s.Until("all is erased, since no daemon keeps a year", func() bool {
		return apptest.Value[bool](s.Rig, `SELECT NOT EXISTS (SELECT FROM outbox.messages WHERE payload IS NOT NULL)`)
	})
}

func TestCorrectedRateAppliesAtOnce(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.Settings(apptest.Email).Rate = 0.0001
	s.configure("")
	s.EnqueueMany("k", apptest.Email, apptest.EmailPayload, 3)
	daemon := s.startedDaemon()
	s.AwaitCount(dedupe.StateSent, 1)
	daemon.signal(syscall.SIGTERM).wait().expect(0)

	s.Settings(apptest.Email).Rate = 50
	s.configure("")
	s.startedDaemon()
	s.AwaitCount(dedupe.StateSent, 3)
}

func TestCorrectedRateStillWaitsForTheProvidersReset(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	spent := http.Header{"Ratelimit-Remaining": {"0"}, "Ratelimit-Reset": {"60"}}
	s.Resend.SetFaults(func(fakeresend.Call) fakeresend.Fault { return fakeresend.Fault{Header: spent} })
	s.Enqueue("k", apptest.Email, apptest.EmailPayload)
	for _, s.Settings(apptest.Email).Rate = range []float64{0.0001, 50} {
		s.configure("")
		s.ok("run", "--drain")
	}
	wait := apptest.Value[time.Duration](s.Rig, `SELECT rate_at - sent_at FROM outbox.lanes JOIN outbox.messages USING (destination)`)
	if wait < time.Minute || wait > 2*time.Minute {
		t.Errorf("the next request is due %s after the last, want the minute that Resend asked for", wait)
	}
}

func TestDrainLeavesTheDaemonsJobsAndNotifyRulesAlone(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	settings := func(schedule, event string) string {
		return "jobs: {report: {schedule: '" + schedule + "', period: day}}\nnotify: [{destination: crm, events: [" + event + "]}]\n"
	}
	s.configure(settings("0 3 * * *", "message.failed"))
	s.startedDaemon()
	s.ok("run", "--drain", "-c", s.write("drain.yaml", s.configText()+settings("0 4 * * *", "job.missed")))
	if got := s.sql(`SELECT schedule, (SELECT count(*) FROM outbox.notify_rules WHERE event = 'message.failed') FROM outbox.jobs`); got != "0 3 * * *|1" {
		t.Errorf("the job's schedule and the count of the daemon's rules are %s", got)
	}
}
