package apptest

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/migrations"
)

// Patience is how long a test waits for a condition. It is no measure of speed.
const Patience = 60 * time.Second

// Exec runs SQL written for the schema "outbox". It works in a clean-up too.
func (r *Rig) Exec(sql string, args ...any) {
	r.T.Helper()
	_, err := r.Store.Exec(context.WithoutCancel(r.T.Context()), sql, args...)
	r.Must(err)
}

// LockWith runs SQL in an application's transaction, which stays open until it or the test ends.
func (r *Rig) LockWith(sql string) pgx.Tx {
	r.T.Helper()
	ctx := r.T.Context()
	conn, err := pgx.Connect(ctx, r.Config.Database.URL.Reveal())
	r.Must(err)
	r.T.Cleanup(func() { _ = conn.Close(context.Background()) })
	tx, err := conn.Begin(ctx)
	r.Must(err)
	_, err = tx.Exec(ctx, migrations.Rename(sql, r.Config.Database.Schema))
	r.Must(err)
	return tx
}

// Value runs SQL that yields one value.
func Value[T any](r *Rig, sql string, args ...any) T {
	r.T.Helper()
	value, err := outbox.Value[T](r.T.Context(), r.Store, sql, args...)
	r.Must(err)
	return value
}

// Enqueue inserts a message as a producer does.
func (r *Rig) Enqueue(key, destination, payload string) {
	r.T.Helper()
	r.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload) VALUES ($1, $2, $3::text::json)
		ON CONFLICT (dedupe_key) DO NOTHING`, key, destination, payload)
}

// EnqueueMany inserts messages with the keys prefix1 to prefixN.
func (r *Rig) EnqueueMany(prefix, destination, payload string, n int) {
	r.T.Helper()
	r.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload)
		SELECT $1::text || i, $2, $3::text::json FROM generate_series(1, $4::integer) i ON CONFLICT (dedupe_key) DO NOTHING`,
		prefix, destination, payload, n)
}

// Row is what a producer reads back.
type Row struct {
	State                            dedupe.State
	Attempts                         int
	ProviderID, ErrorCode, LastError string
	SentAt, FinishedAt               *time.Time
}

// Row reads a message.
func (r *Rig) Row(key string) Row {
	r.T.Helper()
	rows, err := outbox.Query(r.T.Context(), r.Store, pgx.RowToStructByPos[Row], `
		SELECT state, attempts, coalesce(provider_id, ''), coalesce(error_code, ''), coalesce(last_error, ''), sent_at, finished_at
		FROM outbox.messages WHERE dedupe_key = $1`, key)
	if err != nil || len(rows) != 1 {
		r.T.Fatalf("reading %q: %d rows, %v", key, len(rows), err)
	}
	return rows[0]
}

// Count is the number of messages in a state.
func (r *Rig) Count(state dedupe.State) int {
	r.T.Helper()
	return Value[int](r, `SELECT count(*) FROM outbox.messages WHERE state = $1`, state)
}

// Backlog is a destination's backlog, or the zero value if it has none.
func (r *Rig) Backlog(destination string) outbox.Backlog {
	r.T.Helper()
	lanes, err := r.Store.Backlogs(r.T.Context())
	r.Must(err)
	for _, l := range lanes {
		if l.Destination == destination {
			return l
		}
	}
	return outbox.Backlog{}
}

// Until waits for a condition. It asks less often as the wait goes on, since each
// question takes CPU from the work that the test is waiting for.
func (r *Rig) Until(what string, done func() bool) {
	r.T.Helper()
	const shortestPause, longestPause = 10 * time.Millisecond, 100 * time.Millisecond
	for began := time.Now(); !done(); time.Sleep(min(shortestPause+time.Since(began)/10, longestPause)) {
		if time.Since(began) > Patience {
			r.T.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Await waits for a message to reach a state, and fails at once if it finishes in another.
func (r *Rig) Await(key string, state dedupe.State) (row Row) {
	r.T.Helper()
	r.Until(key+" is "+string(state), func() bool {
		r.T.Helper()
		if row = r.Row(key); row.State != state && row.State.Finished() {
			r.T.Fatalf("%s should become %s, but is %+v", key, state, row)
		}
		return row.State == state
	})
	return row
}

// AwaitCount waits until n messages are in a state.
func (r *Rig) AwaitCount(state dedupe.State, n int) {
	r.T.Helper()
	r.Until("all are "+string(state), func() bool { return r.Count(state) == n })
}

// Get fetches a page.
func (r *Rig) Get(url string) (status int, body string) {
	r.T.Helper()
	req, err := http.NewRequestWithContext(r.T.Context(), http.MethodGet, url, nil)
	r.Must(err)
	resp, err := http.DefaultClient.Do(req)
	r.Must(err)
	defer func() { _ = resp.Body.Close() }()
	text, err := io.ReadAll(resp.Body)
	r.Must(err)
	return resp.StatusCode, string(text)
}
