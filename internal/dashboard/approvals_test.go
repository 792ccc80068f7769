package dashboard_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/secret"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

func limited(t *testing.T) *site {
	s := newSite(t).alone(secret.New(token))
	s.Settings(apptest.Billing).Money.MaxAmount = senders.Limit{"usd": 50000}
	return s
}

// overLimit adds charges that need approval.
func (s *site) overLimit(prefix string, n, amount int, currency string) {
	s.EnqueueMany(prefix, apptest.Billing,
		fmt.Sprintf(`{"amount": %d, "currency": %q, "customer": "cus_1", "payment_method": "pm_card_visa"}`, amount, currency), n)
	s.Drain()
}

// card opens the page of one currency's charges, and returns a function that presses one of its buttons at any later time.
func (s *site) card(currency string) func(verdict, reason string) reply {
	fields := s.get("/approvals?destination=billing&rules=max_amount&currency=" + currency).all(`type="hidden" name="([^"]+)" value="([^"]*)"`)
	return func(verdict, reason string) reply {
		return s.post("/approvals", append([]string{"verdict", verdict, "reason", reason}, fields...)...)
	}
}

func TestDashboardApprovesOnlyTheChargesThatItShowed(t *testing.T) {
	s := limited(t)
	s.get("/approvals").expect(http.StatusOK, "Nothing needs approval")
	s.overLimit("<b>/", 12, 199900, "usd")
	s.overLimit("yen/", 1, 5000, "jpy")
	s.get("/").expect(http.StatusOK, "13 charges waiting for approval", `href="/approvals"`)
	s.get("/approvals").expect(http.StatusOK, "23,988.00 USD", "5,000 JPY", "1,999.00 USD is over max_amount, which is 500.00 USD", "Next page").without("<b>/1")

	press := s.card("usd")
	s.overLimit("late/", 1, 70000, "usd")
	press("approve", " ").expect(http.StatusBadRequest, "say why")
	asked := press("approve", "annual plans").expect(http.StatusPreconditionRequired, "Approve 12 charges for 23,988.00 USD?")
	s.follow(s.confirm(asked)).expect(http.StatusOK, "Approved 12 charges for 23,988.00 USD.")
	s.follow(s.confirm(asked)).expect(http.StatusOK, "Already done")
	s.Drain()
	if paid := s.Stripe.Books("usd")["cus_1"].Paid; paid != 12*199900 || s.Stripe.Effects("yen/1") != 0 {
		t.Errorf("%d was paid", paid)
	}
	s.get(messagePath("<b>/3")).expect(http.StatusOK, "annual plans", "Action by dashboard", "Set aside for approval")

	s.follow(s.confirm(s.card("jpy")("replace", ""))).expect(http.StatusOK, "Cancelled 1 charge for 5,000 JPY, for correction.")
	s.follow(s.confirm(s.card("usd")("cancel", ""))).expect(http.StatusOK, "Cancelled 1 charge for 700.00 USD.", "Nothing needs approval")
	if yen, late := s.Row("yen/1"), s.Row("late/1"); yen.ErrorCode != "replaceable" || late.ErrorCode != "cancelled" {
		t.Errorf("the cancelled charges are %+v and %+v", yen, late)
	}
}

func TestDashboardApprovesNothingThatChangedSinceItsPage(t *testing.T) {
	s := limited(t)
	s.overLimit("inv/", 2, 60000, "usd")
	all := s.card("usd")("approve", "fine")
	one := s.messageButton("/approve", "inv/1", "reason", "fine")()
	s.Exec(`UPDATE outbox.messages SET payload = replace(payload::text, '60000', '9900000')::json WHERE dedupe_key = 'inv/1'`)
	s.Drain()
	s.confirm(all).expect(http.StatusConflict, "out of date")
	s.confirm(one).expect(http.StatusConflict, "out of date")

	asked := s.messageButton("/approve", "inv/2", "reason", "fine")().expect(http.StatusPreconditionRequired, "600.00 USD")
	s.follow(s.confirm(asked)).expect(http.StatusOK, "Approved inv/2")
	s.Drain()
	if paid := s.Stripe.Books("usd")["cus_1"].Paid; paid != 60000 {
		t.Errorf("%d was paid", paid)
	}
}

func TestChargeAndItsFollowUpsLinkToEachOther(t *testing.T) {
	s := limited(t)
	s.Enqueue("inv", apptest.Billing, apptest.ChargePayload)
	s.Drain()
	s.Await("inv", dedupe.StateSent)
	s.get(messagePath("inv")).expect(http.StatusOK).without(`id="family"`)
	s.Enqueue("inv/refund", apptest.Billing, `{"refund_of": "inv", "amount": 500}`)
	s.Enqueue("inv/void", apptest.Billing, `{"void_of": "inv"}`)
	s.get(messagePath("inv")).expect(http.StatusOK, `href="/message?key=inv%2Frefund"`, "5.00 USD", `href="/message?key=inv%2Fvoid"`).without("Follows")
	s.get(messagePath("inv/refund")).expect(http.StatusOK, `<dt>Follows</dt><dd><a class="key" href="/message?key=inv">`, "19.99 USD")
	s.messageButton("/cancel", "inv/refund")().expect(http.StatusPreconditionRequired, "Cancel this refund?").without("charged")
}
