package app_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/migrations"
)

// ear listens for rings as a daemon does.
type ear struct {
	*apptest.Rig
	conn    *pgx.Conn
	channel string
}

func newEar(r *apptest.Rig) ear {
	conn, err := pgx.Connect(r.T.Context(), r.Config.Database.URL.Reveal())
	r.Must(err)
	r.T.Cleanup(func() { _ = conn.Close(r.T.Context()) })
	e := ear{r, conn, apptest.Value[string](r, `SELECT outbox.ring_channel()`)}
	_, err = conn.Exec(r.T.Context(), `LISTEN `+e.channel)
	r.Must(err)
	return e
}

// askFor renews the request for rings, so many seconds ahead.
func askFor(r *apptest.Rig, seconds int) {
	r.Exec(`SELECT setval('outbox.listening_until', date_part('epoch', now())::bigint + $1)`, seconds)
}

// wantRings counts the rings since its last call. Notifications come in order of commit, so its own marks the end.
func (e ear) wantRings(want int, when string) {
	e.T.Helper()
	e.Exec(`SELECT pg_notify($1, 'end')`, e.channel)
	for rings := 0; ; rings++ {
		heard, err := e.conn.WaitForNotification(e.T.Context())
		if e.Must(err); heard.Payload == "" {
			continue
		}
		if rings != want {
			e.T.Errorf("%d rings %s, want %d", rings, when, want)
		}
		return
	}
}

const enqueueSQL = `SELECT outbox.enqueue('%s', 'crm', '1')`

func TestProducersRingOnlyWhileAskedOneAtATimeAndNeverFail(t *testing.T) {
	r := newRigWithServer(t, nil)
	e, producer := newEar(r), r.As(migrations.Producer)
	producer.Enqueue("unasked", apptest.CRM, "1")
	e.wantRings(0, "before anybody asked")
	askFor(r, 3600)
	producer.Enqueue("asked", apptest.CRM, "1")
	producer.EnqueueMany("many/", apptest.CRM, "1", 10)
	e.wantRings(2, "for two transactions")

	long := producer.LockWith(fmt.Sprintf(enqueueSQL, "long"))
	producer.Enqueue("beside", apptest.CRM, "1")
	e.wantRings(0, "while another transaction is about to ring")
	for renewal := range 3 {
		askFor(r, 3700+10*renewal)
		_, err := long.Exec(t.Context(), migrations.Rename(fmt.Sprintf(enqueueSQL, fmt.Sprint("long/", renewal)), r.Store.Schema()))
		r.Must(err)
		producer.Enqueue(fmt.Sprint("later/", renewal), apptest.CRM, "1")
	}
	e.wantRings(3, "beside a long transaction")
	if locks := apptest.Value[int](r, `SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'`); locks != 1 {
		t.Errorf("the long transaction has %d locks", locks)
	}
	r.Must(long.Commit(t.Context()))
	e.wantRings(1, "for the long transaction")

	askFor(r, -1)
	producer.Enqueue("lapsed", apptest.CRM, "1")
	e.wantRings(0, "after the request lapsed")

	// A listener in a transaction is as stuck as one that is frozen.
	askFor(r, 3600)
	stuck := newEar(r)
	_, err := stuck.conn.Exec(t.Context(), `BEGIN`)
	r.Must(err)
	r.Exec(`SELECT count(pg_notify('other', repeat('x', 7900) || i)) FROM generate_series(1, 1200) i`)
	producer.Enqueue("stuck", apptest.CRM, "1")
	e.wantRings(0, "while the server's queue fills")
}

func TestAProducerCanPrepareItsTransactionWhileADaemonRuns(t *testing.T) {
	r := newRigWithServer(t, map[string]string{"max_prepared_transactions": "1"})
	d := r.Start()
	r.Until("the daemon says why it polls", func() bool { return strings.Contains(d.Log(), "while max_prepared_transactions is above 0") })
	// As when the server has just been restarted with that setting.
	askFor(r, 3600)
	tx := r.LockWith(fmt.Sprintf(enqueueSQL, "k") + `; PREPARE TRANSACTION 'k'`)
	_, err := tx.Exec(t.Context(), `COMMIT PREPARED 'k'`)
	r.Must(err)
	r.Await("k", "sent")
}

// newRigWithServer is for a test that depends on the server's settings, or on its queue of notifications.
func newRigWithServer(t *testing.T, settings map[string]string) *apptest.Rig {
	t.Helper()
	t.Parallel()
	return apptest.New(t, apptest.Options{DatabaseURL: privateServer(t, settings).URL()})
}
