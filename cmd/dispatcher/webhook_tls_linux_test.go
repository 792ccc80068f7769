package main

import (
	"crypto/tls"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
)

// serveReceiverOverTLS serves the site's receiver, and makes the program trust it.
// Go reads SSL_CERT_FILE on Linux, but not on macOS.
func serveReceiverOverTLS(s *site, setUp func(*httptest.Server)) *httptest.Server {
	server := httptest.NewUnstartedServer(s.Receiver)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	setUp(server)
	server.StartTLS()
	s.T.Cleanup(server.Close)
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	s.Env = append(s.Env, "SSL_CERT_FILE="+s.write("certificate.pem", string(certificate)))
	return server
}

func TestReceiverThatSpeaksOnlyHTTP2GetsItsWebhooks(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	server := serveReceiverOverTLS(s, func(server *httptest.Server) {
		server.EnableHTTP2 = true
		server.Config.Protocols = new(http.Protocols)
		server.Config.Protocols.SetHTTP2(true)
	})
	aimWebhooksAt(s, server.URL, apptest.WebhookPayload)
	s.start("run")
	wantDeliveredAtOnce(s)
	if got := s.Receiver.Stats(); got.Requests != 2 || got.Distinct != 2 {
		t.Errorf("the receiver saw %+v", got)
	}
}

func TestFaultOfTLSIsNamedAsSuch(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	server := serveReceiverOverTLS(s, func(server *httptest.Server) {
		server.TLS = &tls.Config{MaxVersion: tls.VersionTLS12, ClientAuth: tls.RequireAnyClientCert}
	})
	aimWebhooksAt(s, server.URL, apptest.WebhookPayload)
	s.start("run")
	for _, row := range firstAttempts(s) {
		if row.ErrorCode != "connect_failed" || !strings.Contains(row.LastError, "TLS handshake") || !strings.Contains(row.LastError, "client certificate") {
			t.Errorf("%s: %s", row.ErrorCode, row.LastError)
		}
	}
}
