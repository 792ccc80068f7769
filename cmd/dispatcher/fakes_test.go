package main

import (
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
)

// callFakes makes a request that must succeed, and returns the reply.
func callFakes(t *testing.T, method, url, body string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if err != nil || reply.StatusCode != http.StatusOK {
		t.Fatalf("%s %s gave %d, %v: %s", method, url, reply.StatusCode, err, text)
	}
	return string(text)
}

// shortens reports whether a JSON value is another with some of its objects' members left out.
func shortens(short, full any) bool {
	switch short := short.(type) {
	case map[string]any:
		object, _ := full.(map[string]any)
		for name, value := range short {
			if !shortens(value, object[name]) {
				return false
			}
		}
		return true
	case []any:
		list, isList := full.([]any)
		return isList && slices.EqualFunc(short, list, shortens)
	}
	return short == full
}

func expectJSON(t *testing.T, got, shortened string) {
	t.Helper()
	var short, full any
	if err := cmp.Or(json.Unmarshal([]byte(shortened), &short), json.Unmarshal([]byte(got), &full)); err != nil || !shortens(short, full) {
		t.Errorf("wanted %s, got %s (%v)", shortened, got, err)
	}
}

// The commands run as written, but for the port. The test plays curl's part, so that it needs only Go.
func TestTheTestingGuidesCommandsPrintWhatItShows(t *testing.T) {
	t.Parallel()
	database := pgtest.Database(t)
	s := newShell(t, "DATABASE_URL="+database, "PATH="+filepath.Dir(binary(t))+":"+os.Getenv("PATH"))
	guide, _, _ := strings.Cut(readRepositoryFile(t, "docs/testing.md"), "\n## Staging")
	curl := regexp.MustCompile(`^curl (-X POST )?"?\$FAKES([^" ]+)"?(?: -d '(.*)')?$`)

	var url, exports string
	for _, step := range regexp.MustCompile("(?m)^\\$ (.*)\n([^$`].*)?").FindAllStringSubmatch(guide, -1) {
		command, shown := step[1], step[2]
		switch request := curl.FindStringSubmatch(command); {
		case strings.HasPrefix(command, "dispatcher fakes"):
			fakes := s.spawn("sh", "-c", "exec "+strings.Replace(command, defaultFakesAddress, "127.0.0.1:0", 1))
			fakes.await(regexp.QuoteMeta(shown))
			url = fakes.await(`(http://\S+)/emails`)
		case strings.HasPrefix(command, "export "):
			exports = command + "\n"
		case request != nil && request[1]+request[3] == "":
			expectJSON(t, callFakes(t, http.MethodGet, url+request[2], ""), shown)
		case request != nil:
			expectJSON(t, callFakes(t, http.MethodPost, url+request[2], request[3]), cmp.Or(shown, "{}"))
		default:
			s.spawn("sh", "-c", exports+command).wait().expect(0, shown)
		}
	}
	if got := s.psql(database, `SELECT state FROM outbox.messages WHERE dedupe_key = 'receipt/1'`); got != "sent" {
		t.Errorf("the receipt is %q", got)
	}
}

func TestTheDocumentedCardsDoWhatTheGuideSays(t *testing.T) {
	t.Parallel()
	database := pgtest.Database(t)
	s := newShell(t, "DATABASE_URL="+database)
	fakes := s.start("fakes", "--listen", "localhost:0")
	fakes.await("Ready")
	url := fakes.await(`(http://\S+)/emails`)
	s.Env = append(s.Env, "DISPATCHER_CONFIG="+s.write("fakes.yaml", fakes.await(`(?s)^# A conf.* secret: \S+\n`)))
	s.ok("migrate")

	cards := regexp.MustCompile("(?m)^\\| `(pm_\\w+)` \\| (\\w+)(?:: `(\\w+))?").FindAllStringSubmatch(readRepositoryFile(t, "docs/testing.md"), -1)
	inserts := `SELECT outbox.enqueue('order/1.5', 'crm', '{"n": 1}');`
	for _, card := range cards {
		inserts += strings.ReplaceAll(
			`SELECT outbox.enqueue('ID', 'billing', '{"amount": 500, "currency": "usd", "customer": "cus_ID", "payment_method": "ID"}');`, "ID", card[1])
	}
	s.psql(database, inserts)
	s.ok("run", "--drain")

	states := map[string]string{"Declined": "declined", "Stays": "processing", "Pays": "sent", "Does": "failed"}
	got := s.psql(database, `SELECT dedupe_key, state FROM outbox.messages`)
	for _, card := range cards {
		if !slices.Contains(strings.Fields(got), card[1]+"|"+states[card[2]]) {
			t.Errorf("%s is not %s:\n%s", card[1], states[card[2]], got)
		}
		if card[3] != "" {
			expectJSON(t, callFakes(t, http.MethodGet, url+"/api/payments?key="+card[1], ""), `[{"attempts": [{"decline_code": "`+card[3]+`"}]}]`)
		}
	}
	expectJSON(t, callFakes(t, http.MethodGet, url+"/api/payments?key=pm_card_createDispute", ""), `[{"disputed": true}]`)
	expectJSON(t, callFakes(t, http.MethodGet, url+"/api/webhooks", ""), `[{"key": "order/1.5", "body": {"n": 1}}]`)
	fakes.signal(syscall.SIGTERM).wait().expect(0)
}

func TestFakesServeOnlyTheLoopbackAddressThatWasChosen(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.run("fakes", "--listen", ":0").expect(2, "--listen", "loopback").oneLine()
	fakes := s.start("fakes", "--listen", "127.0.0.1:0", "--json")
	address := fakes.await(`^\{"url":"http://([^"]+)".*\}\n$`)
	s.run("fakes", "--listen", address).expect(1, address, "--listen").oneLine()
}
