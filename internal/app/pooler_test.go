//go:build pgbouncer

package app_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
)

func TestEverythingWorksThroughPgBouncerInTransactionMode(t *testing.T) {
	t.Parallel()
	r := apptest.New(t, apptest.Options{DatabaseURL: pgtest.PgBouncer(t, pgtest.Database(t))})
	firstCreate(r, fakestripe.DropAfter)
	daemons := []*apptest.Daemon{r.Start(), r.Start()}
	r.EnqueueMany("hook/", apptest.CRM, apptest.WebhookPayload, 500)
	r.EnqueueMany("mail/", apptest.Email, apptest.EmailPayload, 50)
	r.Enqueue("reply-lost", apptest.Billing, apptest.ChargePayload)
	enqueueOverdue(r, "overdue")
	r.AwaitCount(dedupe.StateSent, 552)

	hooks, mails := r.Receiver.Stats().Requests, r.Resend.Calls(fakeresend.OpSend)
	if lost, overdue := r.Stripe.Effects("reply-lost"), r.Stripe.Effects("overdue"); hooks != 500 || mails != 50 || lost != 1 || overdue != 1 {
		t.Errorf("%d webhooks, %d emails, and %d and %d charges", hooks, mails, lost, overdue)
	}
	r.Until("the lookout finds that it cannot listen", func() bool {
		return strings.Contains(daemons[0].Log()+daemons[1].Log(), "cannot listen through a pooler")
	})
	if apptest.Value[bool](r, `SELECT is_called FROM outbox.listening_until`) {
		t.Error("producers were asked to ring")
	}
	for _, d := range daemons {
		if status, _ := r.Get(d.URL + "/readyz"); status != http.StatusOK {
			t.Errorf("/readyz answers %d", status)
		}
		if _, page := r.Get(d.URL + "/metrics"); !strings.Contains(page, `dispatcher_oldest_due_seconds{destination="crm"} 0`) {
			t.Error("the metrics lack the backlog")
		}
		// The daemon retries a refused statement, so only its log would show one.
		if d.Stop(); strings.Contains(d.Log(), "SQLSTATE") {
			t.Error("the database refused a statement")
		}
	}
}
