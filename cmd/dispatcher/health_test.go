package main

import (
	"strings"
	"syscall"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
)

func TestHealthFollowsTheDaemonAndReadinessItsDatabase(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	role := s.daemonRole("first")
	s.useSecretFiles(map[string]string{"url": s.URLAs(role, "first")})
	daemon := s.start("run")
	address := strings.TrimPrefix(daemon.url(), "http://")

	probe := newShell(t, "DISPATCHER_LISTEN="+address)
	probe.ok("health").expect(0, "ok")
	probe.ok("health", "--ready")
	// The file's address wins, and its secrets are not needed.
	file := probe.write("probe.yaml", "listen: "+strings.TrimPrefix(address, "127.0.0.1")+`
database: {url: "${UNSET}"}
destinations: {email: {type: resend, api_key_file: missing}}`)
	newShell(t).ok("health", "--config", file)

	s.lockOut(role, "second")
	probe.run("health", "--ready").expect(1, "503", "the database is unreachable")
	probe.ok("health")

	daemon.signal(syscall.SIGTERM).wait().expect(0)
	probe.run("health").expect(1, "no daemon answers at "+address)
	newShell(t).run("health").expect(2, "port 0")
}

func TestHealthReachesAWildcardAddressThroughLoopback(t *testing.T) {
	t.Parallel()
	for listen, want := range map[string]string{
		":9464": "127.0.0.1:9464", "0.0.0.0:9464": "127.0.0.1:9464", "[::]:9464": "127.0.0.1:9464",
		"[::1]:9464": "[::1]:9464", "localhost:80": "localhost:80",
	} {
		if got, err := dialAddress(listen); got != want || err != nil {
			t.Errorf("%s is reached at %q (%v), want %s", listen, got, err, want)
		}
	}
}
