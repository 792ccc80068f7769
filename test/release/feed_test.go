//go:build release

package release

import "testing"

func TestWhatAReleasedDaemonRecordsReachesTheFeed(t *testing.T) {
	eachRelease(t, func(t *testing.T, released version) {
		s := install(t, released)
		s.upgrade()
		s.exec(s.producer, `SELECT outbox.subscribe('books')`)
		// These roles may call no function that is newer than the release.
		s.grantNewRoles(released)
		s.enqueueEach("fed")
		s.ok(released, s.dispatcher, "run", "--drain")
		fed := s.query(`SELECT dedupe_key, string_agg(event, ' ') FROM outbox.take_outcomes('books') GROUP BY 1`)
		each("fed", "message.sent").mustSurviveIn(t, fed)
	})
}
