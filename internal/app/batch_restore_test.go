package app_test

import (
	"testing"
	"time"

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

// doubtAll is all that the first release's command does before its looks.
func doubtAll(r *apptest.Rig) {
	r.T.Helper()
	_, err := r.Store.DoubtAll(r.T.Context(), apptest.Email)
	r.Must(err)
}

// forgetAll leaves the database as a backup from before the first insert would have it.
func forgetAll(r *apptest.Rig) { r.Exec(`DELETE FROM outbox.messages`) }

func TestAfterARestoreBulkEmailsAreLookedUpAndNeverResent(t *testing.T) {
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

func TestARestoreOfAnIdleBackupRepeatsNoEmailThatIsInsertedAgain(t *testing.T) {
	for name, c := range map[string]struct{ backup, edit string }{
		"it knows of batches":      {`SELECT`, `SELECT`},
		"it predates them":         {`UPDATE outbox.lanes SET batch_window = NULL`, `SELECT`},
		"it predates the lane":     {`DELETE FROM outbox.lanes`, `SELECT`},
		"the emails become urgent": {`SELECT`, `UPDATE outbox.messages SET priority = 1`},
	} {
		t.Run(name, func(t *testing.T) {
			r := batching(t, 6)
			enqueueBulk(r, "lost", 3)
			r.Drain()
			forgetAll(r)
			r.Exec(c.backup)
			doubtAll(r)
			enqueueBulk(r, "lost", 4)
			r.Exec(c.edit)
			r.Start()
			r.AwaitCount(dedupe.StateSent, 4)
			wantEmails(r, 4)
		})
	}
}

func TestARestoreThatUndoesAnEditRepeatsNoEmail(t *testing.T) {
	for name, before := range map[string]string{"priority": `priority => 2`, "send_before": `priority => 3, send_before => now() + '1 day'`} {
		t.Run(name, func(t *testing.T) {
			r := batching(t, 6)
			backup := `SELECT outbox.enqueue('edited' || i, 'email', json_build_object('to', 'a@acme.test', 'subject', 'edited' || i, 'text', 'Hi'), ` +
				before + `) FROM generate_series(1, 2) i`
			enqueueBulk(r, "first", 1)
			r.Exec(backup)
			r.Exec(`SELECT outbox.cancel('edited2')`)
			r.Exec(`UPDATE outbox.messages SET priority = 3, send_before = NULL`)
			r.Exec(`SELECT outbox.retry('edited2')`)
			r.Drain()
			wantEmails(r, 3)
			forgetAll(r)
			r.Exec(backup)
			restore(r)
			r.Start()
			r.AwaitCount(dedupe.StateSent, 2)
			wantEmails(r, 3)
		})
	}
}

func TestAfterARestoreAnUrgentEmailGoesAheadOfTheLooks(t *testing.T) {
	for name, afterRestore := range map[string]func(*apptest.Rig){
		"before any look": doubtAll,
		"after the first": func(r *apptest.Rig) { restore(r); r.Exec(`SELECT outbox.retry(dedupe_key) FROM outbox.messages`) },
	} {
		t.Run(name, func(t *testing.T) {
			r := batching(t, 6)
			s := r.Settings(apptest.Email)
			s.Settle = time.Hour
			r.Drain()
			enqueueBulk(r, "bulk", 3)
			afterRestore(r)
			r.Enqueue("normal", apptest.Email, apptest.EmailPayload)
			s.Rate = 0.001 // There is one slot.
			r.Start()
			r.Await("normal", dedupe.StateSent)
		})
	}
}
