//go:build pgbouncer

package app_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

func TestSerializableSQLASCIIDatabaseWorksThroughPgBouncer(t *testing.T) {
	t.Parallel()
	database := pgtest.EncodedDatabase(t, "SQL_ASCII")
	direct := apptest.New(t, apptest.Options{DatabaseURL: database})
	direct.Exec(`ALTER DATABASE ` + apptest.Value[string](direct, `SELECT current_database()`) + ` SET default_transaction_isolation = serializable`)
	pooled := pgtest.PgBouncer(t, database)
	r := apptest.New(t, apptest.Options{DatabaseURL: pooled + "&pgbouncer=true&schema=public&keepalives=1&tcp_user_timeout=9000"})
	const levels = `SELECT current_setting('default_transaction_isolation') || ', ' || current_setting('transaction_isolation')`
	if got := apptest.Value[string](r, levels); got != "serializable, read committed" {
		t.Errorf("the default and the level in use are %s", got)
	}

	daemons := []*apptest.Daemon{r.Start(), r.Start()}
	r.Enqueue("caf\xe9", apptest.CRM, apptest.WebhookPayload)
	r.EnqueueMany("café/", apptest.CRM, apptest.WebhookPayload, 200)
	r.AwaitCount(dedupe.StateSent, 200)
	r.Await("caf\xe9", dedupe.StateFailed)
	for _, d := range daemons {
		if d.Stop(); strings.Contains(d.Log(), "SQLSTATE") {
			t.Error("the database refused a statement")
		}
	}

	mistaken := apptest.New(t, apptest.Options{DatabaseURL: pooled + "&sslfactory=custom", Unmigrated: true})
	if _, err := mistaken.Store.Check(t.Context()); !errors.Is(err, outbox.ErrBadURL) || !strings.Contains(err.Error(), "sslfactory") {
		t.Errorf("a parameter that the pooler refuses gives %v", err)
	}
}
