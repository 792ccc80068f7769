package migrations

import (
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
)

func TestARoleThatCouldReadEveryTableCanReadWhatStatusAndShowNowNeed(t *testing.T) {
	t.Parallel()
	admin := connect(t, pgtest.Database(t))
	mustReach(t, admin.Config(), "outbox", embedded()[:firstRelease])
	monitor, narrow := newRole(t, admin).User, newRole(t, admin).User
	execute(t, admin, "GRANT SELECT ON ALL TABLES IN SCHEMA outbox TO "+monitor+"; GRANT SELECT ON outbox.lanes TO "+narrow)
	mustReach(t, admin.Config(), "outbox", embedded())

	// A producer's commands read what an operator's do. These views are for applications alone.
	for _, right := range producerTables {
		if right.privileges == "SELECT" && right.table != "provider_events" && right.table != "payments" &&
			!query[bool](t, admin, "SELECT has_table_privilege($1, $2, 'SELECT')", monitor, "outbox."+right.table) {
			t.Errorf("it may not read %s", right.table)
		}
	}
	if query[bool](t, admin, "SELECT has_table_privilege($1, 'outbox.approvals', 'SELECT')", narrow) {
		t.Error("a role that could read no message may read the approvals")
	}
}
