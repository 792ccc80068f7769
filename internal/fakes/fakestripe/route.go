package fakestripe

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"
)

// call is a request being served.
type call struct {
	Call
	scope  scope
	apiKey string
	body   string
	// params is the body of a write, or the query of a read. It is nil if that is malformed.
	params url.Values
	fault  Fault
}

var routes = map[string]Op{
	"POST payment_intents":            OpCreate,
	"POST payment_intents/id/confirm": OpConfirm,
	"POST payment_intents/id/cancel":  OpCancel,
	"POST refunds":                    OpRefund,
	"GET payment_intents":             OpList,
	"GET payment_intents/id":          OpRetrieve,
	"GET customers/id":                OpCustomer,
	"GET refunds":                     OpListRefunds,
	"GET refunds/id":                  OpRetrieveRefund,
	"GET disputes/id":                 OpDispute,
}

func route(r *http.Request, body string) (call, bool) {
	c := call{apiKey: strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), body: body}
	c.Account = r.Header.Get("Stripe-Account")
	c.scope = scope{account: c.Account, live: strings.HasPrefix(c.apiKey, "sk_live_") || strings.HasPrefix(c.apiKey, "rk_live_")}
	path, versioned := strings.CutPrefix(r.URL.Path, "/v1/")
	parts := strings.Split(path, "/")
	if len(parts) > 1 {
		c.ID, parts[1] = parts[1], "id"
	}
	c.Op = routes[r.Method+" "+strings.Join(parts, "/")]
	encoded := r.URL.RawQuery
	if c.Op.Writes() {
		c.Key, encoded = r.Header.Get("Idempotency-Key"), body
	}
	if params, err := url.ParseQuery(encoded); err == nil {
		c.params = params
	}
	c.StartingAfter = c.params.Get("starting_after")
	switch c.Op {
	case OpList:
		c.ID = c.params.Get("customer")
	case OpRefund, OpListRefunds:
		c.ID = c.params.Get("payment_intent")
	default:
	}
	return c, versioned && c.Op != ""
}

var handlers = map[Op]func(*Server, call) reply{
	OpCreate: (*Server).create, OpConfirm: (*Server).confirm, OpCancel: (*Server).cancel, OpRefund: (*Server).createRefund,
	OpList: (*Server).list, OpRetrieve: (*Server).retrieve, OpCustomer: (*Server).customer,
	OpListRefunds: (*Server).listRefunds, OpRetrieveRefund: (*Server).retrieveRefund, OpDispute: (*Server).retrieveDispute,
}

// serve runs a read with the lock held. A write takes the lock itself, around its idempotency key.
func (s *Server) serve(c call) reply {
	if answer, refused := s.admit(c); refused {
		return answer
	}
	if !c.Op.Writes() {
		s.run(c)
		s.lock()
		defer s.mu.Unlock()
	}
	return handlers[c.Op](s, c)
}

// form returns the parameters, or a validation error. A known name that ends in [ stands for all that start so.
func (c call) form(known ...string) (url.Values, *reply) {
	if c.params == nil {
		return nil, new(invalid("", "", "The parameters are not form-encoded."))
	}
	if len(c.Key) > 255 {
		return nil, new(invalid("", "", "The idempotency key is longer than 255 characters."))
	}
	for param := range c.params {
		family, _, _ := strings.Cut(param, "[")
		if !slices.Contains(known, param) && (family == param || !slices.Contains(known, family+"[")) {
			return nil, new(invalid("parameter_unknown", param, "Received unknown parameter: "+param))
		}
	}
	return c.params, nil
}

// expands reports whether the request asks for a field as an object, in a list's items or by itself.
func (c call) expands(field string) bool {
	if c.Op == OpList {
		field = "data." + field
	}
	for param, values := range c.params {
		if strings.HasPrefix(param, "expand[") && slices.Contains(values, field) {
			return true
		}
	}
	return false
}

// parseMetadata returns metadata[billing_key] and the rest, which is nil if there is none.
func parseMetadata(form url.Values) (billingKey string, rest map[string]string, problem *reply) {
	metadata := map[string]string{}
	for param := range form {
		name, isMetadata := strings.CutPrefix(param, "metadata[")
		name = strings.TrimSuffix(name, "]")
		switch value := form.Get(param); {
		case !isMetadata || value == "":
		case strings.ContainsAny(name, "[]"), utf8.RuneCountInString(name) > 40,
			utf8.RuneCountInString(value) > 500, len(metadata) == 50:
			return "", nil, new(invalid("", "metadata", "The metadata is past a limit."))
		default:
			metadata[name] = value
		}
	}
	billingKey = metadata["billing_key"]
	if delete(metadata, "billing_key"); len(metadata) > 0 {
		rest = metadata
	}
	return billingKey, rest, nil
}
