package main

import (
	"strings"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
)

// withURLParameters is a shell that is configured by DATABASE_URL alone.
func withURLParameters(s *site, parameters string) *shell {
	url, separator := s.Config.Database.URL.Reveal(), "?"
	if strings.Contains(url, "?") {
		separator = "&"
	}
	return newShell(s.T, "DATABASE_URL="+url+separator+parameters)
}

func TestURLThatPsqlOrAnORMTakesWorks(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{DatabaseURL: pgtest.Database(t)})
	for _, parameters := range []string{"keepalives=1&keepalives_idle=30", "gssencmode=disable", "schema=public", "pgbouncer=true&connection_limit=1"} {
		if r := withURLParameters(s, parameters).run("job", "run", "report", "--period", parameters, "--", "echo", "ran"); r.Code != 0 || r.Stdout != "ran\n" {
			t.Errorf("with %s: %s", parameters, r)
		}
	}

	// The server's own settings still reach it, and a timeout in the URL is kept.
	s.Exec(`
		CREATE FUNCTION public.tell() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN
			RAISE 'saw % % %', current_setting('shop.tenant'), current_setting('statement_timeout'), current_setting('lock_timeout');
		END $$;
		CREATE TRIGGER tell BEFORE INSERT ON outbox.endpoints EXECUTE FUNCTION public.tell()`)
	withURLParameters(s, "shop.tenant=7&statement_timeout=41s&options=--lock-timeout%3D42s").
		run("endpoint", "add", "https://acme.test").expect(1, "saw 7 41s 42s")
}

func TestMistakeInTheURLIsNamedAndIsNoReasonToTryAgain(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{DatabaseURL: pgtest.Database(t)})
	for parameters, name := range map[string]string{
		"gssencmode=require":     "gssencmode",
		"sslfactory=custom":      "sslfactory",
		"statement_timeout=soon": "statement_timeout",
		"max_connections=5":      "max_connections",
	} {
		r := withURLParameters(s, parameters).run("job", "run", "report", "--period", "1", "--", "echo", "ran")
		if r.Code != 2 || r.Stdout != "" || !strings.Contains(r.Stderr, name) {
			t.Errorf("with %s: %s", parameters, r)
		}
	}
	withURLParameters(s, "sslfactory=custom").run("run").expect(2, "sslfactory")
}
