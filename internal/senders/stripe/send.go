package stripe

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	sdk "github.com/stripe/stripe-go/v85"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// confirmFormat is one that the first release refuses to send, since it would create a second intent.
const confirmFormat = 2

// request is a charge's stored request: a create, or a confirm or a cancel of the unpaid
// intent that a refused create left behind. An intent can be paid only once, so
// confirming it is safe under any idempotency key.
type request struct {
	Format int `json:"v"`
	// Intent is empty for a create.
	Intent string `json:"intent"`
	// Refused counts the confirms that Stripe has refused. Stripe would replay such a
	// refusal, so each gives the next confirm a new idempotency key.
	Refused int `json:"refused"`
	// Create is the frozen create.
	Create json.RawMessage `json:"create"`
}

func requestOf(stored []byte) request {
	var r request
	if json.Unmarshal(stored, &r) != nil || (r.Format != confirmFormat && r.Format != cancelFormat) || !intentID().MatchString(r.Intent) {
		return request{Create: stored}
	}
	return r
}

// confirming is the stored form of the request that confirms an intent.
func (r request) confirming(intent string) string {
	r.Format, r.Intent = confirmFormat, intent
	stored, _ := json.Marshal(r) // Create has been read as JSON, so this cannot fail.
	return string(stored)
}

func (s *Sender) send(ctx context.Context, req senders.Request) senders.Result {
	if f, ok := storedFollowUp(req.Body); ok {
		return s.using(req.Credential).sendFollowUp(ctx, req, f)
	}
	r := requestOf(req.Body)
	create, err := thaw(r.Create)
	if err != nil {
		return senders.Result{Outcome: dedupe.Blocked, Code: codeUnreadableRequest, Detail: err.Error()}
	}
	if r.Format == cancelFormat {
		return s.using(req.Credential).cancelSuperseded(ctx, req, r, create)
	}
	c := call{
		method: http.MethodPost, path: intentsPath, body: create.Body, account: create.Account,
		version: create.APIVersion, idempotencyKey: dedupe.WireKey(req.Key), notAfter: req.NotAfter,
	}
	form, _ := url.ParseQuery(create.Body) // Stripe judges a body that was damaged.
	if r.Intent != "" {
		c.path, c.body = intentsPath+"/"+r.Intent+"/confirm", confirmBody(form)
		c.idempotencyKey = fmt.Sprintf("dispatcher-confirm.%s.%d", r.Intent, r.Refused)
	}

	answer := s.using(req.Credential).do(ctx, c)
	result, unpaid := answer.charged(form.Get("customer"))
	switch {
	case r.Intent != "":
		result = answer.afterConfirm(r, result)
	case unpaid:
		result.NextRequest = r.confirming(result.ProviderID)
	}
	result.Notice = s.notices.Give(time.Now(), noticeSuffixCut, func() bool { return suffixIsCut(create.Body) })
	return answer.finish(result)
}

// confirmBody keeps the parameters that an intent does not remember from its create.
func confirmBody(create url.Values) string {
	form := maps.Clone(create)
	maps.DeleteFunc(form, func(name string, _ []string) bool {
		return name != "payment_method" && name != "off_session" && !strings.HasPrefix(name, "mandate")
	})
	return form.Encode()
}

// afterConfirm keeps a charge tied to its intent for as long as that can be paid.
func (r reply) afterConfirm(confirm request, result senders.Result) senders.Result {
	problem := r.problem()
	switch {
	case result.Outcome == dedupe.Processing:
		// It is never sent again. The first release can watch it only if the create is what is stored.
		result.NextRequest = string(confirm.Create)
		return result
	case result.Outcome == dedupe.Rejected && r.status == http.StatusNotFound:
		// This account has no such intent, so the next attempt creates one.
		return senders.Result{Outcome: dedupe.Blocked, Code: codeIntentNotFound, Detail: problem.describe("cannot confirm " + confirm.Intent)}
	case problem.Code == sdk.ErrorCodePaymentIntentUnexpectedState && !problem.carriesIntent():
		// Someone else has moved the intent on, and may have paid it. Only a look can tell.
		return senders.Result{Code: string(problem.Code), Caution: dedupe.KeyReused, Detail: problem.describe("cannot confirm " + confirm.Intent)}
	case result.Outcome != dedupe.Doubt && (r.status == http.StatusBadRequest || r.status == http.StatusPaymentRequired) && !problem.aboutPayer():
		confirm.Refused++
	}
	result.NextRequest = confirm.confirming(confirm.Intent)
	return result
}
