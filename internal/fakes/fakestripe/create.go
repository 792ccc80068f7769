package fakestripe

import (
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// Payment methods that choose an outcome. Any other id is paid at once.
const (
	MethodVisa                   = "pm_card_visa"
	MethodDeclined               = "pm_card_chargeDeclined"
	MethodInsufficientFunds      = "pm_card_chargeDeclinedInsufficientFunds"
	MethodAuthenticationRequired = "pm_card_authenticationRequired"
	// MethodProcessing stays processing until Settle is called.
	MethodProcessing = "pm_processing"
	// MethodMissing does not exist.
	MethodMissing = "pm_missing"
	// MethodStatusPrefix followed by a status, known or not, gives a 200 with that status.
	MethodStatusPrefix = "pm_status_"
)

var declineCodes = map[string]string{
	MethodDeclined:               "generic_decline",
	MethodInsufficientFunds:      "insufficient_funds",
	MethodAuthenticationRequired: "authentication_required",
}

var createParams = []string{
	"amount", "currency", "customer", "payment_method", "confirm", "off_session", "description",
	"receipt_email", "statement_descriptor_suffix", "mandate", "application_fee_amount", "on_behalf_of",
	"transfer_data[destination]", "transfer_data[amount]",
	"mandate_data[customer_acceptance][type]", "mandate_data[customer_acceptance][accepted_at]",
	"mandate_data[customer_acceptance][online][ip_address]", "mandate_data[customer_acceptance][online][user_agent]",
}

// storedKey is an idempotency key that Stripe remembers.
type storedKey struct {
	// fingerprint is compared byte for byte and includes the API version: the
	// strictest reading of "the same parameters".
	fingerprint string
	first       time.Time
	running     bool
	answer      reply
}

func (s *Server) create(c call) reply {
	intent, problem := parseCreate(c)
	if problem != nil && !s.opts.KeyBeforeValidation {
		return *problem
	}
	return s.once(c, problem, func() reply { return s.execute(c, intent) })
}

// once executes a request under its idempotency key, with the lock held, unless the key
// is known. A problem is a validation error, which is given only for a new key.
func (s *Server) once(c call, problem *reply, execute func() reply) reply {
	s.mu.Lock()
	keys, now := s.account(c.scope).keys, s.opts.Now()
	stored := &storedKey{fingerprint: s.log[c.Key][c.N-1].Version + " " + c.ID + " " + c.body, first: now, running: true}
	if old := keys[c.Key]; old != nil && (old.running || now.Sub(old.first) < s.opts.KeyTTL) {
		defer s.mu.Unlock()
		return old.repeat(stored.fingerprint)
	}
	if problem == nil && c.Key != "" {
		keys[c.Key] = stored
	}
	s.mu.Unlock()
	if problem != nil {
		return *problem
	}

	s.run(c)

	s.lock()
	defer s.mu.Unlock()
	stored.answer, stored.running = execute(), false
	return stored.answer
}

func (k *storedKey) repeat(fingerprint string) reply {
	switch {
	case k.running:
		return failure(http.StatusConflict, apiError{
			Type: typeInvalid, Code: "idempotency_key_in_use", Message: "Another request with this key is in progress.",
		})
	case k.fingerprint != fingerprint:
		return failure(http.StatusBadRequest, apiError{
			Type: "idempotency_error", Message: "This key was first used with other parameters.",
		})
	}
	answer := k.answer
	answer.replayed = true
	return answer
}

func (s *Server) execute(c call, intent Intent) reply {
	if c.fault.Kind == Error500 {
		return internalError()
	}
	if state := s.customerState(intent.Customer); intent.Customer != "" && state != CustomerExists {
		return noSuch(http.StatusBadRequest, "customer", "customer", intent.Customer, c, state == CustomerOtherMode)
	}
	if intent.PaymentMethod == MethodMissing {
		return noSuch(http.StatusBadRequest, "PaymentMethod", "payment_method", intent.PaymentMethod, c, false)
	}
	intent.Created = s.opts.Now()
	if c.fault.Kind == Error500Late {
		s.late = append(s.late, lateIntent{intent, intent.Created.Add(c.fault.AppearAfter)})
		return internalError()
	}
	if c.fault.Kind == Refuse && !c.fault.Refusal.WithIntent {
		return c.fault.Refusal.reply(nil)
	}
	created := s.add(intent)
	if c.fault.Kind == Refuse {
		return c.fault.Refusal.reply(created)
	}
	if c.fault.Kind == Error500Charged {
		return internalError()
	}
	return created.tried()
}

// tried is the reply for an intent whose payment method has just been tried.
func (r *record) tried() reply {
	if problem := r.cardError(); problem != nil {
		problem.PaymentIntent = r.json()
		return failure(http.StatusPaymentRequired, *problem)
	}
	return encode(http.StatusOK, r.json())
}

// parseCreate gives the intent that a request would make, or the validation error.
func parseCreate(c call) (Intent, *reply) {
	refuse := func(code, param, message string) (Intent, *reply) {
		return Intent{}, new(invalid(code, param, message))
	}
	form, err := url.ParseQuery(c.body)
	if err != nil {
		return refuse("", "", "The body is not form-encoded.")
	}
	if len(c.Key) > 255 {
		return refuse("", "", "The idempotency key is longer than 255 characters.")
	}
	metadata := map[string]string{}
	for param := range form {
		name, isMetadata := strings.CutPrefix(param, "metadata[")
		name = strings.TrimSuffix(name, "]")
		switch value := form.Get(param); {
		case !isMetadata && !slices.Contains(createParams, param) && !strings.HasPrefix(param, "payment_method_types["):
			return refuse("parameter_unknown", param, "Received unknown parameter: "+param)
		case !isMetadata || value == "":
		case strings.ContainsAny(name, "[]"), utf8.RuneCountInString(name) > 40,
			utf8.RuneCountInString(value) > 500, len(metadata) == 50:
			return refuse("", "metadata", "The metadata is past a limit.")
		default:
			metadata[name] = value
		}
	}
	amount, err := strconv.ParseInt(form.Get("amount"), 10, 64)
	switch {
	case err != nil || amount < 1:
		return refuse("parameter_invalid_integer", "amount", "The amount must be a positive integer.")
	case amount < 50:
		return refuse("amount_too_small", "amount", "The amount must be at least 50.")
	case amount > 99_999_999:
		return refuse("amount_too_large", "amount", "The amount must be at most 99999999.")
	case len(form.Get("currency")) != 3:
		return refuse("", "currency", "Invalid currency.")
	case form.Has("off_session") && form.Get("confirm") != "true":
		return refuse("", "off_session", "off_session needs confirm=true.")
	}

	intent := Intent{
		Account: c.Account, Live: c.scope.live, BillingKey: metadata["billing_key"], Amount: amount,
		Currency: strings.ToLower(form.Get("currency")), Customer: form.Get("customer"),
		PaymentMethod: form.Get("payment_method"),
	}
	if delete(metadata, "billing_key"); len(metadata) > 0 {
		intent.Metadata = metadata
	}
	intent.Status, intent.DeclineCode = outcome(intent.PaymentMethod, form.Get("confirm") == "true")
	return intent, nil
}

func outcome(method string, confirm bool) (status, declineCode string) {
	chosen, isChosen := strings.CutPrefix(method, MethodStatusPrefix)
	switch {
	case method == "":
		return StatusDeclined, ""
	case !confirm:
		return "requires_confirmation", ""
	case declineCodes[method] != "":
		return StatusDeclined, declineCodes[method]
	case method == MethodProcessing:
		return StatusProcessing, ""
	case isChosen:
		return chosen, ""
	}
	return StatusSucceeded, ""
}
