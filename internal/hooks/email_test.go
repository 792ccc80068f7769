package hooks_test

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/internal/ops"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/secret"
)

func emailTo(name string) string {
	return fmt.Sprintf(`{"to": "Ana <%s@acme.test>", "subject": "Your week", "text": "Hello"}`, name)
}

// loseReplies makes Resend accept each email without saying so, and the API key one that may only send.
func (r *rig) loseReplies() {
	r.Resend.SetKey(apptest.ResendKey, fakeresend.SendOnly)
	r.Resend.SetFaults(func(c fakeresend.Call) (f fakeresend.Fault) {
		if c.Op == fakeresend.OpSend {
			f.Kind = fakeresend.AcceptThen500
		}
		return f
	})
}

// makeUnknown sends an email whose fate the daemon cannot learn.
func (r *rig) makeUnknown(key string) {
	r.Enqueue(key, apptest.Email, apptest.EmailPayload)
	r.Until("it is accepted", func() bool { return r.Resend.Effects(dedupe.WireKey(key)) == 1 })
	r.Until("it is unknown", func() bool {
		r.Exec(`UPDATE outbox.messages SET doubt_since = now() - interval '10 days' WHERE dedupe_key = $1 AND state = 'pending'`, key)
		return r.Row(key).State == dedupe.StateUnknown
	})
}

func TestEachFateOfAnEmailIsToldOnceAndItStaysSent(t *testing.T) {
	t.Parallel()
	r := newRig(t, apptest.Options{})
	r.Config.Notify = []outbox.NotifyRule{{Destination: apptest.CRM, Event: "email.bounced"}}
	r.start()
	for _, name := range []string{"ana", "bounced", "complained", "failed", "suppressed", "delayed"} {
		r.Enqueue(name, apptest.Email, emailTo(name))
	}
	long := strings.Repeat("é", 255)
	r.Enqueue(long, apptest.Email, `{"to": "ana@acme.test", "bcc": "bounced@acme.test", "subject": "Two", "text": "Hello"}`)
	r.AwaitCount(dedupe.StateSent, 7)
	r.deliver(apptest.Email, r.Resend.Events().All()...)

	r.wantEvents("ana", "email.delivered")
	r.wantEvents("bounced", "email.bounced")
	r.wantEvents("complained", "email.complained", "email.delivered")
	r.wantEvents("failed", "email.failed")
	r.wantEvents("suppressed", "email.suppressed")
	r.wantEvents("delayed")
	r.wantEvents(long, "email.bounced", "email.delivered")
	r.wantFeed("bounced", "message.sent", "email.bounced")
	r.AwaitCount(dedupe.StateSent, 7+2)
	if lines := r.timeline("bounced"); !strings.Contains(lines, "email.bounced bounced@acme.test: Permanent, General: The recipient") {
		t.Errorf("the timeline is:\n%s", lines)
	}

	if c := r.concern(ops.KindEmailFailed); c.Count != 1 || c.Key != "failed" {
		t.Errorf("attention: %+v", c)
	}
	for _, a := range []outbox.Acknowledgement{{Destination: apptest.Email, DryRun: true}, {Keys: []string{"failed", "ana"}, Reason: "sent again"}} {
		if done, err := r.Store.Acknowledge(t.Context(), a); err != nil || fmt.Sprint(done.Keys) != "[failed]" {
			t.Errorf("%+v gave %+v, %v", a, done, err)
		}
	}
	if c := r.concern(ops.KindEmailFailed); c.Count != 0 || !strings.Contains(r.timeline("failed"), "acknowledge sent again") {
		t.Errorf("once acknowledged: %+v\n%s", c, r.timeline("failed"))
	}
}

