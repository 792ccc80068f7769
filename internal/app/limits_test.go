package app_test

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

// largestPayload is an email of exactly 10 MiB that PostgreSQL cannot compress.
func largestPayload() (payload, text string) {
	const size, head, tail = 10 << 20, `{"to": "ana@acme.test",  "subject": "Large", "text": "`, `"}`
	noise := make([]byte, size)
	_, _ = rand.Read(noise)
	text = base64.StdEncoding.EncodeToString(noise)[:size-len(head)-len(tail)]
	return head + text + tail, text
}

func TestLargestPayloadArrivesByteForByte(t *testing.T) {
	r := newRigAlone(t)
	r.Settings(apptest.Email).Timeout = apptest.Patience
	payload, text := largestPayload()
	r.Receiver.Keep()
	bodies := make(chan []byte, 10)
	r.ResendConfig().BaseURL = r.Serve(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		bodies <- body
		req.Body = io.NopCloser(bytes.NewReader(body))
		r.Resend.ServeHTTP(w, req)
	}))
	r.Enqueue("hook", apptest.CRM, payload)
	r.Enqueue("mail", apptest.Email, payload)
	r.Start()
	r.AwaitCount(dedupe.StateSent, 2)

	if got := r.Receiver.Deliveries(); len(got) != 1 || string(got[0].Body) != payload {
		t.Errorf("the receiver did not get the payload once and unchanged, in %d deliveries", len(got))
	}
	var mail struct{ Text string }
	r.Must(json.Unmarshal(<-bodies, &mail))
	if mail.Text != text || r.Resend.Effects("mail") != 1 {
		t.Errorf("%d emails, with %d bytes of text for %d", r.Resend.Effects("mail"), len(mail.Text), len(text))
	}
}

func TestVeryDeepJSONFailsOnlyItsOwnRow(t *testing.T) {
	r := newRig(t)
	r.Receiver.Keep()
	nested := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	// One on each side of the depth at which Go's decoder gives up.
	for _, depth := range []int{9000, 10001} {
		r.Enqueue(fmt.Sprint("mail/", depth), apptest.Email, strings.Replace(apptest.EmailPayload, `"Hello"`, nested(depth), 1))
		r.Enqueue(fmt.Sprint("bill/", depth), apptest.Billing, strings.Replace(apptest.ChargePayload, "}", `, "metadata": {"k": `+nested(depth)+"}}", 1))
	}
	r.Enqueue("mail", apptest.Email, apptest.EmailPayload)
	r.Enqueue("bill", apptest.Billing, apptest.ChargePayload)
	r.Enqueue("hook", apptest.CRM, nested(10001))
	r.Drain()

	refused := apptest.Value[int](r, `SELECT count(*) FROM outbox.messages
		WHERE dedupe_key LIKE '%/%' AND state = 'failed' AND error_code = 'invalid_payload' AND length(last_error) < 300`)
	if sent := r.Count(dedupe.StateSent); refused != 4 || sent != 3 {
		t.Errorf("%d of 4 were refused, and %d of 3 sent", refused, sent)
	}
	if mails, bills := r.Resend.Calls(fakeresend.OpSend), r.Stripe.Count(fakestripe.OpCreate); mails != 1 || bills != 1 {
		t.Errorf("%d email requests and %d charge requests", mails, bills)
	}
	if got := r.Receiver.Deliveries(); len(got) != 1 || string(got[0].Body) != nested(10001) {
		t.Error("a webhook is never parsed, so it should arrive at any depth")
	}
}

// BenchmarkLargeBacklog reports the binary's peak memory while it sends 200
// payloads of 10 MiB. It needs Linux, and several gigabytes of disk.
func BenchmarkLargeBacklog(b *testing.B) {
	binary := filepath.Join(b.TempDir(), "dispatcher")
	if out, err := exec.CommandContext(b.Context(), "go", "build", "-o", binary, "../../cmd/dispatcher").CombinedOutput(); err != nil {
		b.Fatalf("%v\n%s", err, out)
	}
	payload, _ := largestPayload()
	for name, destination := range map[string]string{"webhooks": apptest.CRM, "emails": apptest.Email} {
		b.Run(name, func(b *testing.B) {
			var peak int
			for b.Loop() {
				const backlog = 200
				b.StopTimer()
				r := apptest.New(b, apptest.Options{})
				for i := range backlog {
					r.Enqueue(fmt.Sprint(i), destination, payload)
				}
				b.StartTimer()
				peak = max(peak, peakMemory(r, binary, backlog))
			}
			b.ReportMetric(float64(peak)/1e6, "peak-RSS-MB")
		})
	}
}

// peakMemory runs the binary until n messages are sent, and returns its peak RSS in bytes.
func peakMemory(r *apptest.Rig, binary string, n int) int {
	path := filepath.Join(r.T.TempDir(), "dispatcher.yaml")
	r.Must(os.WriteFile(path, fmt.Appendf(nil, `
database: {url: %q, schema: %q}
listen: 127.0.0.1:0
destinations:
  crm: {type: webhook, url: %q, secret: %q}
  email: {type: resend, base_url: %q, api_key: %q, from: reports@acme.test, rate: 0}
`, r.Config.Database.URL.Reveal(), r.Config.Database.Schema, r.ReceiverURL, apptest.WebhookSecret,
		r.ResendConfig().BaseURL, apptest.ResendKey), 0o600))
	daemon := exec.CommandContext(r.T.Context(), binary, "run", "--config", path)
	daemon.Stderr = r.T.Output()
	r.Must(daemon.Start())
	defer func() {
		_ = daemon.Process.Kill()
		_ = daemon.Wait()
	}()
	for sent := 0; sent < n; {
		before := sent
		r.Until("another is sent", func() bool {
			time.Sleep(100 * time.Millisecond) // Frequent counts would take the daemon's CPU.
			sent = r.Count(dedupe.StateSent)
			return sent > before
		})
	}

	// The figure from wait4 would include this process's own peak, inherited at the fork.
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", daemon.Process.Pid))
	r.Must(err)
	_, figure, _ := strings.Cut(string(status), "VmHWM:")
	var kibibytes int
	_, err = fmt.Sscan(figure, &kibibytes)
	r.Must(err)
	return kibibytes << 10
}
