package apptest

import (
	"crypto/rand"
	"net/url"
	"strings"

	"github.com/outbox-dispatcher/dispatcher/internal/app"
	"github.com/outbox-dispatcher/dispatcher/internal/secret"
	"github.com/outbox-dispatcher/dispatcher/migrations"
)

// Role makes a role with no rights, which lasts until the test ends. It returns the name, and a URL that logs in as it.
func (r *Rig) Role() (name, databaseURL string) {
	r.T.Helper()
	name, password := "test_"+strings.ToLower(rand.Text()), rand.Text()
	r.Exec(`CREATE ROLE ` + name + ` LOGIN PASSWORD '` + password + `'`)
	r.T.Cleanup(func() { r.Exec(`DROP OWNED BY ` + name + ` CASCADE; DROP ROLE ` + name) })
	return name, r.URLAs(name, password)
}

// URLAs is the rig's database URL with another login.
func (r *Rig) URLAs(role, password string) string {
	r.T.Helper()
	address, err := url.Parse(r.Config.Database.URL.Reveal())
	r.Must(err)
	address.User = url.UserPassword(role, password)
	return address.String()
}

// As returns the rig as seen by a new role with only the rights of a kind, such as migrations.Producer.
func (r *Rig) As(kind string) *Rig {
	r.T.Helper()
	role, databaseURL := r.Role()
	r.Must(r.Store.Grant(r.T.Context(), migrations.Grant{Kind: kind, Role: role}))

	limited, cfg := *r, *r.Config
	cfg.Database.URL, limited.Config = secret.New(databaseURL), &cfg
	var err error
	limited.Store, err = app.Open(r.T.Context(), &cfg)
	r.Must(err)
	r.T.Cleanup(limited.Store.Close)
	return &limited
}
