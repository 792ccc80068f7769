package jobs_test

import (
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/jobs"
	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

func TestDatabaseThatRefusedAConnectionHasNotTakenThePeriod(t *testing.T) {
	b := newBooks(t)
	attempt := b.claim("p", time.Hour)
	closed, err := pgx.ParseConfig(pgtest.URL(t))
	b.Must(err)
	closed.Database = "template0" // It never accepts connections.
	_, refusal := pgx.ConnectConfig(t.Context(), closed)

	err = jobs.Fenced(b.Ledger, t.Context(), attempt, jobs.StateDone, refusal)
	if errors.Is(err, jobs.ErrLost) || !outbox.Unreachable(err) {
		t.Fatalf("the write will not be tried again: %v", err)
	}
}
