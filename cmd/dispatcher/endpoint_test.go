package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/receiver"
	"github.com/outbox-dispatcher/dispatcher/internal/ops"
)

func TestEndpointIsManagedFromAddToRemove(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	added := decode[endpointSecret](s.ok("endpoint", "add", s.ReceiverURL, "--tenant", "acme", "--types", "paid, voided", "--json"))
	id := added.ID
	s.Must(s.Receiver.SetSecrets(added.Secret))
	s.Exec(`INSERT INTO outbox.events (dedupe_key, type, tenant, data) VALUES ('kept', 'voided', 'acme', '1'), ('no', 'x', 'acme', '1')`)
	s.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, state) VALUES ('lost', $1, '1', 'failed')`, id)

	s.ok("endpoint", "disable", id, "--reason", "unpaid").expect(0, "1 pending kept")
	s.ok("endpoint", "list").expect(0, "disabled: unpaid", "paid,voided")
	s.Drain()
	if n := s.Receiver.Stats().Requests; n != 0 {
		t.Fatalf("a disabled endpoint got %d requests", n)
	}
	s.ok("endpoint", "rotate", id).expect(0, "Secret: whsec_")
	s.ok("endpoint", "enable", id).expect(0, "1 pending; 1 failed")
	s.Drain()
	if got := s.Receiver.Counts(); len(got) != 1 || got["kept#"+id] != 1 {
		t.Fatalf("enabling delivered %v", got)
	}
	s.Must(s.Receiver.SetSecrets(decode[endpointSecret](s.ok("endpoint", "rotate", id, "--overlap", "0", "--json")).Secret))
	s.ok("endpoint", "enable", id, "--replay").expect(0, "0 pending, 1 replayed")
	s.Drain()
	if n := s.Receiver.Stats().Total; n != 2 || s.Receiver.Count("lost") != 1 {
		t.Fatalf("replaying delivered %v", s.Receiver.Counts())
	}

	s.EnqueueMany("k", id, "1", 3)
	s.ok("endpoint", "remove", id).expect(0, "3 cancelled")
	for _, verb := range []string{"remove", "rotate", "disable", "enable", "test"} {
		s.run("endpoint", verb, id).expect(1, "no endpoint has the id", "endpoint list").oneLine()
	}
}

func TestEndpointListPagesByTenantAndShowsNoSecret(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.ok("endpoint", "list", "--json").expect(0, `"endpoints": []`)
	s.Exec(`INSERT INTO outbox.endpoints (id, url, tenant)
		SELECT 'ep_' || i, 'https://hooks.acme.test/in?token=hush', CASE WHEN i <> 2 THEN 'acme' END FROM generate_series(1, 5) i`)
	table := s.ok("endpoint", "list", "--limit", "4").expect(0, "https://hooks.acme.test/in?...", "ep_2", "--after ep_4")
	first := s.ok("endpoint", "list", "--tenant", "acme", "--limit", "2", "--json")
	if strings.Contains(table.Stdout, "hush") || strings.Contains(table.Stdout+first.Stdout, "whsec_") {
		t.Errorf("%s\n%s", table, first)
	}
	one := decode[ops.EndpointPage](first)
	two := decode[ops.EndpointPage](s.ok("endpoint", "list", "--tenant", "acme", "--limit", "2", "--after", one.Next, "--json"))
	var ids string
	for _, e := range append(one.Endpoints, two.Endpoints...) {
		ids += e.ID
	}
	if ids != "ep_1ep_3ep_4ep_5" || two.Next != "" {
		t.Errorf("the pages hold %s, and then %q", ids, two.Next)
	}
}

func TestWrongEndpointCallsAreExplained(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	const url = "https://hooks.acme.test/in"
	s.run("endpoint", "lsit").expect(2, "lsit")
	s.run("endpoint", "add", "hooks.acme.test").expect(2, "must start with https://").oneLine()
	s.run("endpoint", "add", url, "--tenant", "").expect(2, "--tenant is empty")
	s.run("endpoint", "add", url, "--types", "").expect(2, "--types is empty")
	s.run("endpoint", "add", url, "--secret-file", apptest.WebhookSecret).expect(2, "takes the path")
	s.run("endpoint", "list", "--limit", "0").expect(2, "--limit")
	s.run("endpoint", "rotate", "ep_a", "--overlap", "soon").expect(2, "--overlap")

	kept := "whsec_" + strings.Repeat("a2Vw", 8)
	s.ok("endpoint", "add", url, "--id", "ep_a", "--secret-file", s.write("secret", "\uFEFF"+kept+"\r\n")).expect(0, kept)
	s.run("endpoint", "add", url, "--id", "ep_a").expect(2, "already")
}

func TestEndpointTestShowsTheReplyAndChangesNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.Exec(`INSERT INTO outbox.endpoints (id, url, secret) VALUES ('ep_a', $1, $2)`, s.ReceiverURL, apptest.WebhookSecret)
	s.Receiver.SetFaults(func(receiver.Call) receiver.Fault {
		return receiver.Fault{Status: 410, Body: "bye " + apptest.WebhookSecret}
	})
	if r := decode[ops.PingResult](s.run("endpoint", "test", "ep_a", "--json").expect(1)); r.OK || r.HTTPStatus != 410 || r.Reply != "bye whsec_[secret]" {
		t.Errorf("%+v", r)
	}
	s.ok("endpoint", "list").expect(0, " ok\n")

	s.ok("endpoint", "disable", "ep_a")
	s.Receiver.Keep()
	s.Receiver.SetFaults(func(receiver.Call) receiver.Fault { return receiver.Fault{Body: "pong"} })
	s.ok("endpoint", "test", "ep_a").expect(0, "200", "ms\n", "pong")
	if got := s.Receiver.Deliveries(); len(got) != 1 || !strings.HasPrefix(string(got[0].Body), `{"type":"ping","timestamp":"`) {
		t.Errorf("the receiver accepted %v", got)
	}
}

