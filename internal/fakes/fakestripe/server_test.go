package fakestripe_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

const body = "amount=100&currency=usd&customer=cus_1&payment_method=pm_1&confirm=true&metadata[billing_key]=k"

func create(t *testing.T, fake *fakestripe.Server, apiKey, account string) int {
	t.Helper()
	req := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/v1/payment_intents", strings.NewReader(body))
	req.Header = http.Header{"Authorization": {"Bearer " + apiKey}, "Idempotency-Key": {"k"}, "Stripe-Account": {account}}
	reply := httptest.NewRecorder()
	fake.ServeHTTP(reply, req)
	return reply.Code
}

func TestOneKeyChargesOncePerAccountAndMode(t *testing.T) {
	t.Parallel()
	fake := fakestripe.New(fakestripe.Options{Latency: time.Millisecond})
	var group sync.WaitGroup
	for range 20 {
		for _, caller := range [][2]string{{"sk_test_a", ""}, {"rk_test_b", ""}, {"sk_live_a", ""}, {"sk_test_a", "acct_1"}} {
			group.Go(func() {
				if status := create(t, fake, caller[0], caller[1]); status != http.StatusOK && status != http.StatusConflict {
					t.Errorf("status %d", status)
				}
			})
		}
	}
	group.Wait()
	if all := fake.AllEffects(); len(all) != 1 || all["k"] != 3 || len(fake.AllIntents()) != 3 || len(fake.Requests("k")) != 80 {
		t.Errorf("effects %v from %d requests", all, len(fake.Requests("k")))
	}
}

func TestListIsNewestFirstWhateverTheOrderOfSeeding(t *testing.T) {
	t.Parallel()
	fake := fakestripe.New(fakestripe.Options{})
	now := time.Now()
	for age := range 100_000 {
		fake.Seed(fakestripe.Intent{
			ID: fmt.Sprint("pi_", age), Customer: fmt.Sprint("cus_", age%2), Created: now.Add(-time.Duration(age) * time.Second),
		})
	}
	for query, want := range map[string]string{
		"": "[{pi_0} {pi_1} {pi_2} {pi_3} {pi_4} {pi_5} {pi_6} {pi_7} {pi_8} {pi_9}] true",

		"customer=cus_1&limit=2&starting_after=pi_3": "[{pi_5} {pi_7}] true",
		"limit=2&starting_after=pi_99997":            "[{pi_99998} {pi_99999}] false",
		fmt.Sprint("created[gte]=", now.Unix()-1):    "[{pi_0} {pi_1}] false",
	} {
		req := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/v1/payment_intents?"+query, nil)
		req.Header.Set("Authorization", "Bearer sk_test_a")
		reply := httptest.NewRecorder()
		fake.ServeHTTP(reply, req)
		var page struct {
			Data    []struct{ ID string }
			HasMore bool `json:"has_more"`
		}
		err := json.Unmarshal(reply.Body.Bytes(), &page)
		if got := fmt.Sprint(page.Data, page.HasMore); err != nil || got != want {
			t.Errorf("%q: got %s, %v; want %s", query, got, err, want)
		}
	}
}
