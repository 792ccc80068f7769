package dashboard_test

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/receiver"
	"github.com/outbox-dispatcher/dispatcher/internal/jobs"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/secret"
)

const (
	markup    = `"'></title></pre><script>alert(1)</script>`
	listedKey = `class="key" href="[^"]+">([^<]+)<`
)

func TestAnyKeyOrReplyStaysText(t *testing.T) {
	s := newSite(t)
	s.Receiver.SetFaults(func(receiver.Call) receiver.Fault { return receiver.Fault{Status: 400, Body: "reply " + markup} })
	s.Settings(apptest.CRM).Retry.GiveUpAfter = time.Nanosecond
	s.withDaemon()
	keys := []string{markup, "..", "a//b/../c", "x?y=1&key=z#w", "100% + ü\\_*", "javascript:alert(1)", "{{.}}"}
	for _, key := range keys {
		s.Enqueue(key, "nobody "+markup, `{"text": "</pre><script>alert(1)</script>"}`)
	}
	for _, key := range keys {
		listed := s.get("/messages?q="+url.QueryEscape(key)).expect(200, "exact key").without("<script")
		page := s.get(listed.all(`class="key" href="([^"]+)"`)[0]).expect(200, `<h1 class="key">`+key+`</h1>`).without("<script")
		s.follow(s.confirm(s.post("/cancel", "key", page.all(`name="key" value="([^"]+)"`)[0]).without("<script"))).expect(200, "Cancelled "+key+".")
		s.Await(key, dedupe.StateCancelled)
	}

	s.Enqueue("refused", apptest.CRM, "{}")
	s.Await("refused", dedupe.StateFailed)
	s.Enqueue("waiting", "nobody "+markup, "{}")
	s.Exec(`SELECT outbox.fail_run($1, $1, outbox.claim_run($1, $1, '1 hour'), $1, false)`, markup)
	for _, path := range []string{messagePath("refused"), "/", "/messages", "/destinations", "/jobs", "/job?name=" + url.QueryEscape(markup)} {
		s.get(path).expect(200, markup).without("<script")
	}
}

func TestSearchFindsKeysAndPagesThroughThem(t *testing.T) {
	s := newSite(t).alone(secret.New(token))
	s.EnqueueMany("invoice/", apptest.Billing, "{}", 120)
	s.EnqueueMany("digest/", apptest.Email, "{}", 3)
	s.Exec(`SELECT outbox.cancel('digest/2')`)
	s.Exec(`UPDATE outbox.messages SET created_at = now() - interval '2 days' WHERE dedupe_key = 'digest/3'`)
	for query, want := range map[string]int{
		"": 123, "q=invoice/": 120, "q=+invoice/1+": 32, "q=*/2": 2, "q=invoice/?": 9, "q=nothing": 0, "q=i&state=pending": 120,
		"state=Cancelled": 1, "destination=email": 3, "destination=email&since=24h": 2,
	} {
		keys, pages := s.walk("/messages?"+query, listedKey)
		if distinct := len(slices.Compact(slices.Sorted(slices.Values(keys)))); len(keys) != want || distinct != want || pages != want/50+1 {
			t.Errorf("%q gave %d keys, %d distinct, on %d pages; want %d", query, len(keys), distinct, pages, want)
		}
	}
	if first := s.get("/messages?q=invoice/1").all(listedKey)[0]; first != "invoice/1" {
		t.Errorf("%s came before the exact key", first)
	}
	for _, query := range []string{"state=lost", "since=soon", "q=%00", "q=%ff", "q=%zz", "q=" + strings.Repeat("k", 4001)} {
		s.get("/messages?"+query).expect(400, "cannot be read")
	}
}

func TestEndpointsPageAndShowNoSecret(t *testing.T) {
	s := newSite(t).alone(secret.New(token))
	s.Exec(`INSERT INTO outbox.endpoints (id, url, secret, tenant)
		SELECT 'ep_' || n, 'https://acme.test/hook?key=hunter2', $1, 't' || n % 80 FROM generate_series(1, 10000) n`, apptest.WebhookSecret)
	const listedID = `class="key" href="[^"]+">(ep_\d+)<`
	if n := len(s.get("/endpoints").expect(200, "https://acme.test/hook?", "Next page").without("hunter2", "whsec_").all(listedID)); n != 50 {
		t.Errorf("the first page has %d endpoints", n)
	}
	if ids, pages := s.walk("/endpoints?q=t7", listedID); len(slices.Compact(ids)) != 125 || pages != 3 {
		t.Errorf("a tenant has %d endpoints on %d pages", len(ids), pages)
	}

	for n := range 100 {
		s.post("/pause", "destination", fmt.Sprint("ep_", n+1)).expect(303)
	}
	s.follow(s.post("/pause", "destination", "ep_5000")).expect(200, "ep_5000", `action="/resume"`).without("hunter2")
	s.get("/").expect(200, "96 more in trouble")
	if ids, _ := s.walk("/endpoints?show=troubled", listedID); len(ids) != 101 {
		t.Errorf("%d endpoints are shown as troubled", len(ids))
	}
	s.follow(s.post("/resume", "destination", "ep_5000")).expect(200, `action="/pause"`)
}

