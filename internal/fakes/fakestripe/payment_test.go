package fakestripe_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stripe/stripe-go/v85/webhook"

	"github.com/outbox-dispatcher/dispatcher/internal/fakes/eventlog"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

// object has the fields of any reply that these tests read.
type object struct {
	HTTP         int `json:"-"`
	ID, Status   string
	LatestCharge string `json:"latest_charge"`
	Data         []object
	HasMore      bool `json:"has_more"`
	Error        struct {
		Code          string
		DeclineCode   string              `json:"decline_code"`
		AdviceCode    string              `json:"advice_code"`
		PaymentMethod struct{ ID string } `json:"payment_method"`
		PaymentIntent *object             `json:"payment_intent"`
	}
}

type client struct {
	*fakestripe.Server
	t       *testing.T
	account string
}

func newClient(t *testing.T) client {
	t.Parallel()
	return client{Server: fakestripe.New(fakestripe.Options{}), t: t}
}

// call is a POST if it has a key, and else a GET.
func (c client) call(path, key, form string) (o object) {
	c.t.Helper()
	method := http.MethodPost
	if key == "" {
		method = http.MethodGet
	}
	req := httptest.NewRequestWithContext(c.t.Context(), method, "/v1/"+path, strings.NewReader(form))
	req.Header = http.Header{"Authorization": {"Bearer sk_test_a"}, "Idempotency-Key": {key}, "Stripe-Account": {c.account}}
	reply := httptest.NewRecorder()
	c.ServeHTTP(reply, req)
	if err := json.Unmarshal(reply.Body.Bytes(), &o); err != nil {
		c.t.Fatalf("%v: %s", err, reply.Body)
	}
	o.HTTP = reply.Code
	return o
}

func (c client) charge(key, method string) (intentID string) {
	c.call("payment_intents", key, "amount=1000&currency=usd&customer=cus_1&confirm=true&off_session=true&payment_method="+method+"&metadata[billing_key]="+key)
	return c.Intents(key)[0].ID
}

func (c client) confirm(id, key, method string) object {
	return c.call("payment_intents/"+id+"/confirm", key, "off_session=true&payment_method="+method)
}

func (c client) refund(id, key string, amount int) object {
	return c.call("refunds", key, fmt.Sprintf("payment_intent=%s&amount=%d&metadata[billing_key]=%s", id, amount, key))
}

func TestEachNewKeyIsARealAttemptUntilTheIntentIsPaid(t *testing.T) {
	c := newClient(t)
	c.SetCard("pm_ana", fakestripe.Card{DeclineCode: "insufficient_funds", Times: 2})
	id := c.charge("invoice", "pm_ana")
	first := c.call("payment_intents/"+id, "", "").LatestCharge

	second := c.confirm(id, "try-2", "pm_ana")
	if e := second.Error; second.HTTP != 402 || e.DeclineCode != "insufficient_funds" || e.AdviceCode != "try_again_later" ||
		e.PaymentMethod.ID != "pm_ana" || e.PaymentIntent.LatestCharge == first {
		t.Errorf("the second try gave %+v", second)
	}
	if replay := c.confirm(id, "try-2", "pm_ana"); replay.HTTP != 402 || len(c.Attempts(id)) != 2 {
		t.Errorf("a replay gave %+v after %+v", replay, c.Attempts(id))
	}
	c.ExpireKeys()
	if third := c.confirm(id, "try-2", "pm_ana"); third.Status != fakestripe.StatusSucceeded {
		t.Errorf("the expired key gave %+v", third)
	}
	if e := c.confirm(id, "try-4", "pm_ana").Error; e.Code != "payment_intent_unexpected_state" || e.PaymentIntent.Status != fakestripe.StatusSucceeded {
		t.Errorf("a confirm of a paid intent gave %+v", e)
	}
	if _, err := c.PayByHand(id, ""); err == nil || c.Payments(id) != 1 || len(c.Attempts(id)) != 3 {
		t.Errorf("paying again by hand gave %v after %+v", err, c.Attempts(id))
	}
}

func TestAnIntentEndsEitherPaidOrCanceled(t *testing.T) {
	c := newClient(t)
	paid, canceled := c.charge("a", fakestripe.MethodAuthenticationRequired), c.charge("b", fakestripe.MethodDeclined)
	if status, err := c.PayByHand(paid, fakestripe.MethodAuthenticationRequired); status != fakestripe.StatusSucceeded || c.Attempts(paid)[1].By != fakestripe.ByHand {
		t.Errorf("paying by hand gave %s, %v", status, err)
	}
	if o := c.call("payment_intents/"+paid+"/cancel", "void-a", ""); o.Error.Code != "payment_intent_unexpected_state" {
		t.Errorf("canceling a paid intent gave %+v", o)
	}
	if o := c.call("payment_intents/"+canceled+"/cancel", "void-b", ""); o.Status != fakestripe.StatusCanceled {
		t.Errorf("canceling gave %+v", o)
	}
	_, err := c.PayByHand(canceled, "")
	if o := c.confirm(canceled, "try", fakestripe.MethodVisa); err == nil || o.HTTP != 400 || c.Payments(canceled) != 0 {
		t.Errorf("paying a canceled intent gave %v and %+v", err, o)
	}
}

