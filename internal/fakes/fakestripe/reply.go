package fakestripe

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
)

const typeInvalid = "invalid_request_error"

type reply struct {
	status   int
	header   http.Header
	body     []byte
	replayed bool
}

func (r reply) write(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/json")
	maps.Copy(w.Header(), r.header)
	if r.replayed {
		w.Header().Set("Idempotent-Replayed", "true")
	}
	w.WriteHeader(r.status)
	_, _ = w.Write(r.body)
}

type apiError struct {
	Type          string      `json:"type"`
	Code          string      `json:"code,omitempty"`
	DeclineCode   string      `json:"decline_code,omitempty"`
	AdviceCode    string      `json:"advice_code,omitempty"`
	Param         string      `json:"param,omitempty"`
	Message       string      `json:"message"`
	Charge        string      `json:"charge,omitempty"`
	PaymentMethod *methodJSON `json:"payment_method,omitempty"`
	PaymentIntent *intentJSON `json:"payment_intent,omitempty"`
}

func encode[T any](status int, value T) reply {
	body, err := json.Marshal(value)
	if err != nil {
		panic(err) // The reply types hold only strings, numbers and booleans.
	}
	return reply{status: status, body: body}
}

func failure(status int, problem apiError) reply {
	return encode(status, map[string]apiError{"error": problem})
}

func invalid(code, param, message string) reply {
	return failure(http.StatusBadRequest, apiError{Type: typeInvalid, Code: code, Param: param, Message: message})
}

// noSuch differs for an object of the other mode only in its message, as Stripe's does.
func noSuch(status int, kind, param, id string, c call, otherMode bool) reply {
	message := fmt.Sprintf("No such %s: '%s'", kind, id)
	if otherMode {
		theirs, ours := "live", "test"
		if c.scope.live {
			theirs, ours = ours, theirs
		}
		message += fmt.Sprintf("; a similar object exists in %s mode, but a %s mode key was used to make this request.", theirs, ours)
	}
	return failure(status, apiError{Type: typeInvalid, Code: "resource_missing", Param: param, Message: message})
}

func unauthorized(message string) reply {
	return failure(http.StatusUnauthorized, apiError{Type: typeInvalid, Message: message})
}

func rateLimited() reply {
	answer := failure(http.StatusTooManyRequests, apiError{Type: typeInvalid, Code: "rate_limit", Message: "Too many requests."})
	answer.header = http.Header{"Stripe-Rate-Limited-Reason": {"endpoint-rate"}}
	return answer
}

func internalError() reply {
	answer := failure(http.StatusInternalServerError, apiError{Type: "api_error", Message: "An unknown error occurred."})
	answer.header = http.Header{"Stripe-Should-Retry": {"false"}}
	return answer
}

func badGateway() reply {
	return reply{
		status: http.StatusBadGateway,
		header: http.Header{"Content-Type": {"text/html"}},
		body:   []byte("<html><body><h1>502 Bad Gateway</h1></body></html>"),
	}
}
