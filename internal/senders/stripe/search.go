package stripe

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// search finds the one intent of a customer that has a key's billing_key, passing over those for which
// skip is true. The intent has no ID if there is none. See absentCustomer before taking that for proof.
func (r reader) search(
	ctx context.Context, customer, key string, since time.Time, skip func(payment) bool,
) (found payment, failed *senders.LookResult) {
	billingKey := dedupe.WireKey(key)
	err := r.pages(ctx, listQuery(customer, since), func(intent intentJSON, answer reply) bool {
		switch listed := (payment{intent: intent, answer: answer}); {
		case dedupe.WireOf(intent.Metadata.BillingKey) != billingKey, intent.ID == found.intent.ID, skip(listed):
		case found.intent.ID == "":
			found = listed
		default:
			failed = &senders.LookResult{Verdict: dedupe.Conflict, Result: answer.finish(senders.Result{
				Code: codeMultipleMatches, Detail: fmt.Sprintf("both %s and %s have the charge's billing_key", found.intent.ID, intent.ID),
			})}
		}
		return failed == nil
	})
	if err == nil {
		return found, failed
	}
	if err.missing {
		if absent := r.absentCustomer(ctx, customer); absent != nil {
			return found, absent
		}
	}
	return found, &senders.LookResult{Result: err.Result}
}

// absentCustomer is nil if Stripe shows that a customer exists. Otherwise it says why a search proves
// nothing: Stripe may answer with an empty list, or an error, for a customer that this API key cannot see.
func (r reader) absentCustomer(ctx context.Context, id string) *senders.LookResult {
	answer, err := r.get(ctx, "/v1/customers/"+url.PathEscape(id))
	if err != nil {
		if err.missing {
			err.Result.Code = codeCustomerNotFound
		}
		return &senders.LookResult{Result: err.Result}
	}
	var customer struct {
		ID      string `json:"id"`
		Deleted bool   `json:"deleted"`
	}
	if json.Unmarshal(answer.body, &customer) != nil || customer.ID != id {
		return &senders.LookResult{Result: answer.unreadableRead("the customer").Result}
	}
	if customer.Deleted {
		return &senders.LookResult{Verdict: dedupe.Unavailable, Result: answer.finish(senders.Result{
			Code: codeCustomerDeleted, Detail: id + " was deleted, so its list of payments proves nothing",
		})}
	}
	return nil
}
