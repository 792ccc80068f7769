//go:build orm

// Package orm runs the code in docs/database.md. Run `npm ci` in this directory,
// install Debian's python3-django and python3-psycopg2, then `go test -tags orm`.
package orm

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

// namedBlock matches a block of the page that starts with its file's name, in a comment.
var namedBlock = regexp.MustCompile("(?s)```\\w+\n(?://|#) ([\\w/-]+\\.\\w+)\n(.*?)```")

// project is a folder with the page's files, the programs in testdata that call them, and the npm packages.
type project struct {
	*apptest.Rig
	dir string
}

func newProject(t *testing.T) project {
	p := project{apptest.New(t, apptest.Options{DatabaseURL: pgtest.Database(t), Unmigrated: true}), t.TempDir()}
	p.Must(os.CopyFS(p.dir, os.DirFS("testdata")))
	for _, name := range []string{"node_modules", "package.json"} {
		path, err := filepath.Abs(name)
		p.Must(err)
		p.Must(os.Symlink(path, filepath.Join(p.dir, name)))
	}
	page, err := os.ReadFile("../../docs/database.md")
	p.Must(err)
	for _, block := range namedBlock.FindAllStringSubmatch(string(page), -1) {
		p.write(block[1], block[2])
	}
	p.write("shop/__init__.py", "")
	p.write("shop/migrations/__init__.py", "")
	return p
}

func (p project) write(name, content string) {
	path := filepath.Join(p.dir, name)
	p.Must(os.MkdirAll(filepath.Dir(path), 0o700))
	p.Must(os.WriteFile(path, []byte(content), 0o600))
}

func (p project) run(databaseURL, script string) (string, error) {
	cmd := exec.CommandContext(p.T.Context(), "sh", "-ec", script)
	cmd.Dir, cmd.Env = p.dir, append(os.Environ(), "DATABASE_URL="+databaseURL, "npm_config_offline=true")
	output, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(output)), err
}

func (p project) ok(databaseURL, script string) string {
	p.T.Helper()
	output, err := p.run(databaseURL, script)
	if err != nil {
		p.T.Fatalf("%s: %v\n%.4000s", script, err, output)
	}
	return output
}

func TestEachORMMigratesInsertsAsAProducerAndReadsTheResult(t *testing.T) {
	dispatcher := filepath.Join(t.TempDir(), "dispatcher")
	build := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-o", dispatcher, "../../cmd/dispatcher")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, output)
	}
	for _, orm := range []struct{ name, app, migrate string }{
		{"Knex", "node knex-app.js", "node knex-app.js migrate"},
		{"Drizzle", "node drizzle-app.js", ". ./drizzle.sh"},
		{"Django", "/usr/bin/python3 django_app.py", "/usr/bin/python3 django_app.py migrate"},
	} {
		t.Run(orm.name, func(t *testing.T) {
			t.Parallel()
			p := newProject(t)
			owner, asOwner := p.Role()
			producer, asProducer := p.Role()
			p.Exec("GRANT CREATE ON DATABASE " + apptest.Value[string](p.Rig, `SELECT current_database()`) + " TO " + owner +
				"; GRANT CREATE ON SCHEMA public TO " + owner)
			p.ok(asOwner, dispatcher+" migrate --print --grant producer="+producer+" > outbox.sql")
			p.ok(asOwner, orm.migrate)
			// This compares every routine with the release's, so it shows that the tool changed no SQL.
			if report := p.ok(asOwner, dispatcher+" check"); strings.Contains(report, "differ") {
				t.Error(report)
			}

			// Order 2 exists, so placing it fails at the commit, after the message's insert.
			p.Exec(`CREATE TABLE public.orders (id integer UNIQUE DEFERRABLE INITIALLY DEFERRED); INSERT INTO public.orders VALUES (2);
				GRANT SELECT, INSERT ON public.orders TO ` + producer)
			p.ok(asProducer, orm.app+" place 1")
			if output, _ := p.run(asProducer, orm.app+" place 2"); !strings.Contains(output, "orders_id_key") {
				t.Errorf("the second order was not refused at its commit:\n%s", output)
			}
			// A rerun meets the message's key, and adds nothing.
			p.Exec(`DELETE FROM public.orders WHERE id = 1`)
			p.ok(asProducer, orm.app+" place 1")

			p.Receiver.Keep()
			p.Drain()
			got := p.Receiver.Deliveries()
			if len(got) != 1 || strings.ReplaceAll(string(got[0].Body), " ", "") != `{"id":1}` || p.Count(dedupe.StateSent) != 1 {
				t.Errorf("the receiver got %+v", got)
			}
			if result := p.ok(asProducer, orm.app+" result 1"); result != `sent {"id":1}` {
				t.Errorf("the result is read as %s", result)
			}
		})
	}
}
