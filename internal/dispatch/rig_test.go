package dispatch

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/secret"
	"github.com/outbox-dispatcher/dispatcher/migrations"
)

func TestMain(m *testing.M) { os.Exit(pgtest.MainWithoutLeaks(m)) }

// rig is a migrated outbox with one destination, "crm", whose messages may repeat.
// The package apptest has a fuller one, but imports this package.
type rig struct {
	*testing.T
	store *outbox.Store
}

func newRig(t *testing.T) rig {
	r := rig{T: t}
	var err error
	r.store, err = outbox.Open(t.Context(), outbox.Options{URL: secret.New(pgtest.URL(t)), Schema: pgtest.Schema(t)})
	r.must(err)
	t.Cleanup(r.store.Close)
	_, err = r.store.Migrate(t.Context())
	r.must(err)
	r.must(r.store.Register(t.Context(), "crm", "test", hooks.Policy(), time.Hour))
	return r
}

func (r rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r rig) exec(sql string, args ...any) {
	r.Helper()
	_, err := r.store.Exec(r.Context(), sql, args...)
	r.must(err)
}

// hold runs SQL in a transaction that stays open until the test ends.
func (r rig) hold(sql string) {
	r.Helper()
	conn, err := pgx.Connect(r.Context(), pgtest.URL(r.T))
	r.must(err)
	r.Cleanup(func() { _ = conn.Close(context.Background()) })
	_, err = conn.Exec(r.Context(), "BEGIN; "+migrations.Rename(sql, r.store.Schema()))
	r.must(err)
}

func (r rig) count(sql string, args ...any) int {
	r.Helper()
	n, err := outbox.Value[int](r.Context(), r.store, sql, args...)
	r.must(err)
	return n
}

// fill replaces all messages by n due ones, each with a payload of that many bytes.
func (r rig) fill(destination string, n, size int) {
	r.Helper()
	r.exec(`TRUNCATE outbox.messages`)
	r.exec(`INSERT INTO outbox.endpoints (id, url) SELECT $1, 'https://hooks.acme.test' WHERE $2 ON CONFLICT DO NOTHING`,
		destination, outbox.IsEndpoint(destination))
	r.exec(`INSERT INTO outbox.lanes (destination) VALUES ($1) ON CONFLICT DO NOTHING`, destination)
	r.exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload)
		SELECT 'k' || i, $1, to_json(repeat('x', $3::integer - 2)) FROM generate_series(1, $2::integer) i`, destination, n, size)
}

func (r rig) claim(plan outbox.Plan) []*outbox.Message {
	r.Helper()
	claimed, _, err := r.store.Claim(r.Context(), plan)
	r.must(err)
	return claimed
}
