package main

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/eventlog"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

// cutOffTheApp ends the application's own connection in mid-transaction: once in the
// monthly run, and again and again in the consumer, with outcomes taken and receipts enqueued.
const cutOffTheApp = `
	CREATE SEQUENCE billed;
	CREATE SEQUENCE booked;
	CREATE FUNCTION cut_off() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()); RETURN NULL; END';
	CREATE TRIGGER cut_bill AFTER INSERT ON invoices FOR EACH ROW WHEN (nextval('billed') = 300) EXECUTE FUNCTION cut_off();
	CREATE TRIGGER cut_books AFTER UPDATE ON invoices FOR EACH ROW
	WHEN (current_query() LIKE '%keep_books%' AND nextval('booked') % 250 = 0) EXECUTE FUNCTION cut_off()`

// billingMonth plays the customers, cron and Stripe's events, and restarts the daemon each time that it kills it.
type billingMonth struct {
	*billingApp
	customers []customerStory // by account; each loses its steps as they are taken
	consumers [2]*process
	cuts      int
	seen      int
	owed      []eventlog.Event

	mu     sync.Mutex
	daemon *process
	// fuses counts down the requests of each kind that remain before a kill.
	fuses map[string]int
}

func TestBillingExampleKeepsStripesBooksToTheCentThroughKills(t *testing.T) {
	t.Parallel()
	m := &billingMonth{
		billingApp: newBillingApp(t),
		fuses:      map[string]int{"payment_intents": 700, "confirm": 30, "cancel": 3, "refunds": 40, "emails": 900},
	}
	m.configure(m)
	m.signUp(2000)
	_, err := m.conn.Exec(t.Context(), cutOffTheApp)
	m.Must(err)

	m.cron("bill").wait().expect(2, "terminating connection")
	for _, run := range []*process{m.cron("bill"), m.cron("bill")} {
		run.wait().expect(0)
	}

	tick := time.NewTicker(200 * time.Millisecond)
	defer tick.Stop()
	for deadline := time.Now().Add(3 * apptest.Patience); ; <-tick.C {
		m.keepRunning()
		m.postEvents()
		books := m.invoices()
		acting := m.act(books)
		late := time.Now().After(deadline)
		if !late && (acting || m.busy()) {
			continue
		}
		// A payment by hand shows only at the next read, so a quiet outbox is not yet the end.
		faults := m.judge(books)
		if len(faults) == 0 {
			break
		}
		if late {
			t.Fatalf("%d faults:\n%s\n%s", len(faults), strings.Join(faults[:min(20, len(faults))], "\n"), m.operator.run("status").Stdout)
		}
	}

	m.mu.Lock()
	for kind, left := range m.fuses {
		if left > 0 {
			t.Errorf("no daemon was killed during a request to %s", kind)
		}
	}
	m.mu.Unlock()
	if m.cuts < 5 {
		t.Errorf("the consumer was cut off only %d times", m.cuts)
	}
}

func (m *billingMonth) signUp(accounts int) {
	random := rand.New(rand.NewPCG(2026, 10))
	prices := make([]int64, accounts)
	for id := range accounts {
		customer, lot := justPays, random.IntN(1000)
		for _, s := range customerStories {
			if lot -= s.share; lot < 0 {
				customer = s
				break
			}
		}
		m.customers = append(m.customers, customer)
		m.fakes.Fakes().Stripe.SetCard(fmt.Sprint("pm_", id), customer.card)
		prices[id] = 4 * (100 + random.Int64N(2400))
	}
	for _, s := range customerStories {
		if !slices.ContainsFunc(m.customers, func(c customerStory) bool { return c.name == s.name }) {
			m.T.Fatalf("no customer %s", s.name)
		}
	}
	_, err := m.conn.Exec(m.T.Context(), `
		INSERT INTO accounts SELECT id, id || '@acme.test', 'cus_' || id, 'pm_' || id, cents
		FROM unnest($1::bigint[]) WITH ORDINALITY p (cents, n), LATERAL (SELECT n - 1 AS id) a`, prices)
	m.Must(err)
}

// ServeHTTP is the fakes. When a fuse ends, the request has its effect and the daemon dies before the reply.
func (m *billingMonth) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	kind := path.Base(r.URL.Path)
	m.mu.Lock()
	fatal := false
	if r.Method == http.MethodPost {
		m.fuses[kind]--
		fatal = m.fuses[kind] == 0
	}
	doomed := m.daemon
	m.mu.Unlock()
	if !fatal {
		m.fakes.ServeHTTP(w, r)
		return
	}
	m.fakes.ServeHTTP(httptest.NewRecorder(), r)
	_ = doomed.cmd.Process.Kill() // Another fuse may have got there first.
	<-doomed.exited
}

