package kit

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

// This file lets a test play the customer, the bank and the mail server.

// named is how a request names a payment, a refund or an email.
type named struct {
	Key string `json:"key"`
	ID  string `json:"id"`
}

// find returns the newest item with the name.
func find[Item any](n named, kind string, items []Item, nameOf func(Item) named) (none Item, _ error) {
	if (n.Key == "") == (n.ID == "") {
		return none, bad("name the %s by either its key or its id", kind)
	}
	for _, item := range slices.Backward(items) {
		if name := nameOf(item); (n.ID != "" && name.ID == n.ID) || (n.Key != "" && isKey(name.Key, n.Key)) {
			return item, nil
		}
	}
	return none, problem{http.StatusNotFound, fmt.Sprintf("the fakes have no %s %q: wait until its message has been sent", kind, n.Key+n.ID)}
}

// changePayment returns the payment as a change leaves it.
func (f *Fakes) changePayment(n named, do func(fakestripe.Intent) error) (payment, error) {
	intent, err := find(n, "payment", f.Stripe.AllIntents(), func(i fakestripe.Intent) named { return named{dedupeKey(i.BillingKey), i.ID} })
	if err == nil {
		err = do(intent)
	}
	if err != nil {
		return payment{}, err
	}
	intent, _ = f.Stripe.Intent(intent.ID)
	return f.payment(intent), nil
}

type paying struct {
	named
	PaymentMethod string `json:"payment_method"`
}

func (f *Fakes) pay(r paying) (payment, error) {
	return f.changePayment(r.named, func(intent fakestripe.Intent) error {
		_, err := f.Stripe.PayByHand(intent.ID, strings.TrimSpace(r.PaymentMethod))
		return err
	})
}

func (f *Fakes) cancel(n named) (payment, error) {
	return f.changePayment(n, func(intent fakestripe.Intent) error { return f.Stripe.CancelOutside(intent.ID) })
}

type settling struct {
	named
	Status word `json:"status"`
}

func (f *Fakes) settle(r settling) (payment, error) {
	if err := r.Status.oneOf("status", "succeeded", "failed"); err != nil {
		return payment{}, err
	}
	return f.changePayment(r.named, func(intent fakestripe.Intent) error {
		if intent.Status != fakestripe.StatusProcessing {
			return fmt.Errorf("%s has the status %s, and only a payment that is processing can be settled", intent.ID, intent.Status)
		}
		status := fakestripe.StatusSucceeded
		if r.Status == "failed" {
			status = fakestripe.StatusDeclined
		}
		f.Stripe.Settle(intent.ID, status)
		return nil
	})
}

type refunding struct {
	named
	Amount *int64 `json:"amount"`
}

func (f *Fakes) refund(r refunding) (payment, error) {
	var amount int64
	if r.Amount != nil {
		if amount = *r.Amount; amount < 1 {
			return payment{}, bad("amount: must be at least 1; leave it out to refund all that remains")
		}
	}
	return f.changePayment(r.named, func(intent fakestripe.Intent) error {
		_, err := f.Stripe.RefundOutside(fakestripe.Refund{IntentID: intent.ID, Amount: amount})
		return err
	})
}

func (f *Fakes) dispute(r settling) (payment, error) {
	if err := r.Status.oneOf("status", "", fakestripe.DisputeWon, fakestripe.DisputeLost); err != nil {
		return payment{}, err
	}
	return f.changePayment(r.named, func(intent fakestripe.Intent) error {
		if r.Status != "" {
			return f.Stripe.CloseDispute(intent.ID, string(r.Status))
		}
		_, err := f.Stripe.Dispute(intent.ID)
		return err
	})
}

func (f *Fakes) settleRefund(r settling) (refund, error) {
	if err := r.Status.oneOf("status", fakestripe.RefundSucceeded, fakestripe.RefundFailed); err != nil {
		return refund{}, err
	}
	found, err := find(r.named, "refund", f.refunds(), func(r refund) named { return named{r.Key, r.ID} })
	if err != nil {
		return refund{}, err
	}
	found.Status = string(r.Status)
	return found, f.Stripe.SettleRefund(found.ID, found.Status)
}

type happening struct {
	named
	Type      word   `json:"type"`
	Recipient string `json:"recipient"`
}

func (f *Fakes) email(n named) (email, error) {
	return find(n, "email", f.emails(), func(e email) named { return named{e.Key, e.ID} })
}

func (f *Fakes) emailEvent(r happening) (email, error) {
	found, err := f.email(r.named)
	if err != nil {
		return email{}, err
	}
	if err := f.Resend.Happen(found.ID, string(r.Type), strings.TrimSpace(r.Recipient)); err != nil {
		return email{}, bad("type: %v", err)
	}
	return f.email(named{ID: found.ID})
}

type card struct {
	PaymentMethod string `json:"payment_method"`
	DeclineCode   word   `json:"decline_code"`
	AdviceCode    word   `json:"advice_code"`
	Times         *int   `json:"times"`
	Processing    bool   `json:"processing"`
	Disputed      bool   `json:"disputed"`
	Refunds       word   `json:"refunds"`
}

func (f *Fakes) setCard(c card) error {
	method := strings.TrimSpace(c.PaymentMethod)
	times, err := howOften(c.Times)
	switch {
	case method == "":
		return bad("payment_method: is missing; give any id, such as pm_ana")
	case c.DeclineCode == "" && (c.Times != nil || c.AdviceCode != ""):
		return bad("decline_code: is missing, and times and advice_code describe a decline")
	}
	if err := cmp.Or(err, c.Refunds.oneOf("refunds", "", fakestripe.RefundPending, fakestripe.RefundFailed)); err != nil {
		return err
	}
	f.Stripe.SetCard(method, fakestripe.Card{
		DeclineCode: string(c.DeclineCode), AdviceCode: string(c.AdviceCode), Times: times,
		Processing: c.Processing, Disputed: c.Disputed, Refunds: string(c.Refunds),
	})
	return nil
}

// howOften reads the field "times". 0 stands for every time.
func howOften(times *int) (int, error) {
	if times == nil {
		return 0, nil
	}
	if *times < 1 {
		return 0, bad("times: must be at least 1; leave it out for every time")
	}
	return *times, nil
}

func (f *Fakes) expireKeys(nothing) error {
	f.Stripe.ExpireKeys()
	return nil
}

type signingSecret struct {
	Secret string `json:"secret"`
}

// addSecret lets the receiver stand in for a customer's endpoint, which has a secret of its own.
func (f *Fakes) addSecret(r signingSecret) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	secret := strings.TrimSpace(r.Secret)
	if secret == "" || f.Receiver.SetSecrets(append(f.secrets, secret)...) != nil {
		return bad("secret: must be whsec_ and then base64")
	}
	f.secrets = append(f.secrets, secret)
	return nil
}
