package outbox

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
	"github.com/outbox-dispatcher/dispatcher/internal/secret"
)

func TestSettingsCostNoRoundTripAndEndWithTheTransaction(t *testing.T) {
	t.Parallel()
	s, err := Open(t.Context(), Options{URL: secret.New(pgtest.URL(t)), MaxConnections: 1})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	const show = `SELECT current_setting('transaction_isolation') || ' ' || current_setting('statement_timeout')`
	conn, err := s.pool.conns.Acquire(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if _, err := conn.Exec(t.Context(), `SET default_transaction_isolation = serializable; SET statement_timeout = '1h'`); err != nil {
		t.Error(err)
	}
	var wire strings.Builder
	conn.Conn().PgConn().Frontend().Trace(&wire, pgproto3.TracerOptions{})
	conn.Release()

	// The first call also asks for the statements' types.
	for range 2 {
		wire.Reset()
		if got, err := Value[string](t.Context(), s, show); got != "read committed 0" {
			t.Errorf("the store's transaction has %q, %v", got, err)
		}
	}
	// The pool pings a connection that has been idle.
	if trips := strings.Count(wire.String(), "ReadyForQuery") - strings.Count(wire.String(), "-- ping"); trips != 1 ||
		strings.Contains(wire.String(), "NoticeResponse") {
		t.Errorf("the call took %d round trips, or made the server warn:\n%s", trips, &wire)
	}
	var after string
	if err := s.pool.conns.QueryRow(t.Context(), show).Scan(&after); after != "serializable 1h" {
		t.Errorf("the session is left with %q, %v", after, err)
	}
}
