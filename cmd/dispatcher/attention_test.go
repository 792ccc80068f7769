package main

import (
	"html"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/receiver"
	"github.com/outbox-dispatcher/dispatcher/internal/jobs"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/secret"
)

// trouble is a way to go wrong, and what each view must then say.
type trouble struct {
	name  string
	cause func(s *site)
	// kinds is every kind of attention, sorted.
	kinds string
	// series, if set, is a line that the metrics must have.
	series string
}

var troubles = []trouble{
	{"none", func(s *site) {
		s.Enqueue("k", apptest.Billing, apptest.ChargePayload)
		s.Drain()
		s.Exec(`SELECT outbox.enqueue('later', 'crm', '1', send_after => now() + '1 day')`)
	}, "", `dispatcher_messages{destination="crm",state="pending"} 1`},
	{"unknown", func(s *site) {
		s.insert("k", apptest.Billing, "unknown")
	}, "unknown", `dispatcher_messages{destination="billing",state="unknown"} 1`},
	{"failed", func(s *site) {
		s.insert("k", apptest.Email, "failed")
	}, "failed", `dispatcher_messages{destination="email",state="failed"} 1`},
	{"held", func(s *site) {
		s.Enqueue("k", apptest.CRM, "1")
		s.Exec(`UPDATE outbox.lanes SET held_since = now(), held_until = now() + '1 day', hold_code = 'timeout' WHERE destination = 'crm'`)
	}, "held", `dispatcher_held{destination="crm"} 1`},
	{"unserved", func(s *site) {
		s.Enqueue("k", "emial", "1")
	}, "unserved", `dispatcher_unserved_messages{destination="emial"} 1`},
	{"stalled", func(s *site) {
		s.Enqueue("k", apptest.CRM, "1")
		s.Exec(`UPDATE outbox.queue SET due_at = now() - interval '2 minutes'`)
	}, "stalled", `dispatcher_due_messages{destination="crm"} 1`},
	{"behind", func(s *site) {
		s.EnqueueMany("k", apptest.CRM, "1", 2)
		s.Exec(`UPDATE outbox.queue SET due_at = now() - interval '1 hour'`)
		s.Exec(`INSERT INTO outbox.activity (at, destination, sent) VALUES (now() + '1 hour', 'crm', 1)`)
	}, "behind", `dispatcher_due_messages{destination="crm"} 2`},
	{"waiting for a fix", func(s *site) {
		s.Enqueue("k", apptest.Email, strings.Replace(apptest.EmailPayload, "{", `{"from": "a@unverified.test", `, 1))
		s.Drain()
	}, "needs_fix", `dispatcher_blocked_messages{destination="email"} 1`},
	{"blocked ordering key", func(s *site) {
		s.Exec(`SELECT outbox.enqueue('o' || i, 'crm', '1', ordering_key => 'o', send_after => CASE i WHEN 1 THEN now() + '1 day' END)
			FROM generate_series(1, 3) i`)
		s.Drain()
	}, "blocked", `dispatcher_parked_messages{destination="crm"} 2`},
	{"paused", func(s *site) {
		s.ok("pause", apptest.Billing)
	}, "paused", `dispatcher_paused{destination="billing"} 1`},
	{"failing endpoint", func(s *site) {
		s.Receiver.SetFaults(func(receiver.Call) receiver.Fault { return receiver.Fault{Status: http.StatusInternalServerError} })
		s.endpointWithAMessage()
		s.Drain()
	}, "failing", `dispatcher_retrying_messages{destination="endpoints"} 1`},
	{"disabled endpoint", func(s *site) {
		s.endpointWithAMessage()
		s.ok("endpoint", "disable", "ep_a")
	}, "disabled", `dispatcher_due_messages{destination="endpoints"} 0`},
	{"missed job", func(s *site) {
		schedule, err := jobs.ParseSchedule("@yearly")
		s.Must(err)
		job := jobs.Job{Name: "close", Schedule: schedule, Zone: time.UTC, Unit: jobs.Month, Grace: time.Microsecond}
		s.Config.Jobs = []jobs.Job{job}
		s.Drain()
		s.Exec(`UPDATE outbox.jobs SET expected_since = $1`, job.Latest(time.Now()))
	}, "job_missed", `dispatcher_job_problem_periods{job_name="close",kind="missed"} 1`},
	{"failed job", func(s *site) {
		s.Exec(`SELECT outbox.fail_run('close', 'x', outbox.claim_run('close', 'x', '1 hour'), 'no disk')`)
	}, "job_failed", `dispatcher_job_problem_periods{job_name="close",kind="failed"} 1`},
	{"stuck job", func(s *site) {
		s.Exec(`SELECT outbox.claim_run('close', 'x', '1 hour')`)
		s.Exec(`UPDATE outbox.job_runs SET lease_until = now() - interval '1 day'`)
	}, "job_stuck", `dispatcher_job_problem_periods{job_name="close",kind="stuck"} 1`},
	{"failed job that is no longer configured", func(s *site) {
		schedule, err := jobs.ParseSchedule("@yearly")
		s.Must(err)
		s.Must(jobs.Ledger{Store: s.Store}.Register(s.T.Context(), jobs.Job{Name: "close", Schedule: schedule, Zone: time.UTC, Unit: jobs.Month}))
		s.Exec(`SELECT outbox.fail_run('close', '2020-01', outbox.claim_run('close', '2020-01', '1 hour'), 'no disk')`)
		s.Exec(`UPDATE outbox.jobs SET retired = true`)
	}, "", `dispatcher_jobs_up 1`},
	{"several at once", func(s *site) {
		s.insert("a", apptest.Billing, "unknown")
		s.insert("b", apptest.Billing, "failed")
		s.ok("pause", apptest.Billing)
	}, "failed paused unknown", `dispatcher_paused{destination="billing"} 1`},
}