func TestOnlyOurOwnEventSettlesAnUnknownEmail(t *testing.T) {
	t.Parallel()
	r := newRig(t, apptest.Options{})
	r.restartIn("eu.production")
	r.loseReplies()
	r.start()
	r.makeUnknown("mail")
	ours := r.Resend.Events().All(fakeresend.EventDelivered)[0]

	r.deliver(apptest.Email,
		r.altered(ours, "ana@acme.test", "bob@acme.test"),
		r.altered(ours, "euDOTproduction", "staging"),
		r.altered(ours, "outbox_environment", "no_environment"),
		r.altered(ours, dedupe.Hash("mail"), dedupe.Hash("another")),
		r.altered(ours, "outbox_key_sha256", "no_tag"),
		r.altered(ours, "email.delivered", "email.received"))
	stored := apptest.Value[int](r.Rig, `SELECT count(*) FROM outbox.hints`)
	if row := r.Row("mail"); row.State != dedupe.StateUnknown || stored != 0 {
		t.Fatalf("after other people's events: %+v, with %d kept", row, stored)
	}

	r.deliver(apptest.Email, ours)
	if row := r.Row("mail"); row.State != dedupe.StateSent || row.ProviderID != ours.About || r.Resend.Effects("mail") != 1 {
		t.Errorf("%+v", row)
	}
	r.deliver(apptest.Email, r.altered(ours, ours.About, "another-email"))
	r.wantFeed("mail", "message.unknown", "message.sent", "email.delivered")
}

func TestEventSettlesEmailsThatWereSentBeforeTheSecretWasSet(t *testing.T) {
	t.Parallel()
	r := newRig(t, apptest.Options{})
	r.ResendConfig().WebhookSecret = secret.Value{}
	r.start()
	r.Enqueue("sent", apptest.Email, apptest.EmailPayload)
	r.Await("sent", dedupe.StateSent)
	r.loseReplies()
	r.makeUnknown("resolved")
	r.Exec(`SELECT outbox.resolve('resolved', 'failed', 'could not find it', NULL, NULL)`)
	r.Enqueue("in-doubt", apptest.Email, apptest.EmailPayload)
	r.Until("it is accepted", func() bool { return r.Resend.Effects("in-doubt") == 1 })

	r.restartIn("production")
	r.ResendConfig().WebhookSecret = secret.New(fakeresend.WebhookSecret)
	r.start()
	before := len(r.Resend.Requests("in-doubt"))
	r.Until("it is tried again", func() bool { return len(r.Resend.Requests("in-doubt")) > before })
	stored := apptest.Value[string](r.Rig, `SELECT convert_from(request, 'UTF8') FROM outbox.frozen`)
	if !strings.Contains(stored, `"tags":[{"name":"outbox_key_sha256","value":"`+dedupe.Hash("in-doubt")+`"}]`) {
		t.Errorf("the stored request changed, or has a tag that nobody asked for: %s", stored)
	}
	r.Exec(`UPDATE outbox.lanes SET paused_at = now()`)
	// With no environment's tag, a person's resolve has left nothing to show that this one is ours.
	r.deliver(apptest.Email, r.Resend.Events().All()...)
	r.wantEvents("sent", "email.delivered")
	r.wantEvents("in-doubt", "email.delivered")
	r.wantEvents("resolved")
	r.Await("in-doubt", dedupe.StateSent)
}

func TestEventKeepsAnEmailThatWasResolvedAsFailedFromBeingSentAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t, apptest.Options{})
	r.loseReplies()
	r.start()
	r.makeUnknown("mail")
	r.Exec(`SELECT outbox.resolve('mail', 'failed', 'could not find it', NULL, NULL)`)
	r.deliver(apptest.Email, r.Resend.Events().All(fakeresend.EventSent)...)
	if apptest.Value[bool](r.Rig, `SELECT outbox.retry('mail')`) || r.Row("mail").State != dedupe.StateSent {
		t.Errorf("%+v", r.Row("mail"))
	}
}

func TestEventStopsTheRetryOfAnEmailThatWasResolvedAsFailed(t *testing.T) {
	t.Parallel()
	r := newRig(t, apptest.Options{})
	r.loseReplies()
	r.start()
	r.makeUnknown("mail")
	r.Exec(`UPDATE outbox.lanes SET paused_at = now()`)
	r.Exec(`SELECT outbox.resolve('mail', 'failed', 'could not find it', NULL, NULL), outbox.retry('mail')`)
	r.Await("mail", dedupe.StatePending)
	r.deliver(apptest.Email, r.Resend.Events().All(fakeresend.EventDelivered)...)
	r.wantEvents("mail", "email.delivered")
	r.Await("mail", dedupe.StateSent)
}

