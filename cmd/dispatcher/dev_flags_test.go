package main

import (
	"encoding/json"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dev"
)

// ownCache is a cache folder with no password of dev's. It links to the rest of the user's, for the download of PostgreSQL.
func ownCache(t *testing.T) string {
	cache := t.TempDir()
	users, _ := os.UserCacheDir()
	entries, _ := os.ReadDir(users)
	for _, entry := range entries {
		if entry.Name() == "dispatcher" {
			continue
		}
		if err := os.Symlink(filepath.Join(users, entry.Name()), filepath.Join(cache, entry.Name())); err != nil {
			t.Fatal(err)
		}
	}
	return cache
}

func TestDevGivesATestAnEmptyOutboxAtTheSameURLEveryTime(t *testing.T) {
	t.Parallel()
	cache, port := ownCache(t), unusedPort(t)
	s := newShell(t, "XDG_CACHE_HOME="+cache)
	start := func() (p *process, at dev.Addresses) {
		p = s.start("dev", "--no-demo", "--json", "--db-port", port)
		if err := json.Unmarshal([]byte(p.await(`(?m)^\{.*\}\n`)), &at); err != nil {
			t.Fatal(err)
		}
		return p, at
	}

	first, at := start()
	s.psql(at.Database, `SELECT outbox.enqueue('hello/1', 'email', '{"to": "bounced@acme.test", "subject": "It works", "text": "Hello"}')`)
	first.await(`hello/1: accepted`)
	expectJSON(t, callFakes(t, http.MethodGet, at.Fakes+"/api/emails", ""), `[{"key": "hello/1", "text": "Hello"}]`)
	if page := callFakes(t, http.MethodGet, at.Emails, ""); !strings.Contains(page, "It works") {
		t.Errorf("the page lacks the email: %s", page)
	}
	await := func(sql, want string) {
		(&apptest.Rig{T: t}).Until(want, func() bool { return s.psql(at.Database, sql) == want })
	}
	await(`SELECT dedupe_key, event FROM outbox.provider_events`, "hello/1|email.bounced")

	s.psql(at.Database, `SELECT outbox.enqueue('invoice/1', 'billing',
		'{"amount": 500, "currency": "jpy", "customer": "cus_ana", "payment_method": "pm_card_chargeDeclined"}')`)
	await(`SELECT state FROM outbox.payments`, "declined")
	callFakes(t, http.MethodPost, at.Fakes+"/api/payments/pay", `{"key": "invoice/1"}`)
	await(`SELECT state FROM outbox.payments`, "sent")
	s.psql(at.Database, `SELECT outbox.enqueue('refund/1', 'billing', '{"refund_of": "invoice/1", "amount": 200}')`)
	first.await(`refund/1: refund of 200 JPY to cus_ana: succeeded`)

	if end := first.signal(syscall.SIGTERM).wait().expect(0); strings.Count(end.Stdout, "\n") != 1 {
		t.Errorf("wanted one line of output: %s", end)
	}

	second, again := start()
	if again.Database != at.Database || !strings.Contains(at.Database, ":"+port+"/") {
		t.Errorf("the database was at %s, and then at %s", at.Database, again.Database)
	}
	if n := s.psql(again.Database, `SELECT count(*) FROM outbox.messages`); n != "0" {
		t.Errorf("the outbox starts with %s messages", n)
	}
	second.signal(syscall.SIGTERM).wait().expect(0)
	kept, _ := filepath.Glob(cache + "/dispatcher/*")
	for _, path := range kept {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("others can read %s: %v", path, err)
		}
	}
}

func TestDevDoesNotMoveFromAChosenDatabasePort(t *testing.T) {
	t.Parallel()
	_, taken, _ := net.SplitHostPort(tripwire(t))
	s := newShell(t)
	s.run("dev", "--db-port", taken).expect(1, taken, "--db-port")
	s.run("dev", "--db-port", "65536").expect(2, "--db-port").oneLine()
}
