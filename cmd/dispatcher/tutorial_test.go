package main

import (
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
)

// The tutorial's commands run as written, but for three values: the database,
// Stripe's address and the receiver's port.
func TestTheTutorialChargesOnceAndDeliversOneWebhook(t *testing.T) {
	t.Parallel()
	stripe := fakestripe.New(fakestripe.Options{})
	server := httptest.NewServer(stripe)
	t.Cleanup(server.Close)
	database, port := pgtest.Database(t), unusedPort(t)

	s := newShell(t, append(goEnvironment(), "PORT="+port, "HTTPS_PROXY=http://"+tripwire(t),
		"PATH="+filepath.Dir(binary(t))+":"+filepath.Dir(pgtest.Psql(t))+":"+os.Getenv("PATH"))...)
	const configFile = "examples/tutorial/dispatcher.yaml"
	config := strings.NewReplacer("type: stripe", "type: stripe\n    base_url: "+server.URL, ":8080", ":"+port).
		Replace(readRepositoryFile(t, configFile))
	local := strings.NewReplacer(configFile, s.write("dispatcher.yaml", config),
		"postgres://app:password@localhost:5432/app", "'"+database+"'")
	s.Dir = repository

	var exports string
	follow := func(line string) {
		if strings.HasPrefix(line, "export ") {
			exports += line
			return
		}
		p := s.spawn("sh", "-ec", exports+"exec "+line)
		p.building = 4 * time.Minute
		if strings.Contains(line, "receiver-go") {
			p.await("listening on")
		} else {
			p.wait().expect(0)
		}
	}
	sources := map[string]string{"go": "examples/tutorial/main.go", "yaml": configFile}
	for _, block := range regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$").FindAllStringSubmatch(readRepositoryFile(t, "docs/tutorial.md"), -1) {
		language, text := block[1], block[2]
		if language == "sh" {
			for line := range strings.Lines(local.Replace(text)) {
				follow(line)
			}
		} else if !strings.Contains(readRepositoryFile(t, sources[language]), text) {
			t.Errorf("%s does not contain this block:\n%s", sources[language], text)
		}
	}

	got := s.psql(database, `SELECT count(*) FILTER (WHERE state = 'sent'), (SELECT string_agg(payload::text, '') FROM received_events) FROM outbox.messages`)
	if charges := stripe.AllIntents(); len(charges) != 1 || got != `2|{"order":"4182","amount":1999}` {
		t.Errorf("charges: %+v; messages sent and webhooks received: %s", charges, got)
	}
}

func unusedPort(t *testing.T) string {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

// goEnvironment is what the go command needs of the test's own variables.
func goEnvironment() (pairs []string) {
	for _, pair := range os.Environ() {
		if strings.HasPrefix(pair, "GO") || strings.HasPrefix(pair, "CGO_") {
			pairs = append(pairs, pair)
		}
	}
	return pairs
}
