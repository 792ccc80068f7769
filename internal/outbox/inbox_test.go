package outbox_test

import (
	"context"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/migrations"
)

const receiveSQL = `SELECT outbox.receive($1, $2)`

func TestReceiveIsTrueOnceForEachSourceAndID(t *testing.T) {
	r := newRig(t).As(migrations.Receiver)
	for _, want := range []bool{true, false} {
		for _, pair := range [][2]string{
			{"a", "id"}, {"b", "id"}, {"a", "ID"}, {"a", "é'; --"}, {strings.Repeat("s", 255), strings.Repeat("é", 512)},
		} {
			if got := apptest.Value[bool](r, receiveSQL, pair[0], pair[1]); got != want {
				t.Errorf("%q gave %t", pair, got)
			}
		}
	}
}

func TestConcurrentDuplicateWaitsAndWinsOnlyAfterARollback(t *testing.T) {
	r := newRig(t).As(migrations.Receiver)
	ctx, receive := t.Context(), migrations.Rename(receiveSQL, r.Store.Schema())
	connect := func() *pgx.Conn {
		conn, err := pgx.Connect(ctx, r.Config.Database.URL.Reveal())
		r.Must(err)
		t.Cleanup(func() { _ = conn.Close(context.WithoutCancel(ctx)) })
		return conn
	}
	first, second := connect(), connect()
	pid := second.PgConn().PID()
	for end, want := range map[string]bool{"COMMIT": false, "ROLLBACK": true} {
		_, err := first.Exec(ctx, "BEGIN")
		r.Must(err)
		_, err = first.Exec(ctx, receive, "a", end)
		r.Must(err)
		var got bool
		done := make(chan error, 1)
		go func() { done <- second.QueryRow(ctx, receive, "a", end).Scan(&got) }()
		r.Until("the duplicate waits", func() bool { return apptest.Value[bool](r, `SELECT cardinality(pg_blocking_pids($1)) > 0`, pid) })
		_, err = first.Exec(ctx, end)
		r.Must(err)
		if r.Must(<-done); got != want {
			t.Errorf("after %s the duplicate got %t", end, got)
		}
	}
}

func TestPruneInboxForgetsOnlyOlderIDs(t *testing.T) {
	owner := newRig(t)
	r := owner.As(migrations.Receiver)
	r.Exec(`SELECT outbox.receive(source, id) FROM unnest('{a,b}'::text[]) source, unnest('{29 days,31 days}'::text[]) id`)
	owner.Exec(`UPDATE outbox.inbox SET received_at = now() - webhook_id::interval`)
	if n := apptest.Value[int](r, `SELECT outbox.prune_inbox('30 days')`); n != 2 {
		t.Errorf("pruned %d", n)
	}
	if apptest.Value[bool](r, receiveSQL, "a", "29 days") || !apptest.Value[bool](r, receiveSQL, "a", "31 days") {
		t.Error("only the older id should be new again")
	}
	if n := apptest.Value[int](r, `SELECT outbox.prune_inbox('0')`); n != 3 {
		t.Errorf("pruning everything took %d", n)
	}
}

func TestInboxRefusesBadArgumentsAndOtherRoles(t *testing.T) {
	owner := newRig(t)
	r := owner.As(migrations.Receiver)
	for _, blank := range []string{`NULL`, `''`, `'  '`} {
		refused(r, "webhook_id must be", `SELECT outbox.receive('a', `+blank+`)`)
		refused(r, "source must be", `SELECT outbox.receive(`+blank+`, 'id')`)
	}
	refused(r, "webhook_id must be", `SELECT outbox.receive('a', repeat('é', 1024 / octet_length('é')) || 'x')`)
	refused(r, "source must be", receiveSQL, strings.Repeat("s", 256), "id")
	refused(r, "older_than must be", `SELECT outbox.prune_inbox(NULL)`)
	refused(r, "older_than must be", `SELECT outbox.prune_inbox('-1 second')`)

	for _, sql := range []string{`DELETE FROM outbox.inbox`, `SELECT FROM outbox.messages`, `SELECT outbox.enqueue('k', 'crm', '1')`} {
		refused(r, "permission denied", sql)
	}
	producer := owner.As(migrations.Producer)
	refused(producer, "permission denied", receiveSQL, "a", "id")
	refused(producer, "permission denied", `SELECT outbox.prune_inbox('0')`)
}
