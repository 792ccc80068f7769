package migrations

import (
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
)

const regenerate = "run: go generate ./migrations"

func currentRoutines(t *testing.T) []routine {
	t.Helper()
	routines, err := readRoutines(os.DirFS("."))
	if err != nil {
		t.Fatal(err)
	}
	return routines
}

func TestUnreleasedMigrationIsWhatItsSourcesGenerate(t *testing.T) {
	t.Parallel()
	name, want, err := Generate(os.DirFS("."))
	if err != nil {
		t.Fatal(err)
	}
	got, _ := files.ReadFile(name) // It is absent while nothing has changed since the release.
	if string(got) != want {
		t.Errorf("%s is out of date; %s", name, regenerate)
	}
}

// PostgreSQL is the judge here, so a mistake of the generator's parser shows too.
func TestMigrationsLeaveExactlyTheRoutinesOfTheFolder(t *testing.T) {
	t.Parallel()
	conn := connect(t, pgtest.Database(t))
	mustApply(t, conn.Config(), "outbox", Latest())

	// Replacing a routine writes its catalog row, which then bears this transaction's id.
	migrated := describe(t, conn, "outbox")
	execute(t, conn, "BEGIN")
	err := eachFile(os.DirFS("."), "routines/*.sql", func(name, sql string) error {
		if _, err := conn.Exec(t.Context(), Rename(sql, "outbox")); err != nil {
			return &fs.PathError{Op: "load", Path: name, Err: err}
		}
		return nil
	})
	if err != nil {
		t.Fatalf("%v; %s", err, regenerate)
	}
	wantSameLines(t, "loading routines/ changes the migrated schema; "+regenerate, describe(t, conn, "outbox"), migrated)

	homeless := query[[]string](t, conn, `
		SELECT coalesce(array_agg(name), '{}') FROM (
			SELECT oid::regprocedure::text, xmin FROM pg_proc WHERE pronamespace = 'outbox'::regnamespace
			UNION ALL SELECT ev_class::regclass::text, xmin FROM pg_rewrite WHERE starts_with(ev_class::regclass::text, 'outbox.')
			UNION ALL SELECT tgname || ' ON ' || tgrelid::regclass::text, xmin FROM pg_trigger WHERE NOT tgisinternal
		) routines (name, written_by)
		WHERE written_by <> pg_current_xact_id()::xid`)
	if len(homeless) > 0 {
		t.Errorf("the migrations create %q, which routines/ lacks; add them there, or %s", homeless, regenerate)
	}
}

func TestOlderBinaryPutsNoOlderRoutineBack(t *testing.T) {
	t.Parallel()
	conn := connect(t, pgtest.Database(t))
	const edited = "CREATE OR REPLACE FUNCTION outbox.new_secret() RETURNS text LANGUAGE sql RETURN 'newer';"
	newer := withMigration(edited)
	mustReach(t, conn.Config(), "outbox", newer)
	want := describe(t, conn, "outbox")

	for _, older := range [][]migration{newer[:firstRelease], embedded()} {
		if applied, err := up(t.Context(), conn.Config(), "outbox", older); applied != 0 || err != nil {
			t.Errorf("a binary at version %d applied %d migrations, with error %v", len(older), applied, err)
		}
		execute(t, conn, script(older, "outbox"))
	}
	wantSameLines(t, "the schema changed", describe(t, conn, "outbox"), want)
}

func TestOnlyTheFallBackKnowsASendersName(t *testing.T) {
	t.Parallel()
	// A name alone in quotes or in an array, or a provider's name in a sentence.
	named := regexp.MustCompile(`['"{,](stripe|resend|webhook)['"},]|Stripe|Resend`)
	var knowing []string
	for _, r := range currentRoutines(t) {
		_, rest, _ := strings.Cut(r.sql, r.name)
		if named.MatchString(rest) {
			knowing = append(knowing, r.name)
		}
	}
	if slices.Sort(knowing); !slices.Equal(knowing, []string{"has_trait", "kind_at"}) {
		t.Errorf("%q know a sender's name; only has_trait and kind_at may, and the others ask them", knowing)
	}
}
