package examples_test

import (
	"bufio"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
	"github.com/outbox-dispatcher/dispatcher/migrations"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

// site is a database set up as docs/receiving.md says.
type site struct {
	*apptest.Rig
	// role has the receiver grant and may insert into received_events.
	role, roleURL string
	// sql is the page's blocks after the set-up.
	sql []string
}

func newSite(t *testing.T) *site {
	t.Parallel()
	s := &site{Rig: apptest.New(t, apptest.Options{DatabaseURL: pgtest.Database(t)})}
	s.role, s.roleURL = s.Role()
	s.Must(s.Store.Grant(t.Context(), migrations.Grant{Kind: migrations.Receiver, Role: s.role}))

	page, err := os.ReadFile("../docs/receiving.md")
	s.Must(err)
	blocks := regexp.MustCompile("(?s)```sql(.*?)```").FindAllStringSubmatch(string(page), -1)
	s.Exec(strings.ReplaceAll(blocks[0][1], "TO app", "TO "+s.role))
	for _, block := range blocks[1:] {
		s.sql = append(s.sql, block[1])
	}
	return s
}

func (s *site) connect(url string) *pgx.Conn {
	conn, err := pgx.Connect(s.T.Context(), url)
	s.Must(err)
	s.T.Cleanup(func() { _ = conn.Close(s.T.Context()) })
	return conn
}

// spawn runs a receiver until the test ends, and returns its URL.
func (s *site) spawn(program string, args ...string) string {
	cmd := exec.CommandContext(s.T.Context(), program, args...)
	cmd.Env = append(os.Environ(), "DATABASE_URL="+s.roleURL, "WEBHOOK_SECRET="+apptest.WebhookSecret, "LISTEN_HOST=", "PORT=0")
	cmd.Stderr = s.T.Output()
	stdout, err := cmd.StdoutPipe()
	s.Must(err)
	s.Must(cmd.Start())
	s.T.Cleanup(func() { _ = cmd.Wait() })
	line, err := bufio.NewReader(stdout).ReadString('\n')
	if !strings.HasPrefix(line, "listening on http://127.0.0.1:") {
		s.T.Fatalf("the receiver should listen on loopback, but said %q: %v", line, err)
	}
	return strings.Fields(line)[2]
}

// work counts how often a webhook's work was done. The table has no unique key to hide a repeat.
func (s *site) work(id string) int {
	return apptest.Value[int](s.Rig, `SELECT count(*) FROM received_events WHERE webhook_id = $1`, id)
}

func TestTheSQLOfThePageWorksOnceUntilPruned(t *testing.T) {
	s := newSite(t)
	conn := s.connect(s.roleURL)
	for _, step := range []struct {
		age  string
		work int
	}{{"0", 1}, {"29 days", 1}, {"31 days", 1}, {"0", 2}} {
		s.Exec(`UPDATE outbox.inbox SET received_at = now() - $1::text::interval`, step.age)
		for _, sql := range s.sql {
			_, err := conn.Exec(t.Context(), sql)
			s.Must(err)
		}
		if got := s.work("invoice/42"); got != step.work {
			t.Fatalf("at %+v the work was done %d times", step, got)
		}
	}
}
