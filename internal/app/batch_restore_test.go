package app_test

import (
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app"
	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/reconcile"
)

// restore runs reconcile --after-restore.
func restore(r *apptest.Rig) {
	r.T.Helper()
	destinations, err := app.Destinations(r.T.Context(), r.Config, r.Store)
	r.Must(err)
	var all []*reconcile.Reconciler
	for _, d := range destinations {
		if d.Reconciler != nil {
			all = append(all, d.Reconciler)
			r.T.Cleanup(d.Sender.Close)
		}
	}
	_, err = app.Operator(r.Config, r.Store).Restore(r.T.Context(), all, func(reconcile.Summary) {})
	r.Must(err)
}

// forgetAll leaves the database as a backup from before the first insert would have it.
func forgetAll(r *apptest.Rig) { r.Exec(`DELETE FROM outbox.messages`) }

func TestAfterARestoreBulkEmailsAreLookedUpAndNeverResent(t *testing.T) {
	// The first release's command only puts rows in doubt, as DoubtAll does.
	doubtAll := func(r *apptest.Rig) {
		_, err := r.Store.DoubtAll(r.T.Context(), apptest.Email)
		r.Must(err)
	}
	unaware := func(r *apptest.Rig) { r.Exec(`UPDATE outbox.lanes SET batch_window = NULL`) }
	for name, afterRestore := range map[string]func(*apptest.Rig){
		"batch is off by now":         func(r *apptest.Rig) { r.Settings(apptest.Email).Batch = 0; restore(r) },
		"the backup predates batches": func(r *apptest.Rig) { unaware(r); restore(r) },
		"by the first release":        doubtAll,
		"by it, on such a backup":     func(r *apptest.Rig) { unaware(r); doubtAll(r) },
	} {
		t.Run(name, func(t *testing.T) {
			r := batching(t, 6)
			enqueueBulk(r, "bulk", 3)
			enqueueBulk(r, "lost", 2)
			r.Drain()
			forgetAll(r)
			enqueueBulk(r, "bulk", 4)
			r.Enqueue("normal", apptest.Email, `{"to": "a@acme.test", "subject": "normal", "text": "Hi"}`)
			afterRestore(r)
			enqueueBulk(r, "lost", 3)
			r.Start()
			r.AwaitCount(dedupe.StateSent, 7)
			wantUnknown(r, "batch_forgotten", 1)
			wantEmails(r, 7)
		})
	}
}

func TestAfterARestoreTheFirstReleaseSendsNoBulkEmailAndBatchesReturnWithTime(t *testing.T) {
	r := batching(t, 6)
	enqueueBulk(r, "doubted", 1)
	restore(r)
	enqueueBulk(r, "new", 1)
	r.Enqueue("normal", apptest.Email, apptest.EmailPayload)
	for key, want := range map[string]bool{"doubted1": false, "new1": false, "normal": true} {
		if got := firstReleaseBegins(r, key); got != want {
			t.Errorf("could the first release send %s? %t", key, got)
		}
	}
	forgetAll(r)
	r.Exec(`UPDATE outbox.lanes SET restored_at = restored_at - interval '23 hours'`)
	enqueueBulk(r, "bulk", 6)
	r.Drain()
	wantBatches(r, 6)
}
