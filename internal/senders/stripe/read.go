package stripe

import (
	"context"
	"encoding/json"
	"errors"
	"iter"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	sdk "github.com/stripe/stripe-go/v85"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// longestTimeout bounds how far repeats lengthen a read's timeout.
const longestTimeout = 2 * time.Minute

// ErrNoSuchIntent is Stripe's own word that the account has no such intent.
var ErrNoSuchIntent = errors.New("no such PaymentIntent")

// ReadError is a read that failed. An Outcome of Throttled or Held means a
// fault of the whole destination; otherwise the Outcome is zero.
type ReadError struct {
	Result senders.Result

	// missing means that Stripe does not know an id in the request.
	missing bool
	cause   error
}

func (e *ReadError) Error() string { return e.Result.Code + ": " + e.Result.Detail }

// Unwrap returns ErrNoSuchIntent, the error of the pace function, or nil.
func (e *ReadError) Unwrap() error { return e.cause }

// Retry decides whether a failed request is made again, and waits before it
// returns true. Repeats is 0 at the first failure. A nil Retry repeats nothing.
type Retry func(ctx context.Context, failed *ReadError, repeats int) bool

// Intents yields an account's intents created at or after since, newest first.
// The account is empty for the API key's own. No margin is added to since. An
// error is a *ReadError; it comes last and means that the list is incomplete.
func (s *Sender) Intents(
	ctx context.Context, account string, since time.Time, timeout time.Duration, pace func(context.Context) error, retry Retry,
) iter.Seq2[Intent, error] {
	return reader{s, account, timeout, pace, retry}.intents(ctx, listQuery("", since))
}

func (r reader) intents(ctx context.Context, query url.Values) iter.Seq2[Intent, error] {
	return func(yield func(Intent, error) bool) {
		err := r.pages(ctx, maps.Clone(query), func(intent intentJSON, _ reply) bool {
			return yield(intent.export(), nil)
		})
		if err != nil {
			yield(Intent{}, err)
		}
	}
}

// Retrieve fetches one intent. An error is a *ReadError, which matches
// ErrNoSuchIntent only if Stripe said so and the API key is of the right mode.
func (s *Sender) Retrieve(
	ctx context.Context, account, id string, timeout time.Duration, pace func(context.Context) error, retry Retry,
) (Intent, error) {
	intent, _, err := reader{s, account, timeout, pace, retry}.intent(ctx, id)
	if err != nil {
		return Intent{}, err
	}
	return intent.export(), nil
}

// reader makes paced, bounded reads of one account.
type reader struct {
	sender  *Sender
	account string
	timeout time.Duration
	pace    func(context.Context) error
	retry   Retry
}

// get repeats a failed request for as long as r.retry agrees. Retrying here, a
// page at a time, saves a long list from starting again.
func (r reader) get(ctx context.Context, path string) (reply, *ReadError) {
	for repeats := 0; ; repeats++ {
		answer, err := r.getOnce(ctx, path)
		if err == nil || r.retry == nil || !r.retry(ctx, err, repeats) {
			return answer, err
		}
		if err.Result.Code == senders.CodeTimeout {
			// A page that is slow once may be just as slow again.
			r.timeout = max(r.timeout, min(2*r.timeout, longestTimeout))
		}
	}
}

func (r reader) getOnce(ctx context.Context, path string) (reply, *ReadError) {
	if r.pace != nil {
		if err := r.pace(ctx); err != nil {
			detail := senders.Clean("stopped while waiting for the rate limit: "+err.Error(), maxDetailBytes)
			return reply{}, &ReadError{Result: senders.Result{Code: codeLookInterrupted, Detail: detail}, cause: err}
		}
	}
	if r.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, r.timeout)
		defer cancel()
	}
	answer := r.sender.do(ctx, call{method: http.MethodGet, path: path, account: r.account})
	if answer.ok() {
		return answer, nil
	}

	problem := answer.problem()
	result := answer.refusal(problem)
	missing := result.Outcome == dedupe.Rejected && problem.Code == sdk.ErrorCodeResourceMissing
	switch {
	case result.Code == codeForbidden:
		// Such a key may still charge, so the destination is not held.
		needed := "PaymentIntents and Customers"
		if strings.HasPrefix(path, refundsPath) {
			needed = "Charges and Refunds"
		}
		result = senders.Result{
			Code:   codeReadForbidden,
			Detail: problem.describe("let api_key read " + needed),
		}
	case result.Outcome != dedupe.Held && result.Outcome != dedupe.Throttled:
		result.Outcome = dedupe.Doubt
	}
	return answer, &ReadError{Result: answer.finish(result), missing: missing}
}

func (r reply) unreadableRead(want string) *ReadError {
	return &ReadError{Result: r.finish(r.unreadable(want))}
}

func (r reader) intent(ctx context.Context, id string) (intentJSON, reply, *ReadError) {
	var intent intentJSON
	answer, err := r.get(ctx, intentsPath+"/"+url.PathEscape(id))
	switch {
	case err != nil && err.missing:
		err.Result.Code, err.cause = codeIntentNotFound, ErrNoSuchIntent
	case err == nil && (json.Unmarshal(answer.body, &intent) != nil || !intent.valid() || intent.ID != id):
		err = answer.unreadableRead("the PaymentIntent")
	}
	return intent, answer, err
}

func listQuery(customer string, since time.Time) url.Values {
	query := url.Values{}
	if customer != "" {
		query.Set("customer", customer)
	}
	if since.Unix() > 0 {
		query.Set("created[gte]", strconv.FormatInt(since.Unix(), 10))
	}
	return query
}

// pages visits the intents of a query, which it changes, until visit returns false.
func (r reader) pages(ctx context.Context, query url.Values, visit func(intentJSON, reply) bool) *ReadError {
	id := func(i intentJSON) (string, bool) { return i.ID, i.valid() && i.Metadata != nil }
	return readPages(ctx, r, intentsPath, "a list of PaymentIntents", query, id, visit)
}

// readPages visits the objects of any list, and changes the query. The function id returns an
// object's id, and whether the object is whole. The SDK's iterator is not used, because it
// takes any 200 for an empty list, which would permit a charge.
func readPages[T any](
	ctx context.Context, r reader, path, what string, query url.Values, id func(T) (string, bool), visit func(T, reply) bool,
) *ReadError {
	query.Set("limit", strconv.Itoa(PageSize))
	cursors := map[string]bool{}
	for {
		answer, err := r.get(ctx, path+"?"+query.Encode())
		if err != nil {
			return err
		}
		var page struct {
			Object  string `json:"object"`
			Data    []T    `json:"data"`
			HasMore *bool  `json:"has_more"`
		}
		if json.Unmarshal(answer.body, &page) != nil || page.Object != "list" || page.Data == nil || page.HasMore == nil {
			return answer.unreadableRead(what)
		}
		var cursor string
		var whole bool
		for _, object := range page.Data {
			if cursor, whole = id(object); !whole {
				return answer.unreadableRead(what)
			}
		}
		if cursors[cursor] || (cursor == "" && *page.HasMore) {
			return answer.unreadableRead("the next page of the list")
		}
		for _, object := range page.Data {
			if !visit(object, answer) {
				return nil
			}
		}
		if !*page.HasMore {
			return nil
		}
		cursors[cursor] = true
		query.Set("starting_after", cursor)
	}
}
