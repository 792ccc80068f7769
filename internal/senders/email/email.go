// Package email sends messages through Resend, and finds them there again.
package email

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/resend/resend-go/v2"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/secret"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

const defaultBaseURL = "https://api.resend.com/"

// Config describes one Resend destination.
type Config struct {
	APIKey secret.Value
	// BaseURL is Resend's own unless set. From is the default sender, if any.
	BaseURL, From string
	// WebhookSecret, unless empty, checks the events that Resend posts.
	WebhookSecret secret.Value
}

// Sender is the senders.Provider for Resend.
type Sender struct {
	apiKey secret.Value
	base   *url.URL
	from   string
	client *http.Client
	shared *sharedScan

	webhookSecret secret.Value
	// environment is the value of environmentTag, or empty.
	environment string
}

var _ senders.Provider = (*Sender)(nil)

// New checks cfg and returns its Sender. It makes no request.
func New(cfg Config) (*Sender, error) {
	if strings.TrimSpace(cfg.APIKey.Reveal()) == "" {
		return nil, errors.New("api_key is empty: set it to a Resend API key")
	}
	// The URL stays out of the error, since it may hold a password.
	base, err := url.Parse(cmp.Or(strings.TrimSpace(cfg.BaseURL), defaultBaseURL))
	if err != nil || (base.Scheme != "http" && base.Scheme != "https") || base.Hostname() == "" {
		return nil, errors.New("base_url must be an http or https URL, such as " + defaultBaseURL)
	}
	// Without a final slash, the SDK would drop the path's last segment.
	base = base.JoinPath("/")
	from := strings.TrimSpace(cfg.From)
	if from != "" {
		if err := CheckAddress(from); err != nil {
			return nil, fmt.Errorf("from: %w", err)
		}
	}
	return &Sender{apiKey: cfg.APIKey, base: base, from: from, client: senders.NewClient(), shared: newSharedScan(), webhookSecret: cfg.WebhookSecret}, nil
}

// Close closes the idle connections.
func (s *Sender) Close() { s.client.CloseIdleConnections() }

// Send posts the frozen request under the message's idempotency key.
func (s *Sender) Send(ctx context.Context, req senders.Request) senders.Result {
	if req.Key == "" {
		// The SDK would leave the header out, and a retry would send twice.
		return senders.Result{Outcome: dedupe.Rejected, Code: codeInvalidKey, Detail: "the dedupe key is empty"}
	}
	return s.call(ctx, req.Credential.Or(s.Credential).Key.Reveal(), http.MethodPost, "emails", req, func(body []byte) (string, bool) {
		var accepted struct {
			ID string `json:"id"`
		}
		err := json.Unmarshal(body, &accepted)
		return accepted.ID, err == nil && validID(accepted.ID)
	})
}

func (s *Sender) currentKey() string { return strings.TrimSpace(s.apiKey.Reveal()) }

// call makes one request. The outcome is Sent if the reply is a 2xx that read accepts.
func (s *Sender) call(
	ctx context.Context, apiKey, method, path string, req senders.Request, read func(body []byte) (id string, ok bool),
) senders.Result {
	if !visibleASCII(apiKey) {
		return senders.Result{
			Outcome: dedupe.Held, Code: codeInvalidAPIKey,
			Detail: "the API key is empty, or has a space or a character that no key has: check api_key",
		}
	}
	// The SDK's client is not safe to change while in use, and the key can change.
	sdk := resend.NewCustomClient(s.client, apiKey)
	sdk.BaseURL = s.base
	ctx, exchange := senders.Watch(ctx, req.NotAfter)
	options := &resend.SendEmailOptions{IdempotencyKey: dedupe.WireKey(req.Key)}
	httpReq, err := sdk.NewRequestWithOptions(ctx, method, path, nil, options)
	if err != nil {
		return senders.Result{Outcome: dedupe.Held, Code: codeWrongBaseURL, Detail: "no request can be built: check base_url"}
	}
	if method == http.MethodPost {
		// Attached here because the SDK would copy the bytes and encode them again.
		httpReq.Body = io.NopCloser(bytes.NewReader(req.Body))
		httpReq.ContentLength = int64(len(req.Body))
		httpReq.Header.Set("Content-Type", "application/json")
	}
	if path == batchPath {
		httpReq.Header.Set("X-Batch-Validation", "strict")
	}
	// The SDK's errors lose the status and the name, so the exchange is read instead.
	_, err = sdk.Perform(httpReq, nil) //nolint:bodyclose // Perform closes it.
	if exchange.Body == nil {
		return exchange.Failure(err)
	}
	result := classify(exchange, apiKey, read)
	result.Status, result.Cooldown = exchange.Status, cooldown(exchange.Header)
	return result
}

func visibleASCII(text string) bool {
	return text != "" && !strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' })
}

// validID reports whether an id is safe to store and to put in a path.
func validID(id string) bool { return len(id) <= 128 && isWord(id) }
