package stripe

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"slices"

	sdk "github.com/stripe/stripe-go/v85"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// A refusal can leave an unpaid intent behind. Once its charge is corrected, confirming that one
// would charge the old content, and leaving it open would let the customer pay both. So the
// corrected charge cancels it, and makes its own only after it has seen it cancelled.

// cancelFormat is one that the first release refuses to send.
const cancelFormat = 4

// superseded reports whether an intent is from before its charge was corrected, and has taken
// no money. One that someone has paid since counts as the charge's own.
func superseded(intent intentJSON, req senders.LookRequest) bool {
	unpaid := []sdk.PaymentIntentStatus{
		sdk.PaymentIntentStatusRequiresPaymentMethod, sdk.PaymentIntentStatusRequiresConfirmation,
		sdk.PaymentIntentStatusRequiresAction, sdk.PaymentIntentStatusCanceled,
	}
	return slices.Contains(req.Superseded, intent.ID) && slices.Contains(unpaid, intent.Status)
}

// beforeCreate is the next request of a charge that has no intent of its own, or empty for the stored one.
// Open is a superseded intent that can still be paid, if there is any.
func (r request) beforeCreate(open string) string {
	switch {
	case open != "":
		stored, _ := json.Marshal(request{Format: cancelFormat, Intent: open, Create: r.Create}) // Create has been read as JSON.
		return string(stored)
	case r.Format == cancelFormat:
		return string(r.Create)
	}
	return ""
}

// cancelSuperseded moves no money, so whatever becomes of it, the charge is not in doubt.
func (s *Sender) cancelSuperseded(ctx context.Context, req senders.Request, r request, create frozen) senders.Result {
	answer := s.do(ctx, call{
		method: http.MethodPost, path: intentsPath + "/" + r.Intent + "/cancel", account: create.Account, version: create.APIVersion,
		// A cancel is safe to repeat, and under one key Stripe would replay an error for a day.
		idempotencyKey: "dispatcher-cancel." + rand.Text(), notAfter: req.NotAfter,
	})
	const which = ", which a refusal left unpaid before the charge was corrected"
	result := senders.Result{Outcome: dedupe.Blocked, Code: dedupe.KeyRemembered, Detail: "cancelled " + r.Intent + which}
	open := ""
	if intent, ok := answer.intentOf(r.Intent); !ok || intent.status() != senders.PaymentCanceled {
		// The customer may have paid it. The next look shows that.
		fault := answer.refusal(answer.problem())
		open, result.Detail = r.Intent, "cannot cancel "+r.Intent+which+": "+fault.Detail
		if slices.Contains([]dedupe.Outcome{dedupe.Retry, dedupe.Throttled, dedupe.Held}, fault.Outcome) {
			result = fault
		}
	}
	result.NextRequest = r.beforeCreate(open)
	return answer.finish(result)
}
