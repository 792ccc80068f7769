//go:build release

package release

import (
	"maps"
	"testing"
)

func TestWhatTheReleaseShowsUsersStays(t *testing.T) {
	eachRelease(t, func(t *testing.T, released version) {
		s := install(t, released)
		s.populate(released).stop()
		want := s.observe(released)
		checkCoverage(t, released, want)

		t.Run("after an upgrade", func(t *testing.T) {
			t.Parallel()
			s := install(t, released)
			s.populate(released).stop()
			s.upgrade()
			want.mustSurviveIn(t, s.observe(current))
		})
		t.Run("in a new installation", func(t *testing.T) {
			t.Parallel()
			s := install(t, current)
			s.populate(current).stop()
			want.mustSurviveIn(t, s.observe(current))
		})
		t.Run("after a rollback", func(t *testing.T) {
			t.Parallel()
			s := install(t, released)
			s.upgrade()
			s.populate(current).stop()
			want.mustSurviveIn(t, s.observe(released))
		})
	})
}

// observe gathers all that a version shows of a populated site. It changes the site.
func (s *site) observe(v version) facts {
	s.t.Helper()
	f := s.catalog()
	maps.Copy(f, s.calls())

	// A process has metrics only for what it has done, so this one sends and looks.
	d := s.start(v)
	s.enqueueEach("observed")
	s.exec(s.producer, `SELECT outbox.enqueue('unknown-later/billing', 'billing', $1::text)`, payloads["billing"])
	s.await(each("observed", "sent"))
	s.await(facts{"unknown-later/billing": "unknown"})
	s.awaitNotifications()
	maps.Copy(f, s.metrics(d))
	maps.Copy(f, s.routes(d))
	maps.Copy(f, s.health(v, d))
	d.stop()

	maps.Copy(f, s.wire())
	maps.Copy(f, s.commands(v))
	return f
}

// checkCoverage fails if the release documents something that was not observed,
// since it could then change unnoticed.
func checkCoverage(t *testing.T, released version, observed facts) {
	t.Helper()
	for _, metric := range captures(t, "`(dispatcher_\\w+)`", released.read(t, "docs/monitoring.md")) {
		if observed["metric "+metric] == "" {
			t.Errorf("the documented metric %s never appeared; make populate or observe cause it", metric)
		}
	}
	docs := released.read(t, "docs/*.md")
	for _, name := range append(captures(t, `outbox\.(\w+)`, docs), captures(t, "`(\\w+)\\(", docs)...) {
		if observed["function "+name] != "" && !observed.mentions("outbox."+name+"(") {
			t.Errorf("the documented function %s is never called; add it to testdata/calls.sql", name)
		}
	}
}