func TestEventWaitsForAnEmailThatARestoreLostAndItsProducerInsertedAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t, apptest.Options{})
	r.start()
	r.Enqueue("mail", apptest.Email, emailTo("bounced"))
	r.Await("mail", dedupe.StateSent)
	r.Exec(`DELETE FROM outbox.messages`)
	r.Exec(`SELECT outbox.enqueue('mail', 'email', $1::text, send_after => now() + interval '1 hour')`, emailTo("bounced"))
	r.post(apptest.Email, r.Resend.Events().All(fakeresend.EventBounced)...)
	r.awaitPutBack()
	r.Exec(`UPDATE outbox.messages SET send_after = NULL`)
	r.awaitHints()
	r.wantEvents("mail", "email.bounced")
}

func TestEventOutlastsARenameOfTheEnvironment(t *testing.T) {
	t.Parallel()
	r := newRig(t, apptest.Options{})
	r.restartIn("production")
	r.start()
	r.Enqueue("mail", apptest.Email, emailTo("bounced"))
	r.Await("mail", dedupe.StateSent)
	r.restartIn("live")
	r.Exec(`UPDATE outbox.environment SET name = 'live'`)
	r.start()
	r.deliver(apptest.Email, r.Resend.Events().All()...)
	r.wantEvents("mail", "email.bounced")
}

func TestEventThatBeatsTheReplyWaitsForIt(t *testing.T) {
	t.Parallel()
	r := newRig(t, apptest.Options{})
	release := make(chan struct{})
	r.ResendConfig().BaseURL = r.Serve(holdReplies(r.Resend, release))
	r.start()
	r.Enqueue("mail", apptest.Email, emailTo("bounced"))
	r.Until("it is accepted", func() bool { return r.Resend.Effects("mail") == 1 })
	r.post(apptest.Email, r.Resend.Events().All(fakeresend.EventBounced)...)
	r.awaitPutBack()
	close(release)
	r.awaitHints()
	r.wantFeed("mail", "message.sent", "email.bounced")
	if apptest.Value[bool](r.Rig, `SELECT bool_or(late) FROM outbox.attempts`) {
		t.Error("the event took the request's lease")
	}
}

// holdReplies lets a provider do its work, and keeps back its replies until release is closed.
func holdReplies(provider http.Handler, release <-chan struct{}) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		reply := httptest.NewRecorder()
		provider.ServeHTTP(reply, req)
		select {
		case <-release:
		case <-req.Context().Done():
		}
		maps.Copy(w.Header(), reply.Header())
		w.WriteHeader(reply.Code)
		_, _ = reply.Body.WriteTo(w)
	})
}

// awaitPutBack waits until every open hint has been taken at least once.
func (r *rig) awaitPutBack() {
	r.Until("the events are put back", func() bool {
		return apptest.Value[bool](r.Rig, `
			SELECT coalesce(bool_and(leased_until IS NULL AND due_at > received_at + interval '10 ms'), false) FROM outbox.hints WHERE forget_at IS NULL`)
	})
}

func TestErasingLeavesNoAddressInAnyEvent(t *testing.T) {
	t.Parallel()
	r := newRig(t, apptest.Options{})
	r.Destination(apptest.Email).Retention = 200 * time.Millisecond
	r.start()
	r.Enqueue("mail", apptest.Email, apptest.EmailPayload)
	id := r.Await("mail", dedupe.StateSent).ProviderID
	r.deliver(apptest.Email, r.Resend.Events().Take()...)
	r.Until("it is erased", func() bool { return apptest.Value[bool](r.Rig, `SELECT payload IS NULL FROM outbox.messages`) })
	r.Must(r.Resend.Happen(id, fakeresend.EventComplained, ""))
	r.deliver(apptest.Email, r.Resend.Events().Take()...)

	r.wantEvents("mail", "email.complained", "email.delivered")
	if n := apptest.Value[int](r.Rig, `SELECT count(detail) FROM outbox.provider_events`); n != 0 {
		t.Errorf("%d details are left", n)
	}
	r.Until("the stored events are gone", func() bool { return apptest.Value[int](r.Rig, `SELECT count(*) FROM outbox.hints`) == 0 })
	r.Exec(`DELETE FROM outbox.messages`)
	if n := apptest.Value[int](r.Rig, `SELECT count(*) FROM outbox.message_events`); n != 0 {
		t.Errorf("%d events outlive their message", n)
	}
}
