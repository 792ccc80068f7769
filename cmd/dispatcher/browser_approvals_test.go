//go:build browser

package main

import (
	"strings"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dashboard/browsertest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
)

func TestBrowserApprovesWhatWaitsOnceAndLeadsToItsRefund(t *testing.T) {
	d := newDesk(t)
	d.EnqueueMany("invoice/2026-10/", apptest.Billing, apptest.ChargePayload, 12)
	d.ok("run", "--drain", "--config",
		d.write("limited.yaml", strings.Replace(d.configText(), "    type: stripe\n", "    type: stripe\n    max_amount: {usd: 1000}\n", 1)))
	d.signIn("")
	d.tab.Expect("12 charges for 239.88 USD", browsertest.Click(`.concerns a[href="/approvals"]`))
	d.tab.Inspect("approvals")
	d.tab.Expect("Why is it right?", d.openMessage("invoice/2026-10/1"))
	d.tab.Inspect("needs-approval")

	d.tab.Go(d.open("/approvals"))
	d.tab.Expect("Approve 12 charges for 239.88 USD?", browsertest.Fill("reason", "new prices"), browsertest.Click(`[value=approve]`))
	d.doubleClick("#confirm", func() { d.AwaitCount(dedupe.StateSent, 12) })
	d.expectBanner(d.tab, "Already done")
	if paid := d.Stripe.Books("usd")["cus_1"].Paid; paid != 12*1999 {
		t.Errorf("Stripe took %d", paid)
	}

	d.Enqueue("refund/1", apptest.Billing, `{"refund_of": "invoice/2026-10/1", "amount": 500}`)
	d.Await("refund/1", dedupe.StateSent)
	d.tab.Expect("5.00 USD", d.openMessage("invoice/2026-10/1"))
	d.tab.Inspect("family")
	d.tab.Expect("Follows", browsertest.Click(`#family a`))
}
