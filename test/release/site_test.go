//go:build release

package release

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
)

// role is a database login. None is a superuser.
type role struct {
	name, url string
	db        *pgxpool.Pool
}

// site is one user's installation: a database, its roles, and fake providers.
type site struct {
	t   *testing.T
	dir string
	*providers

	databaseURL                           string
	owner, dispatcher, producer, receiver role
	roleNames                             []string
	// configs has each version's configuration file.
	configs map[version]string
}

// install has a version create the schema, and grant the roles their rights.
func install(t *testing.T, v version) *site {
	t.Helper()
	s := &site{t: t, dir: t.TempDir(), providers: newProviders(t), configs: map[version]string{}}
	// Clean-ups run last first, and a role can be dropped only after its database.
	t.Cleanup(func() {
		if s.roleNames != nil {
			s.administer("DROP ROLE " + strings.Join(s.roleNames, ", "))
		}
	})
	s.databaseURL = pgtest.Database(t)
	s.owner = s.newRole()
	s.administer(fmt.Sprintf("GRANT CREATE ON DATABASE %s TO %s", s.owner.db.Config().ConnConfig.Database, s.owner.name))
	s.grantNewRoles(v)
	return s
}

// grantNewRoles replaces every role but the owner.
func (s *site) grantNewRoles(v version) {
	s.t.Helper()
	s.dispatcher, s.producer, s.receiver = s.newRole(), s.newRole(), s.newRole()
	s.ok(v, s.owner, "migrate",
		"--grant", "dispatcher="+s.dispatcher.name, "--grant", "producer="+s.producer.name, "--grant", "receiver="+s.receiver.name)
}

// upgrade leaves out --grant, so the roles have only what the release gave them.
func (s *site) upgrade() {
	s.t.Helper()
	s.ok(current, s.owner, "migrate")
}

func (s *site) newRole() role {
	s.t.Helper()
	name, password := "test_"+strings.ToLower(rand.Text()), rand.Text()
	s.administer(fmt.Sprintf("CREATE ROLE %s LOGIN PASSWORD '%s'", name, password))
	s.roleNames = append(s.roleNames, name)
	address, err := url.Parse(s.databaseURL)
	must(s.t, err)
	address.User = url.UserPassword(name, password)
	db, err := pgxpool.New(s.t.Context(), address.String())
	must(s.t, err)
	s.t.Cleanup(db.Close)
	return role{name, address.String(), db}
}

// administer does not use the test's context, which ends before the clean-ups.
func (s *site) administer(sql string) {
	s.t.Helper()
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, pgtest.URL(s.t))
	must(s.t, err)
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, sql)
	must(s.t, err)
}

func (s *site) exec(as role, sql string, args ...any) {
	s.t.Helper()
	if _, err := as.db.Exec(s.t.Context(), sql, args...); err != nil {
		s.t.Fatalf("%s: %v", sql, err)
	}
}

// query turns rows of two texts, a name and a value, into facts.
func (s *site) query(sql string, args ...any) facts {
	s.t.Helper()
	found := facts{}
	var name, value string
	rows, _ := s.owner.db.Query(s.t.Context(), sql, args...) // ForEachRow returns the error.
	if _, err := pgx.ForEachRow(rows, []any{&name, &value}, func() error { found[name] = value; return nil }); err != nil {
		s.t.Fatalf("%s: %v", sql, err)
	}
	return found
}

// await waits until each key's message is in the state given. A pending message
// that has an error is "pending: " and the error's code.
func (s *site) await(states facts) {
	s.t.Helper()
	var broken []string
	if !eventually(func() bool {
		broken = states.brokenBy(s.query(`
			SELECT dedupe_key, concat_ws(': ', state, CASE WHEN state = 'pending' THEN error_code END) FROM outbox.messages`))
		return broken == nil
	}) {
		s.t.Fatalf("messages never reached their states:\n%s", strings.Join(broken, "\n"))
	}
}
