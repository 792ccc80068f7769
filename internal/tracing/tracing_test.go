package tracing_test

import (
	"encoding/hex"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	otlp "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	spans "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/receiver"
	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
	"github.com/outbox-dispatcher/dispatcher/internal/tracing"
)

const (
	traceID  = "4bf92f3577b34da6a3ce929d0e0e4736"
	parentID = "00f067aa0ba902b7"
	parent   = "00-" + traceID + "-" + parentID + "-01"
)

func TestMain(m *testing.M) {
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "OTEL_") {
			_ = os.Unsetenv(name)
		}
	}
	os.Exit(pgtest.Main(m))
}

type collector struct {
	mu    sync.Mutex
	raw   []byte
	spans []*spans.Span
}

// collect points the daemons of a test at a collector that answers with a status.
func collect(t *testing.T, r *apptest.Rig, status int) *collector {
	c := &collector{}
	t.Setenv("OTEL_BSP_SCHEDULE_DELAY", "3600000") // Only a shutdown exports.
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", r.Serve(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		var export otlp.ExportTraceServiceRequest
		if err := proto.Unmarshal(body, &export); err != nil || req.URL.Path != "/v1/traces" {
			t.Errorf("a bad export to %s: %v", req.URL.Path, err)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.raw = append(c.raw, body...)
		for _, resource := range export.GetResourceSpans() {
			for _, scope := range resource.GetScopeSpans() {
				c.spans = append(c.spans, scope.GetSpans()...)
			}
		}
		w.WriteHeader(status)
	})))
	return c
}

func attribute(s *spans.Span, name string) string {
	for _, a := range s.GetAttributes() {
		if a.GetKey() == name {
			return a.GetValue().GetStringValue()
		}
	}
	return ""
}

func carried(r *apptest.Rig) map[string]string {
	headers := map[string]string{}
	for _, call := range r.Receiver.Deliveries() {
		headers[call.ID] = call.Header.Get("Traceparent")
	}
	return headers
}

func TestEachAttemptAndLookContinuesTheRowsTrace(t *testing.T) {
	r := apptest.New(t, apptest.Options{})
	c := collect(t, r, http.StatusOK)
	r.Receiver.Keep()
	r.Receiver.SetFaults(func(call receiver.Call) receiver.Fault {
		if call.ID == "hook" && call.Attempt == 1 {
			return receiver.Fault{Status: 500, Body: "Ana-Private"}
		}
		return receiver.Fault{}
	})
	r.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, traceparent, created_at) VALUES
		('hook', 'crm', '"Ana-Private"', $1, now()), ('malformed', 'crm', '1', 'nonsense', now()),
		('unsampled', 'crm', '1', $2, now()), ('overdue', 'billing', $3, $1, now() - interval '2 days')`,
		parent, strings.TrimSuffix(parent, "1")+"0", apptest.ChargePayload)
	d := r.Start()
	r.AwaitCount(dedupe.StateSent, 4)
	d.Stop()

	c.mu.Lock()
	defer c.mu.Unlock()
	var got []string
	for _, s := range c.spans {
		key, outcome := attribute(s, "dispatcher.dedupe_key"), attribute(s, "dispatcher.outcome")
		continues := hex.EncodeToString(s.GetTraceId()) == traceID && hex.EncodeToString(s.GetParentSpanId()) == parentID
		got = append(got, fmt.Sprintf("%s %s %s %q child=%v", key, s.GetName(), outcome, attribute(s, "error.type"), continues))
		if want := fmt.Sprintf("00-%x-%x-", s.GetTraceId(), s.GetSpanId()); key != "overdue" && outcome == "sent" && !strings.HasPrefix(carried(r)[key], want) {
			t.Errorf("%s carried %q; want its span, %s", key, carried(r)[key], want)
		}
	}
	slices.Sort(got)
	if want := []string{
		`hook dispatcher.attempt doubt "http_500" child=true`,
		`hook dispatcher.attempt sent "" child=true`,
		`malformed dispatcher.attempt sent "" child=false`,
		`overdue dispatcher.attempt sent "" child=true`,
		`overdue dispatcher.look no_match "" child=true`,
	}; !slices.Equal(got, want) {
		t.Errorf("the spans are\n%s", strings.Join(got, "\n"))
	}
	for _, private := range []string{"Ana-Private", "cus_1", apptest.StripeKey, apptest.WebhookSecret, r.ReceiverURL} {
		if strings.Contains(string(c.raw), private) {
			t.Errorf("the export holds %s", private)
		}
	}
}

func TestWebhookCarriesOnlyAValidTraceparentWithExportOff(t *testing.T) {
	r := apptest.New(t, apptest.Options{})
	r.Receiver.Keep()
	rows := map[string][2]string{
		"valid":  {parent, parent},
		"padded": {" " + strings.ToUpper(parent) + "\n", parent},
		"empty":  {"", ""},
		"short":  {parent[:40], ""},
		"zero":   {strings.Replace(parent, traceID, strings.Repeat("0", 32), 1), ""},
		"lines":  {parent + "\r\nX: y", ""},
	}
	for key, row := range rows {
		r.Exec(`SELECT outbox.enqueue($1, 'crm', '1', traceparent => $2)`, key, row[0])
	}
	r.Drain()
	for key, row := range rows {
		if got, sent := carried(r)[key]; !sent || got != row[1] {
			t.Errorf("%s carried %q (sent: %v); want %q", key, got, sent, row[1])
		}
	}
}

func TestVariablesThatForbidOrGarbleExportTurnItOff(t *testing.T) {
	r := apptest.New(t, apptest.Options{})
	for setting, warning := range map[string]string{
		"OTEL_SDK_DISABLED=TRUE":             "",
		"OTEL_TRACES_EXPORTER=none":          "",
		"OTEL_EXPORTER_OTLP_ENDPOINT=":       "",
		"OTEL_TRACES_EXPORTER=zipkin":        "must be otlp or none",
		"OTEL_EXPORTER_OTLP_PROTOCOL=grpc":   "gRPC is not supported",
		"OTEL_EXPORTER_OTLP_ENDPOINT=/a/dir": "http or https URL",
	} {
		t.Run(setting, func(t *testing.T) {
			collect(t, r, http.StatusOK)
			name, value, _ := strings.Cut(setting, "=")
			t.Setenv(name, value)
			var log strings.Builder
			tracer := tracing.New(t.Context(), "test", slog.New(slog.NewTextHandler(&log, nil)))
			if *tracer != (tracing.Tracer{}) || !strings.Contains(log.String(), warning) || (warning == "") != (log.Len() == 0) {
				t.Errorf("the tracer is %+v, and logged %q", tracer, log.String())
			}
		})
	}
}

func TestRefusingCollectorIsLoggedAndStopsNoDelivery(t *testing.T) {
	r := apptest.New(t, apptest.Options{})
	collect(t, r, http.StatusUnauthorized)
	t.Setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1")
	r.EnqueueMany("hook", apptest.CRM, `1`, 5)
	if log := r.Drain(); strings.Count(log, "cannot export traces") != 1 || r.Count(dedupe.StateSent) != 5 {
		t.Errorf("%d were sent, and the log is\n%s", r.Count(dedupe.StateSent), log)
	}
}

func TestUntracedMessageAllocatesNothingWithExportOff(t *testing.T) {
	tracer, m := &tracing.Tracer{}, &outbox.Message{Key: "k"}
	if n := testing.AllocsPerRun(100, func() {
		_, end := tracer.Start("attempt", m)
		end("sent", senders.Result{})
	}); n != 0 {
		t.Errorf("%v allocations for each message", n)
	}
}
