//go:build release

package release

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
)

const mailingSize = 4

// installBatching upgrades a site whose destination "bulk" batches in the current version. The release has no such setting.
func installBatching(t *testing.T, released version, fakes *providers) *site {
	t.Helper()
	s := install(t, released)
	s.providers = fakes
	s.upgrade()
	s.configureBulk(released, "")
	s.configureBulk(current, "batch: 100")
	return s
}

func (s *site) configureBulk(v version, settings string) {
	s.t.Helper()
	config := strings.NewReplacer("PROVIDERS", s.serve(s.t, v.name), "SETTINGS", settings).Replace(current.read(s.t, "test/release/testdata/batches.yaml"))
	s.configs[v] = filepath.Join(s.dir, v.name+"-batches.yaml")
	must(s.t, os.WriteFile(s.configs[v], []byte(config), 0o600))
}

// mailing gives each email of a mailing the same value. An email's key is also its recipient's mailbox.
func mailing(name, value string) facts {
	f := facts{}
	for i := range mailingSize {
		f[fmt.Sprint(name, "-", i)] = value
	}
	return f
}

// mail inserts a mailing in one transaction, so that it makes one batch.
func (s *site) mail(name string) {
	s.t.Helper()
	s.exec(s.producer, `
		INSERT INTO outbox.messages (dedupe_key, destination, payload, priority)
		SELECT key, 'bulk', json_build_object('to', key || '@acme.test', 'subject', key, 'text', 'News'), 3
		FROM generate_series(0, $2 - 1) i, concat($1::text, '-', i) key`, name, mailingSize)
}

// leaveInDoubt has the running daemon make a batch, whose first request meets the fault.
func (s *site) leaveInDoubt(name string, fault fakeresend.Kind, code string) {
	s.t.Helper()
	s.resend.SetFaults(func(c fakeresend.Call) (f fakeresend.Fault) {
		if c.Batch > 0 && c.N == 1 {
			f.Kind = fault
		}
		return f
	})
	s.mail(name)
	s.await(mailing(name, "pending: "+code))
	s.resend.SetFaults(nil)
}

// workThrough runs a daemon until it has sent an email that is behind all others in the queue.
// Its ordering key keeps that email out of any batch.
func (s *site) workThrough(v version) {
	s.t.Helper()
	key := "last-" + rand.Text()
	s.exec(s.producer, `
		INSERT INTO outbox.messages (dedupe_key, destination, payload, priority, ordering_key) VALUES ($1, 'bulk', $2, 3, $1)`,
		key, payloads["email"])
	d := s.start(v)
	s.await(facts{key: "sent"})
	d.stop()
}

// operate runs a command that may refuse, or find something amiss, but must be understood.
func (s *site) operate(v version, args ...string) {
	s.t.Helper()
	if r := v.run(s.t, s.env(v, s.dispatcher), args...); r.code > 1 {
		s.t.Fatalf("%s %q exited %d:\n%s%s", v.name, args, r.code, r.stdout, r.stderr)
	}
}

func (s *site) endBackoffs() {
	s.t.Helper()
	s.exec(s.producer, `SELECT outbox.retry(dedupe_key) FROM outbox.messages WHERE state = 'pending'`)
}

// finishPending ends backoffs until no message is pending. The release puts off each member that it claims.
func (s *site) finishPending() {
	s.t.Helper()
	var pending facts
	if !eventually(func() bool {
		pending = s.query(`SELECT dedupe_key, outbox.retry(dedupe_key)::text FROM outbox.messages WHERE state = 'pending'`)
		return len(pending) == 0
	}) {
		s.t.Fatalf("these stayed pending: %v", pending)
	}
}

// wantMailed checks how many emails each recipient of a mailing got, and that none was asked for alone.
func (s *site) wantMailed(name string, want int) {
	s.t.Helper()
	for key := range mailing(name, "") {
		if got := s.resend.Received(key + "@acme.test"); got != want {
			s.t.Errorf("%s got %d emails, want %d", key, got, want)
		}
		for _, r := range s.received(key) {
			s.t.Errorf("%s was sent alone by the %s version", key, r.sender)
		}
	}
}

