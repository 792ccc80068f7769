//go:build release

package release

import (
	"net/url"
	"strings"
	"syscall"
	"testing"
)

func TestReleasedDaemonSendsNothingOnceTheOutboxIsStamped(t *testing.T) {
	eachRelease(t, func(t *testing.T, released version) {
		const why = `belongs to the environment "production" and this process has none`
		s := install(t, released)
		old := s.start(released)
		s.enqueueEach("in-flight")
		s.awaitSendsBy(released, "in-flight")
		s.upgrade()
		in := func(environment string, code int, args ...string) string {
			t.Helper()
			r := current.run(t, append(s.env(current, s.dispatcher), "DISPATCHER_ENVIRONMENT="+environment), args...)
			if r.code != code {
				t.Fatalf("%q in %s: %+v", args, environment, r)
			}
			return r.stderr
		}
		if said := in("staging", 1, "mark-copy", "--from", "production"); !strings.Contains(said, "older release") {
			t.Errorf("mark-copy beside a released daemon said: %s", said)
		}

		// What it had begun before the stamp, it still records.
		stamper := current.command(t.Context(), append(s.env(current, s.dispatcher), "DISPATCHER_ENVIRONMENT=production"), "run", "--drain")
		must(t, stamper.Start())
		if !eventually(func() bool { return len(s.query(`SELECT name, '' FROM outbox.environment`)) == 1 }) {
			t.Fatal("the outbox was never stamped")
		}
		s.answerInFlight()
		s.await(each("in-flight", "sent"))
		must(t, stamper.Wait())

		s.enqueueEach("stamped")
		if !eventually(func() bool { return strings.Contains(strings.ReplaceAll(old.log(), `\"`, `"`), why) }) {
			t.Fatalf("it never said why; %s", old)
		}
		for _, command := range []string{"run", "run --drain", "reconcile", "reconcile --after-restore"} {
			if r := released.run(t, s.env(released, s.dispatcher), strings.Fields(command)...); r.code != 1 || !strings.Contains(r.stderr, why) {
				t.Errorf("the released %s: %+v", command, r)
			}
		}
		if sends := s.received("stamped"); len(sends) > 0 {
			t.Fatalf("the released daemon sent %+v", sends)
		}
		must(t, old.cmd.Process.Signal(syscall.SIGTERM))
		must(t, old.cmd.Wait())

		// After a rollback, its URL can name the environment.
		address, err := url.Parse(s.dispatcher.url)
		must(t, err)
		query := address.Query()
		query.Set("dispatcher.environment", "production")
		address.RawQuery = query.Encode()
		s.ok(released, role{url: address.String()}, "run", "--drain")
		s.await(each("stamped", "sent"))
		for _, name := range []string{"in-flight", "stamped"} {
			if sends := s.received(name); len(sends) != len(payloads) {
				t.Errorf("%s took the requests %+v", name, sends)
			}
		}
	})
}
