package dev

import (
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/kit"
	"github.com/outbox-dispatcher/dispatcher/internal/money"
)

const refused = "refused"

// narrated reports each send once the provider has dealt with it. What it says is read from the fakes' own records.
func narrated(providers *kit.Kit, voice *narrator) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		key, got := r.Header.Get("Idempotency-Key"), providers.Fakes()
		// Deferred, because a handler may drop its connection by panicking.
		defer func() {
			switch {
			case key == "" || r.Method != http.MethodPost:
			case strings.HasPrefix(r.URL.Path, "/"+kit.Resend):
				voice.event(mail, key, describeEmail(got.Resend, key))
			case strings.HasPrefix(r.URL.Path, "/"+kit.Stripe):
				voice.event(billing, key, describeStripe(got.Stripe, key, r.URL.Path))
			}
		}()
		providers.ServeHTTP(w, r)
	})
}

func describeEmail(resend *fakeresend.Server, key string) string {
	for _, e := range slices.Backward(resend.Emails()) {
		if e.Key == key {
			return fmt.Sprintf("accepted %.80q for %.80s", e.Subject, e.To)
		}
	}
	return refused
}

func describeStripe(stripe *fakestripe.Server, key, route string) string {
	requests := stripe.Requests(key)
	if len(requests) == 0 {
		return refused
	}
	switch request, effect := requests[len(requests)-1], describeEffect(stripe, key, route); {
	case request.Replayed:
		return "retried under the same key; Stripe repeats its answer and charges nothing"
	case request.Status == 0 && effect != refused:
		return effect + ", but the reply is lost on purpose"
	default:
		return effect
	}
}

func describeEffect(stripe *fakestripe.Server, key, route string) string {
	describe := func(what string, intent fakestripe.Intent) string {
		return fmt.Sprintf("%s of %s to %s: %s", what, money.Format(intent.Amount, intent.Currency), intent.Customer, intent.Status)
	}
	intent, found := stripe.Intent(path.Base(path.Dir(route)))
	switch action := path.Base(route); {
	case action == "confirm" && found:
		return describe("retry of the charge", intent)
	case action == "cancel" && found:
		return describe("void of the charge", intent)
	case action == "refunds":
		for _, refund := range slices.Backward(stripe.Refunds(key)) {
			intent, _ = stripe.Intent(refund.IntentID)
			intent.Amount, intent.Status = refund.Amount, refund.Status
			return describe("refund", intent)
		}
	default:
		for _, intent := range slices.Backward(stripe.Intents(key)) {
			return describe("charge", intent)
		}
	}
	return refused
}
