package migrations

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/localpg"
	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
)

func TestPrintedScriptLeavesWhatUpLeaves(t *testing.T) {
	t.Parallel()
	want := reference(t)
	for name, alreadyApplied := range map[string]int64{"from nothing": 0, "as an upgrade": 1, "when current": Latest()} {
		t.Run(name, func(t *testing.T) {
			conn := connect(t, pgtest.Database(t))
			if _, err := up(t.Context(), conn.Config(), "outbox", embedded()[:alreadyApplied]); err != nil {
				t.Fatal(err)
			}
			execute(t, conn, Print("outbox"))
			if describe(t, conn, "outbox") != want {
				t.Error("the schema differs from the one that Up makes")
			}
			mustApply(t, conn.Config(), "outbox", 0)
		})
	}
}

func TestPrintedScriptStaysInsideTheCallersTransaction(t *testing.T) {
	t.Parallel()
	conn, schema := connect(t, pgtest.URL(t)), pgtest.Schema(t)
	execute(t, conn, "BEGIN;"+Print(schema))
	wantVersion(t, conn, schema, Latest())
	execute(t, conn, "ROLLBACK")
	wantVersion(t, conn, schema, 0)
}

func TestPsqlRunsTheScriptAndAppliesNothingAfterAFailure(t *testing.T) {
	t.Parallel()
	// A server of our own, because it comes with a psql.
	server, err := localpg.Start(t.Context(), localpg.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Stop() })
	conn := connect(t, server.URL())
	psql := func(input string) string {
		cmd := exec.CommandContext(t.Context(), filepath.Join(server.BinDir(), "psql"), "--no-psqlrc", "--quiet", server.URL())
		cmd.Stdin = strings.NewReader(input)
		output, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("psql: %v: %s", err, output)
		}
		return string(output)
	}

	if output := psql(Print("outbox")); output != "" {
		t.Errorf("psql complained: %s", output)
	}
	wantVersion(t, conn, "outbox", Latest())

	psql(script([]migration{{1, "001_a.sql", "SELECT"}, {2, "002_b.sql", "SELECT 1/0"}, {3, "003_c.sql", "SELECT"}}, "broken"))
	wantVersion(t, conn, "broken", 1)
}
