package hooks_test

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/eventlog"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/internal/hooks"
	"github.com/outbox-dispatcher/dispatcher/internal/secret"
)

const otherSecret = "whsec_YW5vdGhlciBlbmRwb2ludCdzIHNlY3JldA=="

// sendOneOfEach returns an event of each provider, by destination.
func (r *rig) sendOneOfEach() map[string]eventlog.Event {
	r.Enqueue("mail", apptest.Email, apptest.EmailPayload)
	r.Enqueue("charge", apptest.Billing, apptest.ChargePayload)
	r.AwaitCount(dedupe.StateSent, 2)
	return map[string]eventlog.Event{
		apptest.Email:   r.Resend.Events().All(fakeresend.EventDelivered)[0],
		apptest.Billing: r.Stripe.Events().All("payment_intent.succeeded")[0],
	}
}

func TestRequestThatIsNotAFreshSignedEventChangesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, apptest.Options{})
	r.start()
	events := r.sendOneOfEach()
	for name, e := range events {
		now, key, noEvent := time.Now(), secrets[name], e
		noEvent.Body = []byte("[]")
		for what, c := range map[string]struct {
			header http.Header
			body   []byte
			says   string
		}{
			"no signature":    {http.Header{}, e.Body, "required"},
			"another secret":  {r.sign(e, otherSecret, now), e.Body, "does not match"},
			"an empty secret": {r.sign(e, "", now), e.Body, "does not match"},
			"a changed body":  {r.sign(e, key, now), append(bytes.Clone(e.Body), ' '), "does not match"},
			"stale":           {r.sign(e, key, now.Add(-6*time.Minute)), e.Body, "timestamp"},
			"from the future": {r.sign(e, key, now.Add(7*time.Minute)), e.Body, "timestamp"},
			"not an event":    {r.sign(noEvent, key, now), noEvent.Body, "not an event"},
		} {
			status, answer := r.request(http.MethodPost, "/hooks/"+name, c.header, bytes.NewReader(c.body))
			if status != http.StatusBadRequest || !strings.Contains(answer, c.says) {
				t.Errorf("%s, %s: %d %s", name, what, status, answer)
			}
		}
	}
	if n := apptest.Value[int](r.Rig, `SELECT count(*) FROM outbox.hints`); n != 0 {
		t.Errorf("%d were stored", n)
	}
	_, metrics := r.Get(r.daemon.URL + "/metrics")
	if !strings.Contains(metrics, `dispatcher_provider_events_total{destination="email",result="refused"} 7`) {
		t.Error("the refusals were not counted")
	}
	if log := r.daemon.Log(); strings.Count(log, "refused a request") != len(events) || strings.Contains(log, "whsec_") {
		t.Errorf("the log should have one refusal for each destination, and no secret:\n%s", log)
	}
	for name, e := range events {
		if first, second := r.post(name, e), r.post(name, e); first != "stored" || second != "repeated" {
			t.Errorf("%s: the genuine event was %s, then %s", name, first, second)
		}
	}
}

func TestBodyPastTheLimitIsRefusedBeforeItEnds(t *testing.T) {
	t.Parallel()
	r := newRig(t, apptest.Options{})
	r.start()
	const over = hooks.MaxBodyBytes + 1
	for _, start := range []string{
		fmt.Sprintf("Content-Length: %d\r\n\r\n", over),
		fmt.Sprintf("Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n", over, strings.Repeat(" ", over)),
	} {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", strings.TrimPrefix(r.daemon.PublicURL, "http://"))
		r.Must(err)
		defer conn.Close()
		_, err = io.WriteString(conn, "POST /hooks/email HTTP/1.1\r\nHost: test\r\n"+start)
		r.Must(err)
		if line, err := bufio.NewReader(conn).ReadString('\n'); !strings.Contains(line, "413") {
			t.Errorf("%.20s: %q, %v", start, line, err)
		}
	}
}

func TestPublicAddressServesNothingElse(t *testing.T) {
	t.Parallel()
	r := newRig(t, apptest.Options{})
	r.Config.AdminToken, r.stripeConfig().WebhookSecret = secret.New(strings.Repeat("t", 48)), secret.Value{}
	r.start()
	for request, want := range map[string]int{
		"GET /": 404, "GET /metrics": 404, "GET /healthz": 404, "POST /retry": 404, "GET /hooks/email": 405,
		"POST /hooks/crm": 404, "POST /hooks/billing": 404, "POST /hooks/nobody": 404, "POST /hooks/email/more": 404,
	} {
		method, path, _ := strings.Cut(request, " ")
		if status, _ := r.request(method, path, http.Header{}, nil); status != want {
			t.Errorf("%s: %d, want %d", request, status, want)
		}
	}
}

func TestEachOfSeveralSecretsIsAccepted(t *testing.T) {
	t.Parallel()
	r := newRig(t, apptest.Options{})
	r.ResendConfig().WebhookSecret = secret.New(otherSecret + ", " + secrets[apptest.Email])
	r.stripeConfig().WebhookSecret = secret.New(otherSecret + " " + secrets[apptest.Billing])
	r.start()
	for name, e := range r.sendOneOfEach() {
		for _, key := range []string{otherSecret, secrets[name]} {
			if status, err := e.Post(t.Context(), r.daemon.PublicURL+"/hooks/"+name, key); status != http.StatusOK {
				t.Errorf("%s: %d, %v", name, status, err)
			}
		}
	}
}

func TestEventThatCannotBeStoredIsNotAcknowledged(t *testing.T) {
	t.Parallel()
	r := newRig(t, apptest.Options{})
	r.start()
	e := r.sendOneOfEach()[apptest.Email]
	r.Exec(`ALTER TABLE outbox.hints ADD CONSTRAINT disk_is_full CHECK (false)`)
	status, answer := r.request(http.MethodPost, "/hooks/email", r.sign(e, secrets[apptest.Email], time.Now()), bytes.NewReader(e.Body))
	if status != http.StatusServiceUnavailable || strings.Contains(answer, "disk_is_full") {
		t.Errorf("%d %s", status, answer)
	}
	r.Exec(`ALTER TABLE outbox.hints DROP CONSTRAINT disk_is_full`)
	r.deliver(apptest.Email, e)
	r.wantEvents("mail", "email.delivered")
}