func TestEndpointsAreGuardedAndNeverProxied(t *testing.T) {
	t.Parallel()
	// The second case allows the proxy's address too, so only ignoring the
	// variables keeps the endpoints' requests from it.
	for allowed, wantDirect := range map[string]int{"": 0, "127.0.0.0/8": 2} {
		s := newSite(t, apptest.Options{})
		var proxied atomic.Int32
		proxy := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { proxied.Add(1) }))
		t.Cleanup(proxy.Close)

		// net/http uses no proxy for "localhost", but does for this spelling.
		url := strings.Replace(s.ReceiverURL, "127.0.0.1", "LOCALHOST", 1)
		s.WebhookConfig().URL = url
		s.write("dispatcher.yaml", strings.Replace(s.configText(), "127.0.0.0/8", allowed, 1))
		s.Env = append(s.Env, "HTTP_PROXY="+proxy.URL, "HTTPS_PROXY="+proxy.URL, "ALL_PROXY="+proxy.URL)
		s.Exec(`INSERT INTO outbox.endpoints (id, url, secret) VALUES ('ep_name', $1, $3), ('ep_address', $2, $3)`,
			url, s.ReceiverURL, apptest.WebhookSecret)
		s.Exec(`INSERT INTO outbox.events (dedupe_key, type, data) VALUES ('e', 'paid', '1')`)
		s.Enqueue("own", apptest.CRM, "1")

		s.start("run")
		s.Await("own", dedupe.StateSent)
		for _, key := range []string{"e#ep_name", "e#ep_address"} {
			if allowed == "" {
				s.Until(key+" is refused", func() bool { return s.Row(key).ErrorCode == "address_refused" })
			} else {
				s.Await(key, dedupe.StateSent)
			}
		}
		if allowed == "" {
			s.run("endpoint", "test", "ep_name").expect(1, "address_refused", "allow_networks")
		}
		if direct := s.Receiver.Stats().Requests; direct != wantDirect || proxied.Load() != 1 {
			t.Errorf("allowing %q: %d direct requests and %d by proxy, want %d and 1", allowed, direct, proxied.Load(), wantDirect)
		}
	}
}
