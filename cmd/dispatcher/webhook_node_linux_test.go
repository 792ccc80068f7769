//go:build interop

package main

import (
	"crypto/x509"
	"encoding/pem"
	"net/http/httptest"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
)

// startNodeReceiver runs testdata/tls_receiver.js, since Go's server cannot renegotiate.
func startNodeReceiver(s *site, mode string) (node *process, url string) {
	s.T.Helper()
	// Node borrows the certificate of Go's test servers.
	key, err := x509.MarshalPKCS8PrivateKey(serveReceiverOverTLS(s, func(*httptest.Server) {}).TLS.Certificates[0].PrivateKey)
	s.Must(err)
	s.write("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	script, err := filepath.Abs("testdata/tls_receiver.js")
	s.Must(err)
	node = s.spawn("node", script, mode)
	return node, "https://127.0.0.1:" + node.await(`port (\d+)\n`)
}

func TestReceiverThatRenegotiatesTLSGetsItsWebhooks(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	node, url := startNodeReceiver(s, "renegotiate")
	aimWebhooksAt(s, url, apptest.WebhookPayload)
	s.start("run")
	if wantDeliveredAtOnce(s); t.Failed() {
		return
	}
	// This one takes the same connection, which is then renegotiated again.
	s.Enqueue("again", apptest.CRM, apptest.WebhookPayload)
	node.await(`again: HTTP/1.1, 24 bytes, 2 renegotiations`)
}

func TestNodesHTTP2ServerGetsItsWebhooks(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	node, url := startNodeReceiver(s, "http2")
	// This is more than HTTP/2's first window of flow control.
	payload := strconv.Quote(strings.Repeat("x", 200_000))
	aimWebhooksAt(s, url, payload)
	s.start("run")
	if wantDeliveredAtOnce(s); !t.Failed() {
		node.await(`endpoint: HTTP/2.0, 200002 bytes`)
	}
}
