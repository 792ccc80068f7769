package main

import (
	"net/url"
	"strings"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
)

// newOutageSite has a database of its own, and a switch that shuts it to everyone.
func newOutageSite(t *testing.T) (s runnerSite, setDown func(bool)) {
	t.Parallel()
	database := pgtest.Database(t)
	s = runnerSite{newSite(t, apptest.Options{DatabaseURL: database})}
	parsed, err := url.Parse(database)
	s.Must(err)
	name := strings.TrimPrefix(parsed.Path, "/")
	return s, func(down bool) {
		if !down {
			s.psql(pgtest.URL(t), `ALTER DATABASE "`+name+`" ALLOW_CONNECTIONS true`)
			return
		}
		s.psql(pgtest.URL(t), `ALTER DATABASE "`+name+`" ALLOW_CONNECTIONS false`)
		s.psql(pgtest.URL(t), `SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE datname = '`+name+`'`)
	}
}

func TestJobFinishOutlastsABriefOutage(t *testing.T) {
	s, setDown := newOutageSite(t)
	p := s.job(untilReleased)
	p.await("started")
	setDown(true)
	s.write("release", "")
	p.await("trying again")
	setDown(false)
	p.wait().expect(0)
	if got := s.sql(`SELECT state, attempt FROM outbox.job_runs`); got != "done|1" {
		t.Fatalf("the ledger has %s", got)
	}
}

func TestJobStopsWhenItCannotRenewAndDoesNotStartWithoutADatabase(t *testing.T) {
	s, setDown := newOutageSite(t)
	p := s.job(`trap '' TERM; `+withGrandchild, "--lease", "3s")
	pid := p.await(`pid (\d+)`)
	setDown(true)
	p.wait().expect(75, "lease")
	s.awaitEnd(pid)
	if r := s.job("echo ran").wait().expect(75, "cannot reach the database"); r.Stdout != "" {
		t.Fatal(r)
	}
	setDown(false)
}
