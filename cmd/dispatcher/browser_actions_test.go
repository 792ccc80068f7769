//go:build browser

package main

import (
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dashboard/browsertest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

const retryButton = `[action="/retry"] button`

func TestBrowserRetryDeliversOnceHoweverOftenItIsPressed(t *testing.T) {
	d := newDesk(t)
	for _, key := range []string{"double", "tabs"} {
		d.addFinished(key, apptest.CRM, apptest.WebhookPayload, "failed")
	}
	d.signIn("")

	d.tab.Go(d.openMessage("double"))
	d.doubleClick(retryButton, func() { d.Await("double", dedupe.StateSent) })
	d.expectBanner(d.tab, "Already done", "double")
	d.tab.Inspect("already-done")

	other := d.tab.NewTab()
	other.Go(d.openMessage("tabs"))
	d.tab.Go(d.openMessage("tabs"))
	d.tab.Go(browsertest.Click(retryButton))
	d.Await("tabs", dedupe.StateSent)
	other.Go(browsertest.Click(retryButton))
	d.expectBanner(other, "Already done", "tabs")

	d.awaitIdle()
	for key, n := range d.Receiver.Counts() {
		if n != 1 {
			t.Errorf("%s was delivered %d times", key, n)
		}
	}
}

func TestBrowserSecondClickOnAChargeSaysAlreadyDone(t *testing.T) {
	d := newDesk(t)
	d.addFinished("invoice/7", apptest.Billing, apptest.ChargePayload, "failed")
	d.signIn("")
	d.tab.Go(d.openMessage("invoice/7"))
	d.tab.Expect("Retry this charge?", browsertest.Click(retryButton))
	d.doubleClick("#confirm", func() { d.Await("invoice/7", dedupe.StateSent) })
	d.expectBanner(d.tab, "Already done", "invoice/7", "is now sent")
	if d.tab.Text(".banner.bad") != "" {
		t.Error("the banner is red")
	}
	if d.awaitIdle(); d.Stripe.Effects("invoice/7") != 1 {
		t.Errorf("Stripe made %d charges", d.Stripe.Effects("invoice/7"))
	}
}

// Over a fast link, the second click of a pair meets the next page, and whatever button is there.
func TestBrowserSecondClickPressesNothingOnTheNextPage(t *testing.T) {
	d := newDesk(t)
	d.signIn("")
	d.tab.Go(d.open("/destinations"))
	d.tab.Go(browsertest.Click(`[action="/pause"] [value=crm]`))

	// The page is put back to a finger's time after it was drawn, however slow the test is.
	const resume = `[action="/resume"] [value=crm]`
	at := d.tab.Centre(resume)
	browsertest.Read[int](d.tab, `(b => {
		b.form.onsubmit = e => { e.preventDefault(); window.submitted = true };
		b.form.append(b);
		return b.getAnimations().map(a => { a.pause(); a.currentTime = 200 }).length
	})(document.querySelector('`+resume+`'))`)
	d.tab.Do(at.Click(2))
	if browsertest.Read[bool](d.tab, `window.submitted ?? false`) {
		t.Error("the second click pressed Resume")
	}
}

func TestBrowserProbeFromAnOldPageEndsNoPause(t *testing.T) {
	d := newDesk(t)
	d.signIn("")
	d.Exec(`UPDATE outbox.lanes SET held_since = now(), held_until = now() + '1 hour', hold_code = 'failing', hold_reason = 'HTTP 503' WHERE destination = 'crm'`)
	d.Enqueue("k", apptest.CRM, apptest.WebhookPayload)
	d.Until("the message waits", func() bool { return strings.Contains(d.tab.Go(d.open("/destinations")), "Probe now") })
	const probeButton = `form:not([action="/pause"]) > [value=crm]`

	d.ok("pause", apptest.CRM)
	d.tab.Go(browsertest.Click(probeButton))
	d.expectBanner(d.tab, "Nothing was changed", "crm was paused", "stays paused")
	if apptest.Value[bool](d.Rig, `SELECT paused_at IS NULL FROM outbox.lanes WHERE destination = 'crm'`) || d.Receiver.Count("k") != 0 {
		t.Fatal("the pause ended")
	}
	d.tab.Inspect("out-of-date")

	d.Exec(`UPDATE outbox.lanes SET paused_at = NULL WHERE destination = 'crm'`)
	d.tab.Expect("Probe now", chromedp.Reload())
	d.tab.Expect("Asked for a probe of crm", browsertest.Click(probeButton))
	d.Await("k", dedupe.StateSent)
}

func TestBrowserBannerIsShownOnceAndNamesItsSubject(t *testing.T) {
	d := newDesk(t)
	d.signIn("")
	d.tab.Go(d.open("/destinations"))
	d.tab.Go(browsertest.Click(`[action="/pause"] [value=crm]`))
	d.expectBanner(d.tab, "Paused crm")
	address := browsertest.Read[string](d.tab, "location.href")
	d.ok("resume", apptest.CRM)

	expectNone := func(tab browsertest.Tab, how string, steps ...browsertest.Step) {
		t.Helper()
		if tab.Go(steps...); tab.Text(".banner") != "" {
			t.Errorf("%s shows %q", how, tab.Text(".banner"))
		}
	}
	d.tab.Go(browsertest.Click(`nav [href="/jobs"]`))
	expectNone(d.tab, "going back", browsertest.Back())
	expectNone(d.tab, "a reload", chromedp.Reload())
	other := d.tab.NewTab()
	expectNone(other, "the shared address", chromedp.Navigate(address))
	expectNone(other, "a made-up address", d.open("/destinations?done=resume"))
}

func TestBrowserKeepsTheTypedReason(t *testing.T) {
	d := newDesk(t)
	d.Stripe.SetFaults(func(c fakestripe.Call) fakestripe.Fault {
		if c.Op == fakestripe.OpCreate {
			return fakestripe.Fault{Kind: fakestripe.Error500}
		}
		return fakestripe.Fault{}
	})
	d.signIn("")
	d.Enqueue("invoice/7", apptest.Billing, apptest.ChargePayload)
	d.Await("invoice/7", dedupe.StateUnknown)
	const reason = `Zoë found no "payment" <there>`
	expectKept := func(when, want string) {
		t.Helper()
		if got := browsertest.Read[string](d.tab, `(f => [f.as.value, f.reason.value, f.provider_id.value].join())(document.querySelector(".resolve"))`); got != want {
			t.Fatalf("%s, the form holds %q", when, got)
		}
	}
	resolve := browsertest.Click("#resolve")

	d.tab.Go(d.openMessage("invoice/7"))
	d.tab.Expect("goes only with", browsertest.Click("[value=failed]"), browsertest.Fill("reason", reason), browsertest.Fill("provider_id", "pi_1"), resolve)
	expectKept("after a refusal", "failed,"+reason+",pi_1")
	d.tab.Inspect("refused")
	d.tab.Expect("Record this charge as paid?", browsertest.Click("[value=sent]"), resolve)
	d.tab.Expect("Safe next step", browsertest.Click("#confirm + *"))
	expectKept(`after "Go back"`, "sent,"+reason+",pi_1")

	d.tab.Go(d.openMessage("invoice/7"))
	d.tab.Expect("Record this charge as not made?", browsertest.Click("[value=failed]"), browsertest.Fill("reason", reason), resolve)
	d.tab.Expect("Safe next step", browsertest.Back())
	d.Until("the browser has filled in the form", func() bool {
		return browsertest.Read[string](d.tab, `document.querySelector("[name=reason]").value`) != ""
	})
	expectKept("after the browser's Back", "failed,"+reason+",")
	if state := d.Row("invoice/7").State; state != dedupe.StateUnknown {
		t.Fatalf("going back made it %s", state)
	}

	d.ok("resolve", "invoice/7", "--as", "sent", "--reason", "a colleague saw it")
	// chromedp cannot find an element in a page that Back has restored, so this clicks its place.
	d.tab.Expect(reason, d.tab.Centre("#resolve").Click(1))
	d.expectBanner(d.tab, "out of date", "invoice/7 was resolved", "is now sent")
	d.tab.Inspect("overtaken")
}