func (s *site) insert(key, destination, state string) {
	s.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, state) VALUES ($1, $2, '1', $3)`, key, destination, state)
}

func (s *site) endpointWithAMessage() {
	_, _, err := s.Store.AddEndpoint(s.T.Context(), outbox.NewEndpoint{ID: "ep_a", URL: s.ReceiverURL, Secret: apptest.WebhookSecret})
	s.Must(err)
	s.Enqueue("k", "ep_a", "1")
}

func TestStatusDashboardAndMetricsAgreeOnWhatNeedsAttention(t *testing.T) {
	t.Parallel()
	for _, c := range troubles {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, apptest.Options{Resend: fakeresend.Options{Domains: []string{"acme.test"}}})
			s.Settings(apptest.Email).Retry.Initial, s.Settings(apptest.Email).Retry.Max = time.Hour, time.Hour
			s.Config.Endpoints.Settings.Retry.Initial, s.Config.Endpoints.Settings.Retry.Max = time.Hour, time.Hour
			s.Drain()
			c.cause(s)
			daemon := s.startOnlooker()

			type entry struct{ Kind string }
			var inStatus []string
			for _, e := range decode[struct{ Attention []entry }](s.ok("status", "--json")).Attention {
				inStatus = append(inStatus, e.Kind)
			}
			overview := s.dashboardPage(daemon, "/")
			_, scrape := s.Get(daemon.URL + "/metrics")
			for view, kinds := range map[string][]string{
				"status":        inStatus,
				"the dashboard": captures(`<li><a href="[^"]+"><span class="badge \w+">([^<]+)<`, overview),
				"the metrics":   captures(`dispatcher_needs_attention\{kind="(\w+)"\} [1-9]`, scrape),
			} {
				if got := distinct(kinds); got != c.kinds {
					t.Errorf("%s says %q; want %q", view, got, c.kinds)
				}
			}
			if clear := strings.Contains(overview, "All clear"); clear != (c.kinds == "") {
				t.Errorf(`"All clear" on the dashboard is %v`, clear)
			}
			if !strings.Contains(scrape, "\n"+c.series+"\n") {
				t.Errorf("the metrics lack %s", c.series)
			}
			for _, path := range captures(`<li><a href="([^"]+)"`, overview) {
				s.dashboardPage(daemon, path)
			}

			type destination struct{ Destination, Type, Status string }
			page := s.dashboardPage(daemon, "/destinations")
			for _, d := range decode[struct{ Destinations []destination }](s.ok("status", "--json")).Destinations {
				badge := captures(`(?s)<b>`+d.Destination+`</b>.*?class="badge \w+">(\w+)<`, page)
				if !outbox.IsEndpoint(d.Destination) && !slices.Equal(badge, []string{d.Status}) {
					t.Errorf("%s is %s in status, and %q on the dashboard", d.Destination, d.Status, badge)
				}
			}
		})
	}
}

const adminToken = "the-admin-token-0123456789"

// startOnlooker starts a daemon that sends to no configured destination, so that
// their messages stay as they are. They count as served by some other process.
func (s *site) startOnlooker() *apptest.Daemon {
	s.Exec(`UPDATE outbox.lanes SET served_at = now() + '1 hour' WHERE destination IN ('billing', 'crm', 'email')`)
	s.Config.Destinations, s.Config.AdminToken = nil, secret.New(adminToken)
	return s.Start()
}

func (s *site) dashboardPage(daemon *apptest.Daemon, path string) string {
	s.T.Helper()
	request, err := http.NewRequestWithContext(s.T.Context(), http.MethodGet, daemon.URL+path, nil)
	s.Must(err)
	request.Header.Set("Authorization", "Bearer "+adminToken)
	response, err := http.DefaultTransport.RoundTrip(request)
	s.Must(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if s.Must(err); response.StatusCode != http.StatusOK {
		s.T.Errorf("%s answered %d", path, response.StatusCode)
	}
	return string(body)
}

// captures is the first group of every match.
func captures(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, html.UnescapeString(match[1]))
	}
	return found
}

// distinct spells kinds as status does: sorted, each once.
func distinct(kinds []string) string {
	for i, kind := range kinds {
		kinds[i] = strings.ReplaceAll(kind, " ", "_")
	}
	slices.Sort(kinds)
	return strings.Join(slices.Compact(kinds), " ")
}
