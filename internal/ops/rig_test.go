package ops_test

import (
	"os"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app"
	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
	"github.com/outbox-dispatcher/dispatcher/internal/ops"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

func newRig(t *testing.T) *apptest.Rig {
	t.Parallel()
	return apptest.New(t, apptest.Options{})
}

func operator(r *apptest.Rig) *ops.Operator { return app.Operator(r.Config, r.Store) }
