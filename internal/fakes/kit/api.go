package kit

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/outbox-dispatcher/dispatcher/internal/bom"
)

const maxRequestBytes = 1 << 20

// nothing is the body of a request or a reply that has no fields.
type nothing struct{}

func (k *Kit) addAPI() {
	routes := map[string]http.HandlerFunc{
		"GET /api/emails":   list(k, (*Fakes).emails, emailFilters),
		"GET /api/payments": list(k, (*Fakes).payments, paymentFilters),
		"GET /api/refunds":  list(k, (*Fakes).refunds, refundFilters),
		"GET /api/webhooks": list(k, (*Fakes).webhooks, webhookFilters),
		"GET /api/events":   list(k, (*Fakes).allEvents, eventFilters),

		"POST /api/cards":            change(k, (*Fakes).setCard),
		"POST /api/faults":           change(k, (*Fakes).AddFault),
		"DELETE /api/faults":         change(k, (*Fakes).clearFaults),
		"POST /api/expire-keys":      change(k, (*Fakes).expireKeys),
		"POST /api/receiver/secrets": change(k, (*Fakes).addSecret),
		"POST /api/reset":            change(k, func(*Fakes, nothing) error { k.reset(); return nil }),

		"POST /api/payments/pay":     act(k, (*Fakes).pay),
		"POST /api/payments/cancel":  act(k, (*Fakes).cancel),
		"POST /api/payments/settle":  act(k, (*Fakes).settle),
		"POST /api/payments/refund":  act(k, (*Fakes).refund),
		"POST /api/payments/dispute": act(k, (*Fakes).dispute),
		"POST /api/refunds/settle":   act(k, (*Fakes).settleRefund),
		"POST /api/emails/event":     act(k, (*Fakes).emailEvent),

		"POST /api/events/forward": change(k, func(_ *Fakes, to Target) error { return k.Forward(to) }),
		"POST /api/events/send": handle(func(ctx context.Context, r sending) ([]delivery, error) {
			return k.Fakes().sendEvents(ctx, r)
		}),
	}
	for pattern, handler := range routes {
		k.routes.Handle(pattern, handler)
	}
	known := strings.Join(slices.Sorted(maps.Keys(routes)), ", ")
	k.routes.HandleFunc("/api/", func(w http.ResponseWriter, r *http.Request) {
		refuse(w, problem{http.StatusNotFound, fmt.Sprintf("there is no %s %s; the routes are %s", r.Method, r.URL.Path, known)})
	})
}

// problem is an error with its HTTP status. Any other error is a 409: the request is right, but not for this object now.
type problem struct {
	status int
	text   string
}

func (p problem) Error() string { return p.text }

func bad(format string, args ...any) error {
	return problem{http.StatusBadRequest, fmt.Sprintf(format, args...)}
}

func refuse(w http.ResponseWriter, err error) {
	status := http.StatusConflict
	if p, ok := errors.AsType[problem](err); ok {
		status = p.status
	}
	answer(w, status, struct {
		Error string `json:"error"`
	}{err.Error()})
}

func answer[T any](w http.ResponseWriter, status int, value T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	_ = encoder.Encode(value)
}

func handle[Request, Reply any](do func(context.Context, Request) (Reply, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var reply Reply
		request, err := decode[Request](w, r)
		if err == nil {
			reply, err = do(r.Context(), request)
		}
		if err != nil {
			refuse(w, err)
			return
		}
		answer(w, http.StatusOK, reply)
	}
}

// act serves a request that is answered with the object that it changed.
func act[Request, Reply any](k *Kit, do func(*Fakes, Request) (Reply, error)) http.HandlerFunc {
	return handle(func(_ context.Context, request Request) (Reply, error) { return do(k.Fakes(), request) })
}

// change serves a request that is answered with {}.
func change[Request any](k *Kit, do func(*Fakes, Request) error) http.HandlerFunc {
	return act(k, func(f *Fakes, request Request) (nothing, error) { return nothing{}, do(f, request) })
}

// decode reads a JSON object whatever the Content-Type, so that a bare "curl -d" works. No body is {}.
func decode[Request any](w http.ResponseWriter, r *http.Request) (request Request, _ error) {
	if r.URL.RawQuery != "" {
		return request, bad("this route takes its fields in a JSON body, not in the query")
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestBytes))
	if err != nil {
		return request, problem{http.StatusRequestEntityTooLarge, "the body is cut short or over 1 MB"}
	}
	if body = bytes.TrimSpace(bom.Trim(body)); len(body) == 0 {
		return request, nil
	}
	if !json.Valid(body) || body[0] != '{' {
		return request, bad("the body must be one JSON object")
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&request)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return request, bad("%s: cannot be a JSON %s", wrong.Field[strings.LastIndex(wrong.Field, ".")+1:], wrong.Value)
	} else if err != nil {
		return request, bad("%s", strings.TrimPrefix(err.Error(), "json: "))
	}
	return request, nil
}

// word is a name from a fixed list, read without regard to letter case or stray spaces.
type word string

func (w *word) UnmarshalText(text []byte) error {
	*w = word(strings.ToLower(strings.TrimSpace(string(text))))
	return nil
}

// oneOf checks a field's value. A field that may be left out has "" among its choices.
func (w word) oneOf(field string, choices ...word) error {
	if slices.Contains(choices, w) {
		return nil
	}
	var names []string
	for _, choice := range choices {
		if choice != "" {
			names = append(names, string(choice))
		}
	}
	return bad("%s: must be one of %s", field, strings.Join(names, ", "))
}

// filters say, for each query parameter of a list, whether an item has a value.
type filters[Item any] map[string]func(item Item, value string) bool

// list refuses a filter that it cannot read, since a test that ignored one would assert on other items.
func list[Item any](k *Kit, all func(*Fakes) []Item, known filters[Item]) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		query, err := url.ParseQuery(r.URL.RawQuery)
		if err != nil {
			refuse(w, bad("the query must be percent-encoded: %v", err))
			return
		}
		items := append([]Item{}, all(k.Fakes())...)
		for name, values := range query {
			has := known[name]
			if has == nil {
				refuse(w, bad("there is no filter %q; use %s", name, strings.Join(slices.Sorted(maps.Keys(known)), ", ")))
				return
			}
			items = slices.DeleteFunc(items, func(item Item) bool {
				return !slices.ContainsFunc(values, func(value string) bool { return has(item, value) })
			})
		}
		answer(w, http.StatusOK, items)
	}
}