func (m *billingMonth) keepRunning() {
	for n, consumer := range m.consumers {
		if consumer != nil && consumer.running() {
			continue
		}
		if consumer != nil && consumer.wait().Code != 0 {
			consumer.wait().expect(2, "terminating connection")
			m.cuts++
		}
		m.consumers[n] = m.cron("keep_books")
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.daemon != nil {
		if m.daemon.running() {
			return
		}
		m.daemon.wait().expect(-1)
	}
	m.daemon = m.operator.start("run")
}

var loggedPublicAddress = regexp.MustCompile(`public_listen=(\S+)`)

// postEvents leaves out the events about intents, so that only watch_declined can notice a payment by hand.
func (m *billingMonth) postEvents() {
	fresh := m.fakes.Fakes().Stripe.Events().All()[m.seen:]
	m.seen += len(fresh)
	for _, e := range fresh {
		if strings.Contains(e.Type, "refund") {
			m.owed = append(m.owed, e)
		}
	}
	address := loggedPublicAddress.FindStringSubmatch(m.daemon.output())
	m.owed = slices.DeleteFunc(m.owed, func(e eventlog.Event) bool {
		if address == nil || !m.daemon.running() {
			return false
		}
		status, _ := e.Post(m.T.Context(), "http://"+address[1]+"/hooks/billing", fakestripe.WebhookSecret)
		return status == http.StatusOK
	})
}

// act takes the steps whose moment has come, and reports whether there were any left.
func (m *billingMonth) act(books []bookedInvoice) (acting bool) {
	for _, i := range books {
		c := &m.customers[i.Account]
		acting = acting || len(c.steps) > 0
		for len(c.steps) > 0 && c.steps[0](m.billingApp, i) {
			c.steps = c.steps[1:]
		}
	}
	return acting
}

func (m *billingMonth) busy() bool {
	return len(m.owed) > 0 || apptest.Value[bool](m.Rig, `
		SELECT EXISTS (SELECT FROM outbox.messages WHERE state IN ('pending', 'processing', 'unknown'))
		    OR EXISTS (SELECT FROM outbox.outcomes) OR EXISTS (SELECT FROM outbox.hints WHERE forget_at IS NULL)
		    OR EXISTS (SELECT FROM outbox.declines WHERE next_try_at IS NOT NULL)`)
}

// judge compares the application's books with the fakes', and both with each customer's story.
func (m *billingMonth) judge(books []bookedInvoice) (faults []string) {
	if len(books) != len(m.customers) {
		return []string{fmt.Sprintf("%d accounts have %d invoices", len(m.customers), len(books))}
	}
	fakes := m.fakes.Fakes()
	money, intents := fakes.Stripe.Books("usd"), map[string][]string{}
	for _, intent := range fakes.Stripe.AllIntents() {
		intents[intent.Customer] = append(intents[intent.Customer], intent.ID)
	}
	emails, receipts := map[string]int{}, map[string]int{}
	for _, e := range fakes.Resend.Emails() {
		if emails[e.Key]++; emails[e.Key] > 1 {
			faults = append(faults, e.Key+" went twice")
		}
		if e.Subject == "Your receipt" {
			receipts[e.To[0]]++
		}
	}

	for _, i := range books {
		c, customer := m.customers[i.Account], fmt.Sprint("cus_", i.Account)
		check := func(holds bool, fault string) {
			if !holds {
				faults = append(faults, fmt.Sprintf("a customer who %s %s: %+v, and Stripe has %+v", c.name, fault, i, money[customer]))
			}
		}
		check(i.ByCard == money[customer].Paid && i.Refunded == money[customer].Refunded, "has other books than Stripe")
		check(money[customer].Net() == c.kept*i.Cents/4, "has paid Stripe the wrong amount")
		check(i.Balance == c.balance*i.Cents/4, "has the wrong balance")
		check(i.Ending == c.unpaid, "has the wrong subscription")
		check(len(intents[customer]) <= 1, "has several intents")
		for _, id := range intents[customer] {
			check(fakes.Stripe.Payments(id) <= 1, "has several payments")
			check(c.tries == 0 || c.tries == len(fakes.Stripe.Attempts(id)), "had the wrong number of tries")
		}
		got := receipts[fmt.Sprint(i.Account, "@acme.test")]
		check(got == 0 && c.unpaid || got == 1 && !c.unpaid, fmt.Sprintf("got %d receipts", got))
		check(c.email == "" || emails[i.Key+c.email] == 1, "did not get the email "+c.email)
	}
	return faults
}
