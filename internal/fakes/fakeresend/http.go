package fakeresend

import (
	"crypto/sha256"
	"encoding/json"
	"net/http"
	"strings"
)

// incoming is a request with its body read.
type incoming struct {
	op        Op
	apiKey    string
	userAgent string
	key       string
	keyed     bool
	body      []byte
	hash      [32]byte
	// batch marks a request to /emails/batch. Its items are nil if the body is not a list.
	batch      bool
	items      []json.RawMessage
	validation string
}

func newIncoming(op Op, r *http.Request, body []byte) incoming {
	in := incoming{op: op, userAgent: r.UserAgent(), body: body, hash: sha256.Sum256(body)}
	if token, ok := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer "); ok {
		in.apiKey = token
	}
	if keys := r.Header.Values("Idempotency-Key"); op == OpSend && len(keys) > 0 {
		in.key, in.keyed = keys[0], true
	}
	if in.batch = op == OpSend && r.URL.Path == batchPath; in.batch {
		in.validation = r.Header.Get("X-Batch-Validation")
		_ = json.Unmarshal(body, &in.items) // parseBatch refuses a batch with no items.
	}
	return in
}

type reply struct {
	status int
	body   []byte
}

func jsonReply[T any](status int, value T) reply {
	body, _ := json.Marshal(value) // Only this package's plain structs come here.
	return reply{status, body}
}

func failure(status int, name, message string) reply {
	return jsonReply(status, struct {
		StatusCode int    `json:"statusCode"`
		Message    string `json:"message"`
		Name       string `json:"name"`
	}{status, message, name})
}

func serverError() reply {
	return failure(http.StatusInternalServerError, "application_error", "Something went wrong on our side.")
}

func (r reply) write(w http.ResponseWriter) {
	contentType := "text/html"
	if len(r.body) > 0 && r.body[0] == '{' {
		contentType = "application/json; charset=utf-8"
	}
	w.Header().Set("Content-Type", contentType)
	w.WriteHeader(r.status)
	_, _ = w.Write(r.body)
}
