package email

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// Codes that more than one place gives or reads.
const (
	codeInvalidAPIKey = "invalid_api_key"
	codeRestrictedKey = "api_key_restricted"
	codeSuspendedKey  = "api_key_suspended"
	codeWrongBaseURL  = "wrong_base_url"
	codeInvalidKey    = "invalid_idempotency_key"
	codeEmailNotFound = "email_not_found"
	codeUnexpected    = "unexpected_reply"
	codeNotVerified   = "domain_not_verified"
	codeNoTemplate    = "template_not_found"
	codeAccessDenied  = "access_denied"
)

const (
	maxMessageBytes = 300
	maxCooldown     = time.Minute
)

// apiError is Resend's error body. A proxy's page leaves it empty.
type apiError struct {
	Name    string `json:"name"`
	Message string `json:"message"`
}

func (e apiError) says(phrase string) bool {
	return strings.Contains(strings.ToLower(e.Message), phrase)
}

// classify reads a complete reply.
func classify(x *senders.Exchange, apiKey string, read func([]byte) (string, bool)) senders.Result {
	if x.Status/100 == 2 {
		if id, ok := read(x.Body); ok {
			return senders.Result{Outcome: dedupe.Sent, ProviderID: id}
		}
		return senders.Result{
			Code:   senders.CodeUnreadableReply,
			Detail: fmt.Sprintf("the HTTP %d reply is not what Resend sends: check base_url", x.Status),
		}
	}
	var e apiError
	_ = json.Unmarshal(x.Body, &e) // Without it, the status alone decides.
	result := senders.Result{RetryAfter: senders.RetryAfter(x.Header, time.Now())}
	var hint string
	result.Outcome, result.Code, hint = refusal(x.Status, e)
	if result.Code == string(dedupe.KeyReused) {
		result.Caution = dedupe.KeyReused
	}
	if result.Outcome == dedupe.Throttled && result.RetryAfter == 0 {
		result.RetryAfter = untilReset(x.Header)
	}

	// Mask the API key before shortening the text, or half of the key could remain.
	said := senders.Clean(e.Name+" "+e.Message, senders.MaxReplyBytes)
	said = senders.Clean(strings.ReplaceAll(said, apiKey, "[secret]"), maxMessageBytes)
	result.Detail = strings.TrimSpace(fmt.Sprintf("Resend answered %d %s", x.Status, said))
	if hint != "" {
		result.Detail += " (" + hint + ")"
	}
	return result
}

// refusal classifies an error reply. It goes by status first, because Resend has
// changed the names and wording of its errors.
func refusal(status int, e apiError) (outcome dedupe.Outcome, code, hint string) {
	switch status {
	case http.StatusBadRequest, http.StatusUnprocessableEntity:
		return badRequest(status, e)
	case http.StatusUnauthorized, http.StatusForbidden:
		return denied(status, e)
	case http.StatusNotFound, http.StatusMethodNotAllowed:
		if e.Name == "not_found" && e.says("template") {
			return dedupe.Blocked, codeNoTemplate, "publish it, or correct template.id"
		}
		return dedupe.Held, codeWrongBaseURL, "check base_url"
	case http.StatusConflict:
		switch e.Name {
		case "concurrent_idempotent_requests":
			return dedupe.Doubt, "key_in_use", ""
		case "invalid_idempotent_request":
			return dedupe.Doubt, string(dedupe.KeyReused), "another email was probably sent under this key"
		case "resource_locked":
			return dedupe.Retry, "resource_locked", ""
		}
	case http.StatusRequestEntityTooLarge:
		return dedupe.Rejected, "email_too_large", ""
	case http.StatusTooManyRequests:
		switch e.Name {
		case "daily_quota_exceeded", "monthly_quota_exceeded":
			return dedupe.Held, e.Name, "wait, or raise the plan"
		default:
			return dedupe.Throttled, senders.CodeRateLimited, ""
		}
	case http.StatusUnavailableForLegalReasons:
		return dedupe.Rejected, "security_error", ""
	}
	switch status / 100 {
	case 3:
		return dedupe.Held, "redirected", "redirects are not followed: check base_url"
	case 5:
		return dedupe.Doubt, "server_error", ""
	default:
		return dedupe.Doubt, codeUnexpected, ""
	}
}

func badRequest(status int, e apiError) (outcome dedupe.Outcome, code, hint string) {
	switch {
	case e.Name == "":
		// Resend names its errors. This may be a proxy's, which does not prove the message bad.
		return dedupe.Doubt, codeUnexpected, ""
	case e.Name == "invalid_idempotency_key":
		return dedupe.Rejected, codeInvalidKey, ""
	case strings.HasSuffix(e.Name, "_api_key"),
		status == http.StatusBadRequest && (e.says("api key") || e.says("authorization header")):
		return dedupe.Held, codeInvalidAPIKey, "check api_key"
	default:
		return dedupe.Rejected, "invalid_email", ""
	}
}

func denied(status int, e apiError) (outcome dedupe.Outcome, code, hint string) {
	switch {
	case e.Name == "suspended_api_key":
		return dedupe.Held, codeSuspendedKey, "see the Resend dashboard"
	case e.Name == "restricted_api_key", e.Name == "invalid_permission":
		return dedupe.Held, codeRestrictedKey, "check the API key's permissions"
	case status == http.StatusUnauthorized, strings.HasSuffix(e.Name, "_api_key"), e.says("api key is invalid"):
		return dedupe.Held, codeInvalidAPIKey, "check api_key"
	case e.Name != "validation_error" && e.Name != "invalid_from_address":
		return dedupe.Held, codeAccessDenied, ""
	case e.says("testing emails"):
		return dedupe.Blocked, "sandbox_recipient", "send from a verified domain"
	case e.says("not verified"):
		return dedupe.Blocked, codeNotVerified, "verify it in the Resend dashboard"
	default:
		return dedupe.Blocked, "sender_not_allowed", ""
	}
}

// cooldown is the time until the rate limit resets, if the headers say that it is used up.
func cooldown(header http.Header) time.Duration {
	if header.Get("Ratelimit-Remaining") != "0" {
		return 0
	}
	return untilReset(header)
}

func untilReset(header http.Header) time.Duration {
	seconds, err := strconv.ParseFloat(header.Get("Ratelimit-Reset"), 64)
	if err == nil && seconds > 0 {
		return time.Duration(min(seconds, maxCooldown.Seconds()) * float64(time.Second))
	}
	return 0
}