func TestAReleaseLeavesABatchInDoubtWhole(t *testing.T) {
	eachRelease(t, func(t *testing.T, released version) {
		s := installBatching(t, released, newProviders(t))
		latest := s.start(current)
		s.leaveInDoubt("arrived", fakeresend.AcceptThenDrop, "connection_lost")
		s.leaveInDoubt("part", fakeresend.AcceptPart, "server_error")
		s.leaveInDoubt("lost", fakeresend.Drop, "connection_lost")
		latest.stop()

		s.endBackoffs()
		s.workThrough(released)
		s.operate(released, "cancel", "lost-0")
		s.operate(released, "retry", "arrived-0", "part-0", "lost-1")
		s.operate(released, "reconcile")
		s.workThrough(released)
		s.wantMailed("lost", 0)

		// Beside the release, the current version repeats each batch but the one that is partly queued.
		old := s.start(released)
		latest = s.start(current)
		s.finishPending()
		s.await(mailing("arrived", "sent"))
		s.await(mailing("lost", "sent"))
		latest.stop()
		old.stop()
		s.wantMailed("arrived", 1)
		s.wantMailed("lost", 1)
		queued := 0
		for key, state := range s.query(`SELECT dedupe_key, state::text FROM outbox.messages WHERE dedupe_key LIKE 'part-%'`) {
			got := s.resend.Received(key + "@acme.test")
			if queued += got; got > 1 || state != []string{"unknown", "sent"}[got] || len(s.received(key)) > 0 {
				t.Errorf("%s is %s, with %d emails and %d requests of its own", key, state, got, len(s.received(key)))
			}
		}
		if queued != mailingSize/2 {
			t.Errorf("%d emails of the partly queued batch went, want %d", queued, mailingSize/2)
		}
		for _, b := range s.resend.Batches() {
			if first := s.resend.Requests(b.Key)[0]; b.BodyHash != first.BodyHash || len(b.Subjects) != mailingSize {
				t.Errorf("the batch %s changed, to %q", b.Key, b.Subjects)
			}
		}
	})
}

func TestAReleaseSendsNoMemberAloneOnceItsWindowHasPassed(t *testing.T) {
	eachRelease(t, func(t *testing.T, released version) {
		s := installBatching(t, released, newProviders(t))
		latest := s.start(current)
		s.leaveInDoubt("arrived", fakeresend.AcceptThenDrop, "connection_lost")
		s.leaveInDoubt("lost", fakeresend.Drop, "connection_lost")
		latest.stop()

		s.configureBulk(released, "key_window: 1ms")
		s.endBackoffs()
		s.operate(released, "reconcile")
		s.workThrough(released)
		s.operate(released, "reconcile", "--after-restore")
		s.endBackoffs()
		s.workThrough(released)

		s.wantMailed("arrived", 1)
		s.wantMailed("lost", 0)
		s.endBackoffs()
		latest = s.start(current)
		s.await(mailing("arrived", "sent"))
		latest.stop()
		s.wantMailed("arrived", 1)
	})
}

func TestNoVersionRepeatsABatchThatARestoreForgot(t *testing.T) {
	eachRelease(t, func(t *testing.T, released version) {
		for name, c := range map[string]struct {
			recovering version
			kept       []string
		}{
			"the release recovers":                        {released, []string{"kept"}},
			"the release recovers an idle backup":         {released, nil},
			"the current version recovers":                {current, []string{"kept"}},
			"the current version recovers an idle backup": {current, nil},
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				// A second site stands for the backup. It has the mailings that are kept, and no batch.
				fakes := newProviders(t)
				primary, backup := installBatching(t, released, fakes), installBatching(t, released, fakes)
				backup.workThrough(current)
				for _, name := range c.kept {
					backup.mail(name)
				}
				all := append([]string{"gone"}, c.kept...)
				latest := primary.start(current)
				for _, name := range all {
					primary.mail(name)
					primary.await(mailing(name, "sent"))
				}
				latest.stop()

				backup.operate(c.recovering, "reconcile", "--after-restore")
				backup.mail("gone")
				backup.endBackoffs()
				backup.workThrough(released)
				backup.operate(released, "reconcile")
				backup.endBackoffs()
				latest = backup.start(current)
				for _, name := range all {
					backup.await(mailing(name, "sent"))
					backup.wantMailed(name, 1)
				}
				latest.stop()
			})
		}
	})
}
