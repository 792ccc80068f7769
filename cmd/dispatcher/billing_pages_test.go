package main

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
)

// billingReader follows a page about examples/billing in a copy of that folder. The commands
// run as written, but for the ports. It plays curl's part, so that it needs only Go and psql.
type billingReader struct {
	*shell
	database, exports string
	fakes, public     string // addresses
	ports             *strings.Replacer
}

func newBillingReader(t *testing.T) *billingReader {
	r := &billingReader{database: pgtest.Database(t), fakes: "127.0.0.1:" + unusedPort(t), public: "127.0.0.1:" + unusedPort(t)}
	r.shell = newShell(t, "DATABASE_URL="+r.database, "PATH="+filepath.Dir(binary(t))+":"+filepath.Dir(pgtest.Psql(t))+":"+os.Getenv("PATH"))
	r.ports = strings.NewReplacer(defaultFakesAddress, r.fakes, "127.0.0.1:8081", r.public, "dispatcher fakes >", "dispatcher fakes --listen "+r.fakes+" >")
	if err := os.CopyFS(r.Dir, os.DirFS(filepath.Join(repository, billingExample))); err != nil {
		t.Fatal(err)
	}
	r.write("fakes.yaml", r.ports.Replace(readRepositoryFile(t, billingExample+"fakes.yaml")))
	return r
}

// follow runs a page's blocks. SQL that starts with a file's name is a quotation, and a text block is the result of the SQL before it.
func (r *billingReader) follow(t *testing.T, page string) {
	blocks := regexp.MustCompile("(?s)```(sh|sql)\n(?:-- (\\w+\\.sql)\n)?(.*?)```\n(?:\n```text\n(.*?)```)?")
	for _, block := range blocks.FindAllStringSubmatch(r.ports.Replace(readRepositoryFile(t, page)), -1) {
		switch language, quoted, text, shown := block[1], block[2], block[3], block[4]; {
		case language == "sh":
			for line := range strings.Lines(text) {
				r.command(t, strings.TrimSpace(line))
			}
		case quoted != "":
			if !strings.Contains(readRepositoryFile(t, billingExample+quoted), text) {
				t.Errorf("%s does not contain:\n%s", quoted, text)
			}
		case shown != "":
			r.awaitResult(t, text, shown)
		default:
			r.psql(r.database, text)
		}
	}
}

func (r *billingReader) command(t *testing.T, line string) {
	background, inBackground := strings.CutSuffix(line, " &")
	switch request := regexp.MustCompile(`^curl \$FAKES(\S+) -d '(.*)'$`).FindStringSubmatch(line); {
	case strings.HasPrefix(line, "export "):
		r.exports += line + "\n"
	case request != nil:
		callFakes(t, http.MethodPost, "http://"+r.fakes+request[1], request[2])
	case inBackground:
		if job := r.spawn("sh", "-c", r.exports+background); strings.HasPrefix(line, "dispatcher ") {
			job.await("Ready|msg=started")
		}
	default:
		r.spawn("sh", "-c", r.exports+line).wait().expect(0)
	}
}

func (r *billingReader) awaitResult(t *testing.T, query, shown string) {
	tick := time.NewTicker(200 * time.Millisecond)
	defer tick.Stop()
	for deadline := time.Now().Add(apptest.Patience); ; <-tick.C {
		got := r.spawn(pgtest.Psql(t), "-X", "-P", "footer=off", "-c", query, r.database).wait().expect(0).Stdout
		if slices.Equal(strings.Fields(got), strings.Fields(shown)) {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("%sgave:\n%s\nbut the page shows:\n%s", query, got, shown)
		}
	}
}

func TestBillingGuideShowsWhatItsCommandsDo(t *testing.T) {
	t.Parallel()
	r := newBillingReader(t)
	r.follow(t, "docs/billing.md")
	expectJSON(t, callFakes(t, http.MethodGet, "http://"+r.fakes+"/api/payments?customer=cus_gus", ""), `[{"amount": 2000, "status": "succeeded"}]`)
	expectJSON(t, callFakes(t, http.MethodGet, "http://"+r.fakes+"/api/payments?customer=cus_eli", ""), `[{"status": "canceled"}]`)
}

func TestBillingReadmeEndsWithOneReceipt(t *testing.T) {
	t.Parallel()
	r := newBillingReader(t)
	r.follow(t, billingExample+"README.md")
	emails := callFakes(t, http.MethodGet, "http://"+r.fakes+"/api/emails", "")
	expectJSON(t, emails, `[{"to": ["ana@acme.test"], "subject": "Your receipt"}]`)
	if !strings.Contains(emails, "$19.99") {
		t.Errorf("the receipt does not give the amount in dollars: %s", emails)
	}
}
