package hook

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// timeout is the dispatcher's default for a webhook.
const timeout = 15 * time.Second

// Client signs with the Standard Webhooks library, and posts with net/http, as an
// application would.
type Client struct {
	url       string
	signer    *standardwebhooks.Webhook
	transport *http.Transport
}

// NewClient returns a client for WEBHOOK_URL and WEBHOOK_SECRET.
func NewClient(concurrency int) (*Client, error) {
	signer, err := standardwebhooks.NewWebhook(os.Getenv("WEBHOOK_SECRET"))
	if err != nil {
		return nil, fmt.Errorf("WEBHOOK_SECRET: %w", err)
	}
	transport := senders.NewTransport(concurrency)
	transport.DisableCompression = true
	return &Client{url: os.Getenv("WEBHOOK_URL"), signer: signer, transport: transport}, nil
}

// Send makes one signed POST.
func (c *Client) Send(ctx context.Context, key string, body []byte) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	now := time.Now()
	signature, err := c.signer.Sign(key, now, body)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header = http.Header{
		"Content-Type":      {"application/json"},
		"User-Agent":        {"outbox-benchmark"},
		"Webhook-Id":        {key},
		"Webhook-Timestamp": {strconv.FormatInt(now.Unix(), 10)},
		"Webhook-Signature": {signature},
	}
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode/100 != 2 {
		return fmt.Errorf("the receiver answered %s", resp.Status)
	}
	_, err = io.Copy(io.Discard, resp.Body)
	return err
}