func TestRefundsNeverPassThePaymentButAnExpiredKeyPaysOutAgain(t *testing.T) {
	c := newClient(t)
	id := c.charge("invoice", fakestripe.MethodVisa)
	first := c.refund(id, "r", 400)
	c.refund(id, "r", 400)
	c.ExpireKeys()
	second := c.refund(id, "r", 400)
	if tooMuch := c.refund(id, "much", 201); tooMuch.HTTP != 400 || len(c.Refunds("r")) != 2 {
		t.Errorf("too much gave %+v after %+v", tooMuch, c.AllRefunds())
	}
	c.refund(id, "rest", 200)
	if o := c.refund(id, "more", 1); o.Error.Code != "charge_already_refunded" {
		t.Errorf("one more gave %+v", o)
	}
	if page := c.call("refunds?limit=1&payment_intent="+id+"&starting_after="+second.ID, "", ""); len(page.Data) != 1 || page.Data[0].ID != first.ID || page.HasMore {
		t.Errorf("the last page is %+v", page)
	}
	if err := c.SettleRefund(first.ID, fakestripe.RefundFailed); err != nil || c.Books("usd")["cus_1"].Net() != 400 {
		t.Errorf("a failed refund gave %v and left %+v", err, c.Books("usd"))
	}
}

func TestAStoredErrorIsReplayedAndRefundsOnce(t *testing.T) {
	c := newClient(t)
	id := c.charge("invoice", fakestripe.MethodVisa)
	c.SetFaults(func(fakestripe.Call) fakestripe.Fault { return fakestripe.Fault{Kind: fakestripe.Error500Charged} })
	c.refund(id, "r", 400)
	c.SetFaults(nil)
	if o := c.refund(id, "r", 400); o.HTTP != 500 || c.Refunded(id) != 400 {
		t.Errorf("got %+v, and %d is refunded", o, c.Refunded(id))
	}
}

func TestAnotherAccountFindsNothing(t *testing.T) {
	c := newClient(t)
	id := c.charge("invoice", fakestripe.MethodVisa)
	refund := c.refund(id, "r", 400)
	c.account = "acct_other"
	for _, o := range []object{
		c.confirm(id, "try", "pm_1"), c.call("payment_intents/"+id+"/cancel", "void", ""), c.refund(id, "r", 400),
		c.call("refunds/"+refund.ID, "", ""), c.call("refunds?payment_intent="+id, "", ""),
	} {
		if o.Error.Code != "resource_missing" {
			t.Errorf("got %+v", o)
		}
	}
}

func TestEventsTellThePaymentsStoryAndStripesSDKVerifiesThem(t *testing.T) {
	c := newClient(t)
	id := c.charge("invoice", fakestripe.MethodDeclined)
	c.confirm(id, "try", fakestripe.MethodRefundFails)
	c.refund(id, "r", 400)
	if _, err := c.Dispute(id); err != nil || c.refund(id, "late", 1).Error.Code != "charge_disputed" || c.CloseDispute(id, fakestripe.DisputeWon) != nil {
		t.Errorf("the dispute went wrong: %v", err)
	}
	var story []string
	for _, e := range c.Events().All() {
		story = append(story, e.Type)
		header, _ := e.Header(fakestripe.WebhookSecret, time.Now())
		if err := webhook.ValidatePayload(e.Body, header.Get("Stripe-Signature"), fakestripe.WebhookSecret); err != nil {
			t.Errorf("%s: %v", e.Type, err)
		}
	}
	const want = "payment_intent.payment_failed payment_intent.succeeded refund.created charge.refunded refund.updated refund.failed " +
		"charge.dispute.created charge.dispute.closed"
	if got := strings.Join(story, " "); got != want {
		t.Errorf("got %s", got)
	}
	other, _ := fakestripe.Sign(eventlog.Event{Body: []byte("{}")}, "whsec_other", time.Now())
	if webhook.ValidatePayload([]byte("{}"), other.Get("Stripe-Signature"), fakestripe.WebhookSecret) == nil {
		t.Error("the signature does not depend on the secret")
	}
}
