//go:build release

package release

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
)

func TestReleasedBinaryPutsNoOldDefinitionBack(t *testing.T) {
	eachRelease(t, func(t *testing.T, released version) {
		s := install(t, released)
		s.upgrade()
		want := s.definitions()
		s.ok(released, s.owner, "migrate")
		s.ok(released, s.owner, "run", "--migrate", "--drain")
		s.ok(released, s.dispatcher, "run", "--migrate", "--drain")
		s.grantNewRoles(released)
		got := s.definitions()
		want.mustSurviveIn(t, got)
		got.mustSurviveIn(t, want) // Nothing that the upgrade dropped is back.
	})
}

// The release grants only the functions that it knows. So what it calls must not
// need a right to a newer one.
func TestRolesThatTheReleaseGrantsOnTheNewSchemaWork(t *testing.T) {
	eachRelease(t, func(t *testing.T, released version) {
		s := install(t, released)
		s.upgrade()
		s.grantNewRoles(released)
		s.ok(released, s.dispatcher, "run", "--drain")
		s.populate(released).stop()
		granted := s.calls()

		s.grantNewRoles(current)
		granted.mustSurviveIn(t, s.calls())
	})
}

// definitions has the text of every function, trigger and view.
func (s *site) definitions() facts {
	return s.query(`
		SELECT 'function ' || oid::regprocedure::text, pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = 'outbox'::regnamespace
		UNION ALL
		SELECT format('trigger %s on %s', tgname, relname), pg_get_triggerdef(t.oid)
		FROM pg_trigger t JOIN pg_class c ON c.oid = tgrelid WHERE relnamespace = 'outbox'::regnamespace
		UNION ALL
		SELECT 'view ' || viewname, definition FROM pg_views WHERE schemaname = 'outbox'`)
}

// catalog describes the schema's shape, and what each granted role may do.
func (s *site) catalog() facts {
	return s.query(current.read(s.t, "test/release/testdata/catalog.sql"), s.dispatcher.name, s.producer.name, s.receiver.name)
}

// calls runs testdata/calls.sql, and gives each statement's rows or SQLSTATE.
// Each paragraph is a transaction of its own, which is rolled back.
func (s *site) calls() facts {
	s.t.Helper()
	roles := map[string]role{"producer": s.producer, "receiver": s.receiver, "dispatcher": s.dispatcher, "owner": s.owner}
	f, number := facts{}, 0
	for paragraph := range strings.SplitSeq(current.read(s.t, "test/release/testdata/calls.sql"), "\n\n") {
		as := roles[captures(s.t, `(?m)^-- As the (\w+)`, paragraph)[0]]
		tx, err := as.db.Begin(s.t.Context())
		must(s.t, err)
		for line := range strings.SplitSeq(paragraph, "\n") {
			if number++; line != "" && !strings.HasPrefix(line, "--") {
				f[fmt.Sprintf("calls.sql:%d: %s", number, line)] = strings.ReplaceAll(s.call(tx.Conn().PgConn(), line), as.name, "ROLE")
			}
		}
		must(s.t, tx.Rollback(s.t.Context()))
		number++ // the blank line
	}
	return f
}

// call runs one statement inside a transaction, which goes on after an error.
func (s *site) call(conn *pgconn.PgConn, statement string) string {
	results, err := conn.Exec(s.t.Context(), "SAVEPOINT call; "+statement).ReadAll()
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		// A mistyped statement would fail in the same way in every version.
		if strings.HasPrefix(refusal.Code, "42") && refusal.Code != insufficientPrivilege {
			s.t.Errorf("%s: %v", statement, err)
		}
		must(s.t, conn.Exec(s.t.Context(), "ROLLBACK TO call").Close())
		return "SQLSTATE " + refusal.Code
	}
	must(s.t, err)
	last := results[len(results)-1]
	text := last.CommandTag.String()
	for _, row := range last.Rows {
		text += " |"
		for _, value := range row {
			if value == nil {
				text += " NULL"
			} else {
				text += fmt.Sprintf(" %q", value)
			}
		}
	}
	return timestamp.ReplaceAllString(text, "TIME")
}

const insufficientPrivilege = "42501"
