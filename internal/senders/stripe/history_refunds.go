package stripe

import (
	"context"
	"iter"
	"maps"
	"net/url"
	"time"
)

const refundsPath = "/v1/refunds"

// ListedRefund is the part of a refund that a look or an audit compares.
type ListedRefund struct {
	ID       string `json:"id"`
	IntentID string `json:"payment_intent"`
	Amount   int64  `json:"amount"`
	Currency string `json:"currency"`
	Status   string `json:"status"`
	Created  int64  `json:"created"`
	Metadata struct {
		// BillingKey is a dedupe key in its wire form, or empty if the refund has none.
		BillingKey string `json:"billing_key"`
	} `json:"metadata"`
	FailureReason string `json:"failure_reason"`
}

func (r ListedRefund) valid() bool { return idShape().MatchString(r.ID) && r.Status != "" }

// RefundsSince is Intents for an account's refunds.
func (s *Sender) RefundsSince(
	ctx context.Context, account string, since time.Time, timeout time.Duration, pace func(context.Context) error, retry Retry,
) iter.Seq2[ListedRefund, error] {
	return reader{s, account, timeout, pace, retry}.listedRefunds(ctx, listQuery("", since))
}

// RefundsOf yields one intent's refunds, of any age. An intent that the account lacks has none.
func (s *Sender) RefundsOf(
	ctx context.Context, account, intentID string, timeout time.Duration, pace func(context.Context) error, retry Retry,
) iter.Seq2[ListedRefund, error] {
	return reader{s, account, timeout, pace, retry}.listedRefunds(ctx, url.Values{"payment_intent": {intentID}})
}

func (r reader) refundPages(ctx context.Context, query url.Values, visit func(ListedRefund, reply) bool) *ReadError {
	return readPages(ctx, r, refundsPath, "a list of refunds", query, func(f ListedRefund) (string, bool) { return f.ID, f.valid() }, visit)
}

func (r reader) listedRefunds(ctx context.Context, query url.Values) iter.Seq2[ListedRefund, error] {
	return func(yield func(ListedRefund, error) bool) {
		err := r.refundPages(ctx, maps.Clone(query), func(f ListedRefund, _ reply) bool { return yield(f, nil) })
		if err != nil && (!err.missing || !query.Has("payment_intent")) {
			yield(ListedRefund{}, err)
		}
	}
}
