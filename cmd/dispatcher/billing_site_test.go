package main

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/kit"
	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
)

const billingExample = "examples/billing/"

// billingApp is examples/billing, installed by a role that has only the producer's rights on the outbox.
type billingApp struct {
	// The rig is for the owner's SQL. The daemons use the example's configuration, and not the rig's fakes.
	*apptest.Rig
	operator, app *shell
	conn          *pgx.Conn // the application's
	fakes         *kit.Kit
}

func newBillingApp(t *testing.T) *billingApp {
	database := pgtest.Database(t)
	s := &billingApp{Rig: apptest.New(t, apptest.Options{DatabaseURL: database}), fakes: kit.New(kit.Options{})}
	t.Cleanup(s.fakes.Close)
	role, address := s.Role()
	s.Exec(`GRANT CREATE ON SCHEMA public TO ` + role)

	s.operator = newShell(t, "DATABASE_URL="+database, "HTTPS_PROXY=http://"+tripwire(t), "RESEND_API_KEY="+kit.ResendKey,
		"STRIPE_SECRET_KEY="+kit.StripeKey, "STRIPE_WEBHOOK_SECRET="+fakestripe.WebhookSecret)
	s.operator.ok("migrate", "--grant", "producer="+role)
	s.app = newShell(t, "DATABASE_URL="+address, "PATH="+filepath.Dir(pgtest.Psql(t))+":"+os.Getenv("PATH"))
	s.app.Dir = repository
	s.app.spawn("sh", "-c", `psql -X "$DATABASE_URL" -f `+billingExample+"install.sql").wait().expect(0)
	var err error
	s.conn, err = pgx.Connect(t.Context(), address)
	s.Must(err)
	t.Cleanup(func() { _ = s.conn.Close(t.Context()) })
	return s
}

// configure points the example's production file at the fakes, and shortens its waits.
func (s *billingApp) configure(fakes http.Handler) {
	at := s.Serve(fakes)
	const quick = "\n    rate: 0\n    concurrency: 128\n    timeout: 2s\n    settle: 1s\n    retry: {initial: 50ms, max: 500ms}"
	config := readRepositoryFile(s.T.(*testing.T), billingExample+"dispatcher.yaml")
	for shipped, local := range map[string]string{
		"type: stripe":   "type: stripe\n    base_url: " + at + "/" + kit.Stripe + quick,
		"type: resend":   "type: resend\n    base_url: " + at + "/" + kit.Resend + quick,
		"[3d, 5d, 7d]":   "[300ms, 500ms, 700ms]",
		"127.0.0.1:8081": "127.0.0.1:0",
	} {
		if !strings.Contains(config, shipped) {
			s.T.Fatalf("the example's configuration no longer has %q", shipped)
		}
		config = strings.Replace(config, shipped, local, 1)
	}
	s.operator.Env = append(s.operator.Env,
		"DISPATCHER_CONFIG="+s.operator.write("dispatcher.yaml", config+"reconcile_interval: 200ms\nlease_margin: 1s\n"))
}

// cron starts the line of the example's crontab that calls a routine.
func (s *billingApp) cron(routine string) *process {
	line := regexp.MustCompile(`psql .*` + routine + `.*`).FindString(readRepositoryFile(s.T.(*testing.T), billingExample+"crontab"))
	if line == "" {
		s.T.Fatalf("the crontab does not call %s", routine)
	}
	return s.app.spawn("sh", "-c", "exec "+line)
}

// call runs the application's SQL twice, as a double click would.
func (s *billingApp) call(sql string, args ...any) {
	s.T.Helper()
	for range 2 {
		if _, err := s.conn.Exec(s.T.Context(), sql, args...); err != nil {
			s.T.Fatalf("%s with %v: %v", sql, args, err)
		}
	}
}

// bookedInvoice is a row of the application's books.
type bookedInvoice struct {
	Key                                          string
	Account                                      int
	Cents, ByCard, ByTransfer, Refunded, Balance int64
	Asked, Ending                                bool // for a new card; the subscription
}

func (s *billingApp) invoices() []bookedInvoice {
	rows, _ := s.conn.Query(s.T.Context(), `
		SELECT key, account_id, cents, by_card, by_transfer, refunded, balance,
		       (SELECT count(*) > 0 FROM outbox.messages WHERE dedupe_key = key || '/declined'), ends_at IS NOT NULL
		FROM invoices JOIN subscriptions USING (account_id) ORDER BY key`)
	all, err := pgx.CollectRows(rows, pgx.RowToStructByPos[bookedInvoice])
	s.Must(err)
	return all
}