func TestChartsShowEachSpanAndTheGapsInIt(t *testing.T) {
	s := newSite(t).alone(secret.New(token))
	s.Exec(`INSERT INTO outbox.activity (at, destination, sent, not_sent, backlog) VALUES
		(now() - interval '5 minutes', 'a', 1500, 500, 70), (now() - interval '50 minutes', 'a', 20, 0, 7), (now() - interval '5 hours', 'a', 300, 0, 7)`)
	s.get("/").expect(200, `class="sent"`, `height="75"`, `y="75" width=".7" height="25"`, "1,500 sent, 500 not sent", "no sample")
	for i, c := range [][2]string{{"15m", "1,500"}, {"1h", "1,520"}, {"24h", "1,820"}} {
		line := s.get("/?span="+c[0]).expect(200, "<b>"+c[1]+"</b>").all(`class="line" d="([^"]+)"`)[0]
		if pieces := strings.Count(line, "M"); pieces != i+1 {
			t.Errorf("over %s the backlog has %d pieces: %s", c[0], pieces, line)
		}
	}
}

func TestJobGridShowsTheGaps(t *testing.T) {
	s := newSite(t).alone(secret.New(token))
	s.get("/jobs").expect(200, "No jobs yet")
	schedule, err := jobs.ParseSchedule("@yearly")
	s.Must(err)
	job := jobs.Job{Name: "close", Schedule: schedule, Unit: jobs.Month, Grace: time.Microsecond}
	s.Must(jobs.Ledger{Store: s.Store}.Register(t.Context(), job))
	latest := job.Latest(time.Now())
	s.Exec(`UPDATE outbox.jobs SET expected_since = $1`, latest.AddDate(-2, 0, 0))
	for _, at := range []time.Time{latest.AddDate(-2, 0, 0), latest} {
		s.Exec(`SELECT outbox.finish_run('close', $1, outbox.claim_run('close', $1, '1 hour'), 4182)`, job.Period(at))
	}

	if got := s.get("/jobs").all(`title="[\d-]+: (\w+)"`); !slices.Equal(got, []string{"done", "missed", "done", "upcoming"}) {
		t.Errorf("the grid is %v", got)
	}
	s.get("/").expect(200, "1 period missed")
	s.get("/job?name=close").expect(200, "<h2>"+job.Period(latest.AddDate(-1, 0, 0)), "job catch-up")
	s.get("/job?name=close&period="+job.Period(latest)).expect(200, "4,182", "Attempt 1")
	s.get("/job?name=close&period=never").expect(404)
	s.get("/job?name=other").expect(404)
}

func TestSearchSaysItsOrder(t *testing.T) {
	s := newSite(t).alone(secret.New(token))
	s.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, state, sent_at)
		SELECT 'k' || n, 'crm', '1', 'sent', now() FROM generate_series(1, $1::integer) n`,
		outbox.MostKeysSorted+1)
	for query, want := range map[string][2]string{
		"k1*": {"k10001", "Newest first"}, "k1*&state=sent&destination=crm&since=1h": {"k10001", "Newest first"},
		"k": {"k9999", "In order of key"}, "*1": {"k9991", "In order of key"},
	} {
		if first := s.get("/messages?q="+query).expect(200, want[1]).all(listedKey)[0]; first != want[0] {
			t.Errorf("%s starts with %s", query, first)
		}
	}
}

func TestAWrongAddressGetsAPage(t *testing.T) {
	s := newSite(t).alone(secret.New(token))
	for _, path := range []string{"/mesages", "/messages/", "/message/k", "/static/none.css", "/static/"} {
		s.get(path).expect(404, "No such page", "Sign out")
		s.send("GET", path, nil).expect(404, "No such page").without("Sign out")
	}
	if allow := s.get("/retry").expect(405, "Nothing was changed").header.Get("Allow"); allow != "POST" {
		t.Errorf("/retry allows %q", allow)
	}
	refused := s.send("GET", "/sign-in?token=wrong&next=/jobs", nil).expect(303).header.Get("Location")
	s.send("GET", refused, nil).expect(401, "does not hold the admin token", `name="next" value="/jobs"`)
}

func TestAnEndpointThatGaveUpIsNotGettingThrough(t *testing.T) {
	s := newSite(t).alone(secret.New(token))
	s.Exec(`INSERT INTO outbox.endpoints (id, url) VALUES ('ep_fine', 'https://acme.test/'), ('ep_lost', 'https://acme.test/')`)
	s.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, state, last_error)
		SELECT 'k' || n, 'ep_lost', '1', 'failed', 'error ' || n FROM generate_series(1, 3) n`)
	s.get("/endpoints?show=troubled").expect(200, "ep_lost", "Last error: error 3", `state=failed">3<`).without("ep_fine")
}
