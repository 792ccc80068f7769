//go:build browser

package main

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dashboard/browsertest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/receiver"
)

func TestBrowserListsEveryEndpointThatIsNotGettingThrough(t *testing.T) {
	d := newDesk(t)
	d.Receiver.SetFaults(func(c receiver.Call) receiver.Fault {
		switch c.Path {
		case "/gave_up":
			return receiver.Fault{Status: 500}
		case "/silent":
			return receiver.Fault{Hang: t.Context().Done()}
		}
		return receiver.Fault{}
	})
	d.Exec(`INSERT INTO outbox.endpoints (id, url, secret) SELECT 'ep_' || name, $1 || '/' || name, $2 FROM unnest('{fine,gave_up,silent}'::text[]) name`,
		d.ReceiverURL, apptest.WebhookSecret)

	// A daemon with no patience gives up on some webhooks, and leaves one that timed out.
	first := d.start("run", "--config", d.configWithTimeout("1s", ""))
	d.Enqueue("fine", "ep_fine", apptest.WebhookPayload)
	d.Enqueue("silent", "ep_silent", apptest.WebhookPayload)
	d.EnqueueMany("lost", "ep_gave_up", apptest.WebhookPayload, 3)
	d.Until("they give up", func() bool {
		d.Exec(`UPDATE outbox.queue SET tried_since = now() - interval '30 days' WHERE message_id IN (
			SELECT message_id FROM outbox.queue WHERE destination = 'ep_gave_up' AND tried_since > now() - interval '1 day' FOR UPDATE SKIP LOCKED)`)
		return d.Count(dedupe.StateFailed) == 3 && d.Row("silent").ErrorCode == "timeout" && d.Count(dedupe.StateSent) == 1
	})
	first.signal(syscall.SIGTERM).wait()
	// The next daemons wait on that one for long, so it is in flight and not between tries.
	d.signIn("")
	d.Until("it is in flight again", func() bool {
		return apptest.Value[bool](d.Rig, `SELECT lease_id IS NOT NULL FROM outbox.queue WHERE destination = 'ep_silent'`)
	})

	d.tab.Go(d.open("/endpoints"))
	d.tab.Expect("Not getting through", browsertest.Click(`[href="/endpoints?show=troubled"]`))
	rows := browsertest.Read[[]string](d.tab, `[...document.querySelectorAll("tbody tr")].map(r => r.innerText + " failed=" + r.querySelector("[data-label=Failed]")?.innerText)`)
	if len(rows) != 2 {
		t.Fatalf("the list has %q", rows)
	}
	status, list := d.ok("status").Stdout, d.ok("endpoint", "list").Stdout
	for i, want := range [][]string{{"ep_gave_up", d.Row("lost3").LastError, "failed=3"}, {"ep_silent", d.Row("silent").LastError, "failed=0"}} {
		for _, text := range want {
			if text == "" || !strings.Contains(rows[i], text) {
				t.Errorf("the row lacks %q: %s", text, rows[i])
			}
		}
		if !strings.Contains(status, want[0]+":") || !strings.Contains(list, want[1]) {
			t.Errorf("the commands disagree about %s:\n%s\n%s", want[0], status, list)
		}
	}
	d.tab.Inspect("not-getting-through")
}

