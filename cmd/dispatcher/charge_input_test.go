package main

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/duration"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/secret"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/stripe"
)

func chargePayloadWith(members string) string {
	return strings.Replace(apptest.ChargePayload, "{", "{"+members+", ", 1)
}

func ownStripeSettings(s *site) *stripe.Config {
	return s.Destination(apptest.Billing).Sender.(*stripe.Config)
}

func TestChargeHasAContentLengthAndOneRequestPerAttempt(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	handler, posts := tapPosts(s.Stripe)
	ownStripeSettings(s).BaseURL = s.Serve(handler)
	s.configure("")
	s.Stripe.SetFaults(func(c fakestripe.Call) fakestripe.Fault {
		if c.Key == "dropped" && c.N == 1 {
			return fakestripe.Fault{Kind: fakestripe.DropAfter}
		}
		return fakestripe.Fault{}
	})
	s.start("run")
	// net/http repeats a request only on a connection that was used before.
	for i, key := range []string{"first", "dropped"} {
		s.Enqueue(key, apptest.Billing, apptest.ChargePayload)
		if row := s.Await(key, dedupe.StateSent); row.Attempts != i+1 || len(s.Stripe.Requests(key)) != i+1 {
			t.Errorf("%s: %d attempts made %d requests", key, row.Attempts, len(s.Stripe.Requests(key)))
		}
		if post := <-posts; post.ContentLength != int64(len(post.Bytes)) {
			t.Errorf("%s: Content-Length is %d, and Transfer-Encoding %q", key, post.ContentLength, post.TransferEncoding)
		}
	}
}

func TestMandateDataAndMethodTypesReachStripe(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.Enqueue("k", apptest.Billing, chargePayloadWith(`"payment_method_types": ["card", "sepa_debit"], "mandate_data": {"customer_acceptance":
		{"type": "online", "accepted_at": 1790000000, "online": {"ip_address": "192.0.2.1", "user_agent": "Firefox"}}}`))
	s.start("run")
	s.Await("k", dedupe.StateSent)
	got, err := url.ParseQuery(s.Stripe.Requests("k")[0].Body)
	s.Must(err)
	const acceptance = "mandate_data[customer_acceptance]"
	for name, want := range map[string]string{
		"payment_method_types[0]": "card", "payment_method_types[1]": "sepa_debit",
		acceptance + "[type]": "online", acceptance + "[accepted_at]": "1790000000",
		acceptance + "[online][ip_address]": "192.0.2.1", acceptance + "[online][user_agent]": "Firefox",
	} {
		if got.Get(name) != want {
			t.Errorf("%s is %q, want %q", name, got.Get(name), want)
		}
	}
}

func TestCustomerAccountsAndOrganisationKeysAreRefusedByName(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	fields := []string{"customer_account", "stripe_context"}
	for _, field := range fields {
		s.Enqueue(field, apptest.Billing, chargePayloadWith(`"`+field+`": "acct_1"`))
	}
	s.run("run", "--drain")
	for _, field := range fields {
		if row := s.Row(field); row.State != dedupe.StateFailed || !strings.Contains(row.LastError, field+": is not supported") {
			t.Errorf("%s: %s", row.State, row.LastError)
		}
	}
	const key = "sk_org_live_0123456789"
	ownStripeSettings(s).APIKey = secret.New(key)
	s.configure("")
	if r := s.run("check").expect(2, "api_key", "organisation", "Stripe-Context"); strings.Contains(r.String(), key) {
		t.Error(r)
	}
}

func TestDescriptorsLengthIsSaidToIncludeThePrefix(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.Settings(apptest.Billing).Concurrency = 1
	s.configure("")
	for _, n := range []int{18, 19, 22, 23} {
		s.Enqueue(fmt.Sprint("k", n), apptest.Billing, chargePayloadWith(`"statement_descriptor_suffix": "`+strings.Repeat("A", n)+`"`))
	}
	log := s.run("run", "--drain").Stderr
	if n := s.Count(dedupe.StateSent); n != 3 || strings.Count(log, "Stripe will cut") != 1 || !strings.Contains(log, "key=k19") {
		t.Errorf("%d were sent, and the first that cannot fit should be warned of:\n%s", n, log)
	}
	if row := s.Row("k23"); row.State != dedupe.StateFailed || !strings.Contains(row.LastError, "the account's prefix") {
		t.Errorf("%s: %s", row.State, row.LastError)
	}
}

// seedPaidTwice gives a charge of today a twin from over a year ago.
func seedPaidTwice(s *site) {
	s.Enqueue("k", apptest.Billing, apptest.ChargePayload)
	s.ok("run", "--drain")
	s.Stripe.Seed(fakestripe.Intent{BillingKey: "k", Customer: "cus_1", Amount: 1999, Created: time.Now().Add(-400 * duration.Day)})
}

func TestAuditReadsOnlyWhatItsPeriodNeeds(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	for i := range 3000 {
		s.Stripe.Seed(fakestripe.Intent{BillingKey: fmt.Sprint("old", i), Customer: "cus_old", Amount: 5, Created: time.Now().Add(-90 * duration.Day)})
	}
	seedPaidTwice(s)
	before := s.Stripe.Count(fakestripe.OpList)
	s.run("reconcile", "--since", "1d").expect(1, "paid_twice", "rows 1, intents 2, findings 1")
	if pages := s.Stripe.Count(fakestripe.OpList) - before; pages > 3 {
		t.Errorf("the audit of one charge read %d pages", pages)
	}
}

func TestAuditSurvivesAPageThatIsAlwaysSlow(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	seedPaidTwice(s)
	const timeout = time.Second
	s.Settings(apptest.Billing).Timeout = timeout
	ownStripeSettings(s).BaseURL = s.Serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !r.URL.Query().Has("created[lte]") {
			select {
			case <-r.Context().Done():
			case <-time.After(timeout * 3 / 2):
			}
		}
		s.Stripe.ServeHTTP(w, r)
	}))
	s.configure("")
	s.run("reconcile", "--since", "1d").expect(1, "paid_twice", "findings 1")
}
