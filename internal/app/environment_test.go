package app_test

import (
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app"
	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

// inEnvironment is the same outbox and fakes, as a process of another environment has them.
func inEnvironment(r *apptest.Rig, name string) *apptest.Rig {
	other, cfg := *r, *r.Config
	cfg.Environment, other.Config = name, &cfg
	var err error
	other.Store, err = app.Open(r.T.Context(), &cfg)
	r.Must(err)
	r.T.Cleanup(other.Store.Close)
	return &other
}

func awaitShutOut(r *apptest.Rig, d *apptest.Daemon, why string) {
	r.T.Helper()
	r.Until("the log says why", func() bool { return strings.Contains(d.Log(), why) })
	if status, body := r.Get(d.URL + "/readyz"); status != http.StatusServiceUnavailable || !strings.Contains(body, why) {
		r.T.Errorf("readiness: %d %s", status, body)
	}
	if status, _ := r.Get(d.URL + "/healthz"); status != http.StatusOK {
		r.T.Errorf("health: %d", status)
	}
}

func TestFirstStampStopsARunningDaemonThatHasNoEnvironment(t *testing.T) {
	t.Parallel()
	r := apptest.New(t, apptest.Options{})
	d := r.Start()
	production := inEnvironment(r, "production")
	production.Drain()
	r.Enqueue("hook", apptest.CRM, apptest.WebhookPayload)
	awaitShutOut(r, d, "this process has none")

	// The routine refuses too, for a caller that does not ask first.
	_, err := r.Store.Exec(t.Context(), `SELECT outbox.claim_lane(l, 1, '1 minute', 0, 1, 0, 0) FROM outbox.lanes l`)
	if !errors.Is(err, outbox.ErrOtherEnvironment) || r.Receiver.Count("hook") != 0 {
		t.Errorf("%v, with %d sent", err, r.Receiver.Count("hook"))
	}
	production.Drain()
	r.Await("hook", dedupe.StateSent)
}

func TestDaemonSendsNothingFromABackupWithNoStampUntilItIsMarked(t *testing.T) {
	t.Parallel()
	r := inEnvironment(apptest.New(t, apptest.Options{}), "staging")
	d := r.Start()
	r.Exec(`WITH restored AS (DELETE FROM outbox.environment) SELECT outbox.enqueue('old', 'crm', '{}')`)
	awaitShutOut(r, d, "lost its stamp")
	r.Must(r.Store.MarkCopy(t.Context(), "production"))
	r.Enqueue("new", apptest.CRM, apptest.WebhookPayload)
	r.Await("new", dedupe.StateSent)
	if row := r.Row("old"); row.ErrorCode != "copied" || r.Receiver.Count("old") != 0 {
		t.Errorf("%+v", row)
	}
}

func TestMarkingThatWasCutShortSendsNothingAndCanBeFinished(t *testing.T) {
	t.Parallel()
	r := inEnvironment(apptest.New(t, apptest.Options{}), "staging")
	r.Enqueue("old", apptest.CRM, apptest.WebhookPayload)
	r.Exec(`SELECT outbox.begin_marking('production')`)
	r.Enqueue("new", apptest.CRM, apptest.WebhookPayload)
	if err := r.Store.CheckStamp(t.Context()); err == nil || !strings.Contains(err.Error(), "run again") {
		t.Errorf("an unfinished marking gives %v", err)
	}
	r.Must(r.Store.MarkCopy(t.Context(), "production"))
	r.Drain()
	if r.Receiver.Count("old") != 0 || r.Receiver.Count("new") != 1 {
		t.Errorf("old: %+v, new: %+v", r.Row("old"), r.Row("new"))
	}

	// Ids start again in an emptied ledger.
	r.Exec(`TRUNCATE outbox.messages RESTART IDENTITY`)
	r.Enqueue("first", apptest.CRM, apptest.WebhookPayload)
	r.Drain()
	r.Await("first", dedupe.StateSent)
}

func TestMarkingCoversAnInsertThatWasStillOpen(t *testing.T) {
	t.Parallel()
	r := inEnvironment(apptest.New(t, apptest.Options{}), "staging")
	open := r.LockWith(`SELECT outbox.enqueue('slow', 'crm', '{}')`)
	r.Enqueue("quick", apptest.CRM, apptest.WebhookPayload)
	marked := make(chan error, 1)
	go func() { marked <- r.Store.MarkCopy(t.Context(), "production") }()
	r.Until("the marking waits", func() bool {
		return len(marked) > 0 || apptest.Value[bool](r, `SELECT EXISTS (SELECT FROM pg_locks JOIN pg_stat_activity USING (pid)
			WHERE datname = current_database() AND relation = 'outbox.messages'::regclass AND NOT granted)`)
	})
	r.Must(open.Commit(t.Context()))
	r.Must(<-marked)
	if n := r.Count(dedupe.StateCancelled); n != 2 {
		t.Errorf("%d were cancelled, want 2", n)
	}
}

func TestCopiedMessageThatIsForcedBackIntoTheQueueIsNeverLeased(t *testing.T) {
	t.Parallel()
	r := inEnvironment(apptest.New(t, apptest.Options{}), "staging")
	r.Enqueue("old", apptest.Billing, apptest.ChargePayload)
	r.Exec(`SELECT outbox.begin_marking('production')`)
	r.Exec(`UPDATE outbox.environment SET marking = false; UPDATE outbox.queue SET caution = 'server_error'`)
	if leased, err := r.Store.LeaseOverdue(t.Context(), apptest.Billing, r.Settings(apptest.Billing).Policy(), time.Minute, 0, 10); err != nil || len(leased) > 0 {
		t.Errorf("%d leased for a look, %v", len(leased), err)
	}
	r.Enqueue("new", apptest.Billing, apptest.ChargePayload)
	r.Start()
	r.Await("new", dedupe.StateSent)
	if n := apptest.Value[int](r, `SELECT count(*) FROM outbox.queue WHERE lease_id IS NULL AND tried_since IS NULL`); n != 1 || r.Stripe.Effects("old") != 0 {
		t.Errorf("the copied message was claimed: %+v", r.Row("old"))
	}
}
