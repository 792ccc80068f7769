// Package stripe turns a payload into one off-session PaymentIntent, and finds
// out later what became of it.
package stripe

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	sdk "github.com/stripe/stripe-go/v85"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/secret"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

const (
	intentsPath    = "/v1/payment_intents"
	maxDetailBytes = 400
)

// Config is what a Stripe destination needs.
type Config struct {
	APIKey secret.Value
	// BaseURL replaces Stripe's address, for a fake or a proxy.
	BaseURL string
	// WebhookSecret, unless empty, checks the events that Stripe posts.
	WebhookSecret secret.Value
}

// Sender implements senders.Provider.
type Sender struct {
	apiKey  secret.Value
	base    string
	client  *http.Client
	backend sdk.RawRequestBackend
	notices *senders.Notices

	webhookSecret secret.Value
}

var _ senders.Provider = (*Sender)(nil)

// New checks the configuration. It makes no request.
func New(cfg Config) (*Sender, error) {
	if err := checkAPIKey(cfg.APIKey.Reveal()); err != nil {
		return nil, err
	}
	base := sdk.APIURL
	if cfg.BaseURL != "" {
		u, err := url.Parse(cfg.BaseURL)
		if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" ||
			u.User != nil || strings.ContainsAny(cfg.BaseURL, "?#") {
			return nil, errors.New("base_url must be an http or https address with no user, query or fragment, such as " + base)
		}
		base = cfg.BaseURL
	}
	client := senders.NewClient()
	backend, ok := sdk.GetBackendWithConfig(sdk.APIBackend, &sdk.BackendConfig{
		URL:               &base,
		HTTPClient:        client,
		MaxNetworkRetries: sdk.Int64(0),
		EnableTelemetry:   sdk.Bool(false),
		LeveledLogger:     &sdk.LeveledLogger{Level: sdk.LevelNull},
	}).(sdk.RawRequestBackend)
	if !ok {
		return nil, errors.New("this version of stripe-go cannot send a stored request")
	}
	return &Sender{apiKey: cfg.APIKey, base: base, client: client, backend: backend, notices: new(senders.Notices), webhookSecret: cfg.WebhookSecret}, nil
}

// Close closes the idle connections.
func (s *Sender) Close() { s.client.CloseIdleConnections() }

// An organisation's key works only with a Stripe-Context header, which picks one of its
// accounts. The key alone would then not show that a retry reaches the same account.
const (
	organisationPrefix = "sk_org"
	organisationFault  = "an organisation's key needs a Stripe-Context, which is not supported; use the account's own secret (sk_) or restricted (rk_) key"
)

func checkAPIKey(key string) error {
	switch {
	case strings.HasPrefix(key, organisationPrefix):
		return errors.New("api_key: " + organisationFault)
	case key == "":
		return errors.New("api_key is empty: give a secret (sk_...) or restricted (rk_...) key")
	case strings.HasPrefix(key, "pk_"):
		return errors.New("api_key is a publishable key: give a secret (sk_...) or restricted (rk_...) key")
	case strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r > '~' }):
		return errors.New("api_key holds a space or a character outside ASCII: copy it again")
	}
	return nil
}

// Send creates and confirms the PaymentIntent of a frozen request.
func (s *Sender) Send(ctx context.Context, req senders.Request) senders.Result {
	return s.send(ctx, req)
}

// call is one request. Only a create or a confirm has the last four fields.
type call struct {
	method, path, account         string
	body, version, idempotencyKey string
	notAfter                      time.Time
}

// reply is what came of a call.
type reply struct {
	status int
	header http.Header
	body   []byte
	// failure is set when no whole reply was read.
	failure *senders.Result

	account string
	apiKey  secret.Value
}

func (s *Sender) do(ctx context.Context, c call) reply {
	key := s.apiKey.Reveal()
	answer := reply{account: c.account, apiKey: secret.New(key)}
	// A key that is read from a file can have changed since New.
	if err := checkAPIKey(key); err != nil {
		answer.failure = &senders.Result{Outcome: dedupe.Held, Code: codeInvalidAPIKey, Detail: err.Error()}
		return answer
	}

	ctx, exchange := senders.Watch(ctx, c.notAfter)
	params := &sdk.RawParams{Params: sdk.Params{Context: ctx}}
	if c.account != "" {
		params.SetStripeAccount(c.account)
	}
	if c.method == http.MethodPost {
		params.SetIdempotencyKey(c.idempotencyKey)
		params.Headers = http.Header{"Stripe-Version": {c.version}}
	}
	// The SDK's error prints the intent's client secret, so the reply is read
	// from the exchange instead.
	_, err := s.backend.RawRequest(c.method, c.path, key, c.body, params)
	answer.status, answer.header, answer.body = exchange.Status, exchange.Header, exchange.Body
	if answer.body == nil {
		answer.failure = new(exchange.Failure(err))
	}
	return answer
}

func (r reply) ok() bool { return r.failure == nil && r.status/100 == 2 }

var (
	// Stripe's messages quote API keys in part, and a proxy's may quote anything.
	credential = regexp.MustCompile(`[sr]k_(test|live|org)_[\w*]+|pi_\w+_secret_\w+`)
	codeShape  = regexp.MustCompile(`^[a-z][a-z0-9_]{0,79}$`)
)

// finish adds what every result carries, and makes Stripe's words safe to store.
func (r reply) finish(result senders.Result) senders.Result {
	result.Status = r.status
	result.RetryAfter = senders.RetryAfter(r.header, time.Now())
	if result.Code != "" && (!codeShape.MatchString(result.Code) || r.scrub(result.Code) != result.Code) {
		result.Code = codeUnexpectedReply
	}
	if result.Detail != "" {
		// Mask keys before shortening the text, or half of a key could remain.
		result.Detail = senders.Clean(r.scrub(result.Detail), maxDetailBytes)
		if id := r.header.Get("Request-Id"); id != "" {
			result.Detail += " (" + senders.Clean(r.scrub(id), 64) + ")"
		}
	}
	return result
}

func (r reply) scrub(text string) string {
	if key := r.apiKey.Reveal(); key != "" {
		text = strings.ReplaceAll(text, key, "[secret]")
	}
	return credential.ReplaceAllString(text, "[secret]")
}
