package stripe

import (
	"context"
	"encoding/json"
	"errors"
	"iter"
	"net/url"
	"strconv"
	"time"
)

// PageSize is how many intents one request lists.
const PageSize = 100

// ErrHistoryHidden means that Stripe listed nothing for a customer who may have
// intents all the same. Only the whole account's list can show them.
var ErrHistoryHidden = errors.New("the customer's payments cannot be listed")

// IntentsUntil is Intents for those created at or before a time.
func (s *Sender) IntentsUntil(
	ctx context.Context, account string, until time.Time, timeout time.Duration, pace func(context.Context) error, retry Retry,
) iter.Seq2[Intent, error] {
	query := url.Values{"created[lte]": {strconv.FormatInt(max(until.Unix(), 0), 10)}}
	return reader{s, account, timeout, pace, retry}.intents(ctx, query)
}

// IntentsOf is Intents for one customer, at any time. Its error may also be ErrHistoryHidden.
func (s *Sender) IntentsOf(
	ctx context.Context, account, customer string, timeout time.Duration, pace func(context.Context) error, retry Retry,
) iter.Seq2[Intent, error] {
	r := reader{s, account, timeout, pace, retry}
	return func(yield func(Intent, error) bool) {
		listed := false
		for intent, err := range r.intents(ctx, url.Values{"customer": {customer}}) {
			if failed, ok := errors.AsType[*ReadError](err); ok && failed.absent() && !listed {
				break
			}
			if listed = true; !yield(intent, err) {
				return
			}
		}
		if listed {
			return
		}
		if err := r.confirmEmpty(ctx, customer); err != nil {
			yield(Intent{}, err)
		}
	}
}

// absent reports whether the id that was asked for is not one of this account's.
func (e *ReadError) absent() bool { return e.missing || e.Result.Code == codeWrongMode }

// confirmEmpty returns nil if a customer's empty list can be believed. Stripe does not
// say what it lists for one who was deleted.
func (r reader) confirmEmpty(ctx context.Context, id string) error {
	answer, failed := r.get(ctx, "/v1/customers/"+url.PathEscape(id))
	var customer struct {
		ID      string `json:"id"`
		Deleted bool   `json:"deleted"`
	}
	switch {
	case failed != nil && failed.absent():
		return nil
	case failed != nil, json.Unmarshal(answer.body, &customer) != nil, customer.ID != id, customer.Deleted:
		return ErrHistoryHidden
	}
	return nil
}

// CustomerIn returns the customer that a payload names, even if the rest of it is faulty.
// It is empty if there is none.
func CustomerIn(payload []byte) string {
	var charge struct {
		Customer string `json:"customer"`
	}
	if json.Unmarshal(payload, &charge) != nil || !idShape().MatchString(charge.Customer) {
		return ""
	}
	return charge.Customer
}
