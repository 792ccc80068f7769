package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
)

const repository = "../.."

func readRepositoryFile(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(repository, name))
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

// reader follows the README from top to bottom. Its SQL goes to the database of
// the dev command, and an empty database stands in for the reader's own.
type reader struct {
	*shell
	ownDatabase string
	exports     string
	dev         *process
	daemons     []*process
}

func TestREADMECommandsAndSQLWork(t *testing.T) {
	t.Parallel()
	binary(t) // The compiling is then done, and only links remain to wait for.
	installed := t.TempDir()
	r := &reader{shell: newShell(t, goEnvironment()...), ownDatabase: pgtest.Database(t)}
	// The proxy keeps the README's placeholder keys from reaching a provider.
	r.Env = append(r.Env, "GOBIN="+installed, "PATH="+installed+":"+os.Getenv("PATH"), "HTTPS_PROXY=http://"+tripwire(t))
	r.Dir = repository

	blocks := regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$").FindAllStringSubmatch(readRepositoryFile(t, "README.md"), -1)
	for _, block := range blocks {
		switch language, text := block[1], block[2]; language {
		case "sh":
			for line := range strings.Lines(strings.ReplaceAll(text, "\\\n", " ")) {
				r.command(t, strings.TrimSpace(line))
			}
		case "sql":
			r.statement(t, text)
		case "text", "mermaid":
		default:
			t.Fatalf("this test cannot check a block marked %q:\n%s", language, text)
		}
	}
	if r.dev == nil || len(r.daemons) == 0 {
		t.Fatal("the README should start both dev and run")
	}
	r.dev.signal(syscall.SIGINT).await("The database is deleted")
	for _, daemon := range r.daemons {
		daemon.signal(syscall.SIGINT).await("msg=stopped")
	}
}

func (r *reader) command(t *testing.T, line string) {
	line, _, _ = strings.Cut(line, " #")
	line = regexp.MustCompile(`postgres://[^\s'"]+`).ReplaceAllLiteralString(line, "'"+r.ownDatabase+"'")
	words := strings.Fields(line)
	switch {
	case len(words) == 0 || words[0] == "#":
	case words[0] == "export":
		r.exports += line + "\n"
	case strings.HasPrefix(line, "go test "):
		// This test is part of that command, so it can only check that CI runs the same.
		if want := "go test -race " + strings.Join(words[2:], " "); !strings.Contains(readRepositoryFile(t, ".ci/run"), want) {
			t.Errorf(".ci/run does not run %q", want)
		}
	case words[0] != "go" && words[0] != "dispatcher":
		t.Fatalf("this test does not know whether it is safe to run %q", line)
	default:
		p := r.spawn("sh", "-ec", r.exports+"exec "+line)
		if words[0] == "go" {
			p.building = 4 * time.Minute
		}
		switch {
		case slices.Contains(words, "dev"):
			r.dev = p
			p.await(devReady)
		case strings.Contains(line, "dispatcher run") && !slices.Contains(words, "--drain"):
			r.daemons = append(r.daemons, p)
			p.url()
		default:
			p.wait().expect(0)
		}
	}
}

func (r *reader) statement(t *testing.T, sql string) {
	if r.dev == nil {
		t.Fatalf("the README has no database yet for:\n%s", sql)
	}
	url := r.dev.await(devDatabase)
	const own = `SELECT count(*) FROM outbox.messages WHERE dedupe_key NOT LIKE 'demo/%'`
	before := r.psql(url, own)
	r.psql(url, sql)
	if strings.Contains(sql, "INSERT INTO outbox.messages") && r.psql(url, own) == before {
		t.Errorf("this added no message:\n%s", sql)
	}
	(&apptest.Rig{T: t}).Until("the README's messages are sent", func() bool {
		return r.psql(url, own+` AND state <> 'sent'`) == "0"
	})
}