func TestBrowserShowsAMissedPeriodWithoutScrolling(t *testing.T) {
	d := newDesk(t)
	d.signIn("jobs:\n  sync:\n    schedule: \"0 * * * *\"\n")
	d.Until("the job is known", func() bool { return apptest.Value[int](d.Rig, `SELECT count(*) FROM outbox.jobs`) == 1 })
	now := time.Now().UTC().Truncate(time.Hour)
	label := func(hoursAgo int) string {
		return now.Add(-time.Duration(hoursAgo) * time.Hour).Format("2006-01-02T15Z")
	}
	d.Exec(`INSERT INTO outbox.job_runs (job, period, state, attempt, scheduled_at, started_at, finished_at)
		SELECT 'sync', to_char(at AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24"Z"'), 'done', 1, at, at, at
		FROM generate_series(0, 45 * 24) n, LATERAL (SELECT $1::timestamptz - n * interval '1 hour' AS at) due WHERE n NOT IN (30, 31, 500)`, now)
	d.Exec(`UPDATE outbox.jobs SET expected_since = $1`, now.AddDate(0, 0, -45))
	inView := func(text string) bool {
		return browsertest.Read[bool](d.tab, fmt.Sprintf(`[...document.querySelectorAll("main *")].some(e =>
			e.matches("a, h2, dd") && e.innerText.includes(%q) && (r => r.top >= 0 && r.bottom <= innerHeight)(e.getBoundingClientRect()))`, text))
	}

	for _, width := range []int64{browsertest.Phone, browsertest.Desktop} {
		d.tab.Go(chromedp.EmulateViewport(width, browsertest.Height), d.open("/job?name=sync"))
		d.tab.Go(browsertest.Click(`.periods [title="` + label(500) + `: missed"]`))
		for _, text := range []string{label(500), "never claimed", "job catch-up", label(30), label(31)} {
			if !inView(text) {
				t.Errorf("at %d pixels, %q is out of view", width, text)
			}
		}
	}
	if got := browsertest.Read[string](d.tab, `(a => a.parentNode.previousElementSibling?.innerText + "T" + a.innerText + "Z")(document.querySelector(".periods [aria-current]"))`); got != label(500) {
		t.Errorf("the square of %s reads %q", label(500), got)
	}
	d.tab.Inspect("hourly-job")
}

func TestBrowserShowsWhatAPersonWouldExpect(t *testing.T) {
	shared := newDesk(t)
	shared.EnqueueMany("invoice/", "nobody", "{}", 11)
	shared.Enqueue("yen", apptest.Billing, `{"amount": 5000, "currency": "jpy", "customer": "cus_1", "payment_method": "pm_card_visa"}`)
	shared.signIn("")
	shared.Await("yen", dedupe.StateSent)
	run := func(name string, steps func(*testing.T, browsertest.Tab)) {
		t.Run(name, func(t *testing.T) {
			tab := shared.tab.For(t)
			tab.Go(shared.open("/"))
			steps(t, tab)
			tab.Inspect(name)
		})
	}

	run("search", func(t *testing.T, tab browsertest.Tab) {
		text := tab.Go(browsertest.Fill("q", "invoice/\r"))
		if keys := browsertest.Read[[]string](tab, `[...document.querySelectorAll("td .key")].map(a => a.innerText)`); len(keys) != 11 ||
			!slices.Equal(keys[:3], []string{"invoice/11", "invoice/10", "invoice/9"}) || !strings.Contains(text, "Newest first") {
			t.Errorf("the search gave %q", keys)
		}
	})
	run("yen", func(t *testing.T, tab browsertest.Tab) {
		if tab.Go(shared.openMessage("yen")); tab.Text(".facts strong") != "5,000 JPY" {
			t.Errorf("the amount is %q", tab.Text(".facts strong"))
		}
	})
	run("mistyped-path", func(t *testing.T, tab browsertest.Tab) {
		if tab.Expect("No such page", shared.open("/mesages")); tab.Text(`nav [href="/messages"]`) == "" {
			t.Error("the page leads nowhere")
		}
	})
	run("wrong-link", func(t *testing.T, tab browsertest.Tab) {
		tab.Go(browsertest.Click(`[action="/sign-out"] button`))
		tab.Expect("That link does not hold the admin token", shared.open("/sign-in?token="+adminToken[:20]))
		if address := browsertest.Read[string](tab, "location.href"); strings.Contains(address, adminToken[:20]) {
			t.Errorf("the address bar shows %s", address)
		}
	})
}
